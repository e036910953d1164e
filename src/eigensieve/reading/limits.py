"""How large a table may be. Past these, memory would run out only after a long wait."""

from eigensieve.errors import InputError

MOST_BYTES = 2 * 2**30
MOST_CELLS = 500_000_000
MOST_COLUMNS = 50_000


def check_bytes(count: int, source: str) -> None:
    if count > MOST_BYTES:
        raise InputError(
            f"{source} is larger than the limit of {MOST_BYTES / 2**30:g} GiB, unpacked. Give a sample of its rows, "
            "or split it."
        )


def check_columns(columns: int, source: str) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Keep the columns that matter, "
            "and check that each row is one case."
        )


def check_shape(rows: int, columns: int, source: str) -> None:
    check_columns(columns, source)
    if rows * columns > MOST_CELLS:
        raise InputError(
            f"{source} spans {rows:,} rows by {columns:,} columns, and the limit is {MOST_CELLS:,} cells. Give a "
            "sample of its rows, and delete any stray cell far from the table."
        )
