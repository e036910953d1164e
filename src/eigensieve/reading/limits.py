"""How large a table may be. Past these, memory would run out only after a long wait."""

from eigensieve.errors import InputError

MOST_BYTES, MOST_CELLS, MOST_COLUMNS, MOST_EMPTY_CELLS = 2 * 2**30, 500_000_000, 50_000, 10_000_000


def check_size(source: str, *, unpacked: int = 0, cells: int = 0, columns: int = 0) -> None:
    if unpacked > MOST_BYTES or cells > MOST_CELLS:
        limit = f"{MOST_CELLS:,} cells" if cells > MOST_CELLS else f"{MOST_BYTES / 2**30:g} GiB, unpacked"
        raise InputError(f"{source} is larger than the limit of {limit}. Give a sample of its rows, or split it.")
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Keep the columns that matter, "
            "and check that each row is one case."
        )
