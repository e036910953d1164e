"""`report_` itself: its facts, written as a page or as plain values, and read back."""

import base64
from dataclasses import asdict, dataclass
from typing import Any

from eigensieve.files import PathLike, replacing
from eigensieve.report import words
from eigensieve.report.record import Facts


@dataclass(frozen=True)
class Report(Facts):
    """How well a fitted model is expected to do, and why.

    Every figure comes from predicting each scored row without its own label. The scored rows are the trusted ones or,
    if there are none, training rows that the networks were not trained on.

    Attributes
    ----------
    expected_loss : Estimate
        The loss on a new row that is like the scored ones.
    metric : str
        Which loss: "mse", or "brier" for the Brier score summed over classes, from 0 to 2.
    metrics : dict of Estimate
        "mae", "rmse" and "r2"; or "accuracy", "log_loss", "roc_auc", "precision" and "recall".
    baseline_metrics : dict of Estimate
        The same for the baseline, if there is one.
    positive_class : str or None
        Of two classes, the one that the AUC, precision and recall are about. With more, they are means over the
        classes.
    accuracy : Estimate or None
        A classifier's share of right answers.
    commonest_class_share : float or None
        The accuracy of always giving one answer.
    constant_loss : float or None
        The loss of ignoring every column.
    rows_to_halve : int or None
        About how many trusted rows in all would halve the expected loss's interval.
    target : str or None
        The label's name.
    scored_on : str
        Whether the figures are for rows like the "trusted" or the "training" ones.
    scored_rows : int
        How many rows they rest on.
    training_rows : int
        How many counted in the fit.
    trusted_rows : int
        Likewise.
    trusted_groups : int or None
        How many groups the trusted rows came in, if they did.
    alternatives : dict of Alternative
        Fits to the "training" rows only, the "trusted" rows only and both "pooled". Any "baseline" is here too, and
        that baseline "corrected" with the same trusted rows.
    importances : dict of Estimate
        How much the loss grows when a column's cells are shuffled, largest first. There are none past 1,000 columns.
    label_shift : ColumnShift or None
        How the label differs between the training and the trusted rows.
    column_shifts : tuple of ColumnShift
        The same for each column: the clear ones first, then by size.
    notices : tuple of str
        What was guessed, left out or discounted, or is doubtful.
    suspects : tuple of Suspect
        Up to 20 trusted rows that look mislabelled. It needs 10 scored rows.
    wrong_labels : WrongLabels or None
        Whether many training labels are wrong.
    threshold : float or None
        The model's own, if it has one. The metrics follow it.
    thresholds : tuple of Threshold
        With two classes, the precision and recall at several.
    sites : tuple of SiteLoss
        The loss at each of up to 30 of the larger sites, highest first.
    new_site : tuple of Forecast
        The loss at a new site with 0, 2, 5, 10 or 20 labels.
    ahead : tuple of Forecast
        The loss so long after the last labels.
    time_unit : str or None
        What `ahead` counts in.
    calibration : tuple of Bin
        Groups of similar predictions, beside what was observed. It needs 10 scored rows.
    residuals : Histogram or None
        A regressor's labels minus its predictions.
    spectrum : ModeGains or None
        What the trusted rows did to each pattern that training learned.
    training_gap : TrainingGap or None
        How far the fit to the training rows overfits.
    """

    def save_html(self, path: PathLike) -> None:
        """Write one self-contained page that explains these figures, in words and pictures.

        Parameters
        ----------
        path : str or Path
            The file. It opens offline, and runs no script.
        """
        page = render(self)
        with replacing(path) as stream:
            stream.write(page)

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain values that `json.dumps` accepts: what `eigensieve fit --json` prints."""
        return asdict(self)


def render(report: Facts) -> bytes:
    """One HTML page that needs nothing but itself."""
    import jinja2

    from eigensieve.report.figures import SHOWN_COLUMNS, draw  # matplotlib is slow to import

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("eigensieve.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pictures = {
        name: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" for name, svg in draw(report).items()
    }
    template = environment.get_template("page.html")
    page = template.render(report=report, words=words, pictures=pictures, shown_columns=SHOWN_COLUMNS)
    return page.encode(errors="backslashreplace")
