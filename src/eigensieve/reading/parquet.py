"""Parquet files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from eigensieve.errors import InputError
from eigensieve.reading.grid import RawTable
from eigensieve.reading.limits import check_bytes, check_columns, check_shape


def is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1\x15") or content[:4] == content[-4:] == b"PAR1"


def read_parquet(content: bytes, source: str) -> RawTable:
    with _opened(pa.BufferReader(content), source) as file:
        about = file.metadata
        check_shape(about.num_rows, about.num_columns, source)
        check_bytes(sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups)), source)
        return _raw(file.read(), source)


def parquet_pieces(stream: io.BufferedIOBase, source: str, cells: int) -> Iterator[RawTable]:
    with _opened(stream, source) as file:
        check_columns(file.metadata.num_columns, source)
        rows = 0
        for batch in file.iter_batches(max(cells // max(file.metadata.num_columns, 1), 1)):
            yield _raw(pa.table(batch), f"{source} (counting from its row {rows + 1:,})" if rows else source)
            rows += batch.num_rows
        if not rows:
            yield _raw(file.read(), source)


@contextmanager
def _opened(stream: io.BufferedIOBase, source: str) -> Iterator[pq.ParquetFile]:
    try:
        yield pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{source} is a Parquet file that is damaged or cut short ({error}). Copy it again."
        ) from error


def _raw(table: pa.Table, source: str) -> RawTable:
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
