"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from eigensieve.errors import InputError
from eigensieve.reading.grid import NoRows, RawTable
from eigensieve.reading.limits import check_size


def parquet_pieces(content: Path | pa.BufferReader, source: str, cells: int | None) -> Iterator[RawTable]:
    """Pieces of about so many cells, or the whole file as one."""
    try:
        # In nanoseconds, Spark's dates would wrap round after the year 2262.
        with pq.ParquetFile(content, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us") as file:
            about, rows = file.metadata, 0
            names = {
                at: name.strip() for at, name in enumerate(file.schema_arrow.names) if "__index_level_" not in name
            }
            if not about.num_rows or not names:
                raise NoRows(f"{source} has no rows. Check that it is the right file.")
            size, count = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups)), len(names)
            check_size(source, columns=count, **{} if cells else {"unpacked": size, "cells": about.num_rows * count})
            periods = _periods(file.schema_arrow)
            for piece in map(pa.table, file.iter_batches(cells // count + 1)) if cells else [file.read()]:
                where = f"{source} (counting from its row {rows + 1:,})" if rows else source
                columns = [_plain(piece.column(at), periods.get(piece.field(at).name)) for at in names]
                yield RawTable(where, list(names.values()), columns, [])
                rows += piece.num_rows
    except MemoryError:  # Arrow's own is an ArrowException too
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} is Parquet that is damaged or cut short ({error}). Copy it again.") from error


def _periods(schema: pa.Schema) -> dict[str, pd.PeriodDtype]:
    """pandas stores periods as counts since 1970, and notes their frequency apart."""
    noted = {
        each.get("field_name"): str(each["numpy_type"]) for each in (schema.pandas_metadata or {}).get("columns", ())
    }
    return {name: pd.PeriodDtype(kind) for name, kind in noted.items() if kind.startswith("period[")}


def _plain(column: pa.ChunkedArray, period: pd.PeriodDtype | None) -> pd.Series | pa.Array:
    """Numbers, dates, periods, durations, booleans and categories keep their type. All else becomes text."""
    kind, types = column.type, pa.types
    if period is not None:
        return column.to_pandas(types_mapper=lambda _: period)
    if types.is_decimal(kind):  # a direct cast misses the nearest float, so that 19.99 would not equal 19.99
        return column.cast(pa.string()).cast(pa.float64()).to_pandas()
    if types.is_floating(kind):
        return column.cast(pa.float64()).to_pandas()
    if types.is_date(kind):
        return column.cast(pa.timestamp("us")).to_pandas()
    if types.is_integer(kind) and column.null_count:
        return pd.Series(pd.array(column.to_pandas(integer_object_nulls=True)))  # floats would round an identifier
    kept = (types.is_integer, types.is_boolean, types.is_timestamp, types.is_duration, types.is_dictionary)
    if any(test(kind) for test in kept):
        return column.to_pandas()
    try:
        texts = column.cast(pa.large_string()).combine_chunks()
    except pa.ArrowException:
        texts = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.large_string())
    return pc.utf8_trim_whitespace(texts)
