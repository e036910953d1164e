"""`eigensieve predict`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eigensieve.cli.options import NO_HINTS, Columns, Reading
from eigensieve.cli.outputs import PREDICTIONS, check_columns, check_outputs, check_suffix
from eigensieve.cli.terminal import notify, notify_all, show_table
from eigensieve.files import replacing, to_csv

if TYPE_CHECKING:
    from eigensieve.reading.table_file import TableFile


def predict(
    model: Path,
    file: Path,
    /,
    *,
    out: Path | None = None,
    keep: Columns = (),
    threshold: float | None = None,
    device: str = "cpu",
    overwrite: bool = False,
    hints: Reading = NO_HINTS,
) -> None:
    """Write a CSV of predictions, one row per input row. The file is read in pieces, so it may be of any size.

    After the prediction come the ends of its 90% interval, or each class's probability. It also estimates the
    error on these rows and their mean label, and says if they differ from those that the model knows.

    Args:
        model: A file that fit or update saved.
        file: A file, a folder or a quoted pattern, with the columns that the model was fitted on. Others are ignored.
        out: Where to write the CSV, in place of standard output.
        keep: A column to copy into the predictions, such as an identifier. May be repeated.
        threshold: Of two classes, name the positive one wherever its probability is at least this, in place of
            the model's own.
        device: Has no effect, as predictions are made on the CPU.
        overwrite: Replace the output file whatever it holds, even labels.
    """
    check_suffix(out, ".csv")
    check_outputs([(out, PREDICTIONS)], [model, file], overwrite)

    import numpy as np

    from eigensieve.cli.model_inputs import ModelInputs, predictions, threshold_of
    from eigensieve.reading.columns import require_columns
    from eigensieve.report import words
    from eigensieve.report.record import Facts
    from eigensieve.serving.model_file import ModelFile
    from eigensieve.serving.outlook import Exposure

    predictor = (saved := ModelFile(model)).predictor()
    threshold = threshold_of(predictor, threshold, saved.read("parameters", dict[str, Any]).get("threshold"))
    inputs = ModelInputs(predictor, file, hints)

    def write_all(write: Callable[[str], object]) -> int:
        rows, totals, exposure = 0, 0, Exposure()
        for piece, table, _ in inputs.pieces():
            kept = piece.named(require_columns(piece.raw.names, keep, piece.raw.source))
            if not rows:
                check_columns(out, _copied(piece, predictor.schema.target), overwrite)
            result = predictions(predictor, matrix := predictor.matrix(table), threshold)
            exposure += predictor.outlook.exposure(matrix.values)
            totals += result.iloc[:, 1:].sum() if predictor.has_classes else result.iloc[:, :1].sum()
            for name, position in kept.items():
                result[f"input_{name}" if name in result else name] = piece.as_written(position)
            write(to_csv(result, header=not rows))
            rows += len(result)
        notify_all(inputs.notices())
        if rows:
            means = predictor.mean_label(np.asarray(totals) / rows, exposure)
            report = saved.read("report", Facts)
            notify(words.on_these_rows(report, predictor.expected_loss(report.expected_loss, exposure)))
            notify(words.mean_label(predictor.schema.target, means, getattr(predictor.labels, "names", None)))
        return rows

    if out is None:
        write_all(show_table)
        return
    with replacing(out) as stream:
        rows = write_all(lambda text: stream.write(text.encode()))
    notify(f"Wrote {rows:,} predictions to {out}.")


def _copied(file: "TableFile", target: str | None) -> Iterator[str]:
    """The columns that an earlier --keep may have copied, less the label's, which is where labels get typed."""
    from eigensieve.reading.columns import find_names

    labels = find_names(file.raw.names, [target] if target else []).values()
    for place, name in enumerate(file.raw.names):
        if place not in labels and file.as_written(place).count():
            yield from (name, f"input_{name}")
