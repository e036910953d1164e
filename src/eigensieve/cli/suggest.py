"""`eigensieve suggest`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from eigensieve.cli.options import NO_HINTS, Reading
from eigensieve.cli.outputs import BLANK_SHEET, check_columns, check_outputs, check_suffix
from eigensieve.cli.terminal import notify, notify_all, show_table
from eigensieve.errors import InputError, check_counts, check_seed
from eigensieve.files import POOL_ROW, replacing


def suggest(
    model: Path,
    pool: Path,
    /,
    *,
    rows: int,
    out: Path | None = None,
    seed: int = 0,
    overwrite: bool = False,
    hints: Reading = NO_HINTS,
) -> None:
    """Write the rows to label next, with an empty column for the labels. The pool may be of any size.

    Label them all, and pass the file to update. Rows that the model already trusts are passed over.

    Args:
        model: A file that fit or update saved.
        pool: Unlabelled rows from where the model will run: a file, a folder or a quoted pattern.
        rows: How many labels you can afford now.
        out: Where to write CSV, in place of standard output. End it in .xlsx to label in a spreadsheet.
        seed: One seed gives one result.
        overwrite: Replace the output file whatever it holds, even labels.
    """
    check_counts(**{"--rows": rows})
    check_seed(seed)
    check_suffix(out, ".csv", ".xlsx")
    check_outputs([(out, BLANK_SHEET)], [model, pool], overwrite)

    import pandas as pd

    from eigensieve import load
    from eigensieve.cli.model_inputs import ModelInputs
    from eigensieve.cli.sheet import Sheet
    from eigensieve.estimators import suggestion
    from eigensieve.estimators.base import predictor_of, source_model_of
    from eigensieve.report import words

    estimator = load(model)
    source = source_model_of(estimator, "suggest")
    predictor, report = predictor_of(estimator), estimator.report_
    inputs, lottery, label = (
        ModelInputs(predictor, pool, hints),
        suggestion.Lottery(rows, seed),
        predictor.schema.target or "label",
    )
    typed, written, total, marks = pd.DataFrame(), pd.DataFrame(), 0, {str(hints.decimal)}
    for piece, table, _ in inputs.pieces():
        if not total:
            formats, separator = inputs.formats_of(piece), piece.raw.separator
        names, moved = _names_in_the_sheet(piece.raw.names, list(formats), label, piece.raw.source)
        if not total:
            copied = {name for place, name in enumerate(names) if piece.as_written(place).count()}
            check_columns(out, copied, overwrite)
        staying = lottery.draw(len(table))
        new = staying[staying >= len(typed)] - len(typed)
        cells = {name: piece.as_written(place).iloc[new].astype(object).array for place, name in enumerate(names)}
        parts = zip((typed, written), (table.iloc[new], pd.DataFrame(cells, index=new + total + 1)), strict=True)
        typed, written = (
            pd.concat([old.iloc[staying[: len(staying) - len(new)]], more]) if total else more for old, more in parts
        )
        total += len(table)
        marks.update(piece.conventions.values())
    chosen, notices = suggestion.suggest(predictor, source, typed, str(pool), rows, seed, "cpu")

    result = written.iloc[chosen].map(_as_text).rename_axis(POOL_ROW).reset_index().astype(str).assign(**{label: ""})
    if moved and (result[moved] == "").all(axis=None):
        result = result.drop(columns=moved)
    elif moved:
        notices.append(f"{pool} has labels already. They are shown as {moved!r}; update reads only {label!r}.")
    decimal = "," if "," in marks or (separator == ";" and "." not in marks) else "."
    sheet = Sheet(result, formats, predictor.has_classes, separator, decimal)
    write = Sheet.workbook if out is not None and out.suffix.lower() == ".xlsx" else Sheet.csv
    content = sheet.exactly(typed.iloc[chosen], write, lambda path: ModelInputs(predictor, path, NO_HINTS).whole(label))
    if out is None:
        show_table(content.decode())
    else:
        with replacing(out) as stream:
            stream.write(content)

    notify_all([*inputs.reading_notices(), *notices])
    notify(f"Chose {rows:,} of {total:,} rows. Label them all: skipping the hard ones would flatter the model.")
    if advice := words.more_labels(report):
        notify(advice)
    earlier = " --trusted EARLIER_FILE" if report.trusted_rows else ""
    target = "" if predictor.schema.target else f" --target {label}"
    file, saved = "FILE" if out is None else shlex.quote(str(out)), shlex.quote(str(model))
    notify(f"Next: eigensieve update {saved}{earlier} --trusted {file}{target} --out MODEL")


def _names_in_the_sheet(names: list[str], used: Sequence[str], label: str, source: str) -> tuple[list[str], str | None]:
    """What to call each of the pool's columns, so that none passes for one of the sheet's own; and its label column."""
    from eigensieve.reading.columns import find_names

    for name in {POOL_ROW, label}.intersection(used):
        raise InputError(f"The model reads the column {name!r} of {source}, and suggest adds one so named. Rename it.")
    places = find_names(names, [*used, label])
    as_fitted = {place: name for name, place in places.items()}
    renamed, taken = list(names), {POOL_ROW, label}
    for place in sorted(range(len(names)), key=lambda place: place not in as_fitted):  # the model's keep their names
        name = as_fitted.get(place, names[place])
        while name in taken:
            name = f"input_{name}"
        renamed[place] = name
        taken.add(name)
    return renamed, renamed[places[label]] if label in places else None


def _as_text(cell: object) -> str:
    import pandas as pd

    needless = " 00:00:00" if isinstance(cell, pd.Timestamp) else ".0" if isinstance(cell, float) else ""
    return "" if pd.isna(cell) else str(cell).removesuffix(needless)
