"""`eigensieve suggest`."""

import shlex
from pathlib import Path

from eigensieve.cli.options import NO_HINTS, Reading, check_csv_output
from eigensieve.cli.terminal import notify, notify_all, show_table
from eigensieve.errors import check_counts, check_seed
from eigensieve.files import to_csv, write_text


def suggest(
    model: Path, pool: Path, /, *, rows: int, out: Path | None = None, seed: int = 0, hints: Reading = NO_HINTS
) -> None:
    """Write a CSV of the rows to label next, with an empty column for the labels. The pool may be of any size.

    Label them all, and pass the file to update. Rows that the model already trusts are passed over.

    Args:
        model: A file that fit or update saved.
        pool: Unlabelled rows from where the model will run: a file, a folder or a quoted pattern.
        rows: How many labels you can afford now.
        out: Where to write the CSV, in place of standard output.
        seed: One seed gives one result.
    """
    check_counts(**{"--rows": rows})
    check_seed(seed)
    check_csv_output(out, [model, pool])

    import pandas as pd

    from eigensieve import load
    from eigensieve.cli.model_inputs import ModelInputs
    from eigensieve.report import words
    from eigensieve.tabular.base import kept_of, predictor_of, suggestions
    from eigensieve.tabular.suggestion import Lottery

    estimator = load(model)
    kept_of(estimator, "suggest")
    inputs, lottery = ModelInputs(predictor_of(estimator), pool, hints), Lottery(rows, seed)
    typed, written, total = pd.DataFrame(), pd.DataFrame(), 0
    for piece, table, _ in inputs.pieces():
        staying, numbers = lottery.draw(len(table)), range(total + 1, total + len(table) + 1)
        new = staying[staying >= len(typed)] - len(typed)
        cells = {name: piece.as_written(place).iloc[new].array for place, name in enumerate(piece.raw.names)}
        parts = zip((typed, written), (table.iloc[new], pd.DataFrame(cells, index=new + numbers.start)), strict=True)
        typed, written = (
            pd.concat([old.iloc[staying[: len(staying) - len(new)]], more]) if total else more for old, more in parts
        )
        total += len(table)
    chosen, notices = suggestions(estimator, typed, str(pool), rows, seed)
    result, report = written.iloc[chosen], estimator.report_
    for place, name, values in ((0, "pool_row", result.index), (None, report.target or "label", "")):
        if name not in result:
            result.insert(result.shape[1] if place is None else place, name, values)
    if out is None:
        show_table(to_csv(result))
    else:
        write_text(out, to_csv(result))

    notify_all([*inputs.reading_notices(), *notices])
    notify(f"Chose {rows:,} of {total:,} rows. Label them all: skipping the hard ones would flatter the model.")
    notify(
        words.more_labels(report) or f"To halve the interval that they give, expect to need about {4 * rows:,} in all."
    )
    earlier = " --trusted EARLIER_FILE" if report.trusted_rows else ""
    file, saved = "FILE" if out is None else shlex.quote(str(out)), shlex.quote(str(model))
    notify(f"Next: eigensieve update {saved}{earlier} --trusted {file} --out MODEL")
