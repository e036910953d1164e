"""Parquet files."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from eigensieve.errors import InputError
from eigensieve.tables.limits import check_bytes, check_shape
from eigensieve.tables.raw import RawTable


def is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1\x15") or content[:4] == content[-4:] == b"PAR1"


def read_parquet(content: bytes, source: str) -> RawTable:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        about = file.metadata
        check_shape(about.num_rows, about.num_columns, source)
        check_bytes(sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups)), source)
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{source} is a Parquet file that is damaged or cut short ({error}). Copy it again."
        ) from error
    kept = [position for position, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    if not table.num_rows or not kept:
        raise InputError(f"{source} has no rows. Check that it is the right file.")
    names = [table.column_names[position].strip() for position in kept]
    return RawTable(source, names, [_plain(table.column(position)) for position in kept], [])


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """Numbers, dates, booleans and categories keep their type. All else becomes text."""
    kind, types = column.type, pa.types
    if types.is_decimal(kind) or types.is_floating(kind):
        return column.cast(pa.float64()).combine_chunks()
    if types.is_date(kind):
        return column.cast(pa.timestamp("us")).combine_chunks()
    kept = (types.is_integer, types.is_boolean, types.is_timestamp, types.is_duration, types.is_dictionary)
    if any(test(kind) for test in kept):
        return column.combine_chunks()
    try:
        texts = column.cast(pa.large_string()).combine_chunks()
    except pa.ArrowException:
        texts = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.large_string())
    return pc.utf8_trim_whitespace(texts)
