"""Files as tables whose cells are still as written: each file whole, or in pieces so that it may be of any size."""

import codecs
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from eigensieve.errors import InputError
from eigensieve.files import PathLike
from eigensieve.reading.decoding import decode, encoding_of
from eigensieve.reading.delimited import split_text
from eigensieve.reading.grid import NoRows, RawTable
from eigensieve.reading.hints import Hints, Known
from eigensieve.reading.layout import Page
from eigensieve.reading.limits import check_size
from eigensieve.reading.parquet import parquet_pieces
from eigensieve.reading.parts import PARQUET, PartFile, find_parts
from eigensieve.reading.workbook import WORKBOOK, read_sheet

PIECE_BYTES = 2**23
_LONGEST_QUOTE = 2**20  # an odd quotation mark further back than this is a stray one, such as in 5" disk


def read_pieces(
    path: PathLike, hints: Hints, known: Known | None = None, *, whole: bool = False, share: slice = slice(None)
) -> Iterator[RawTable]:
    """Of a `share` of the path's files. One without rows is passed over, unless all are so."""
    parts, empty = find_parts(path), []
    for part in parts[share]:
        try:
            for raw in _pieces(part, hints, known or Known(), whole):
                shared = {name: cell for name, cell in part.partition.items() if name not in raw.names}
                columns = [
                    pa.repeat(pa.scalar(cell, pa.large_string()), len(raw.columns[0])) for cell in shared.values()
                ]
                yield replace(raw, names=[*raw.names, *shared], columns=[*raw.columns, *columns])
        except NoRows as error:
            empty.append(error)
        except MemoryError as error:
            raise InputError(f"{part.path} does not fit in memory. Give a sample of its rows, or split it.") from error
    if len(empty) == len(parts):
        raise empty[0]


def _pieces(part: PartFile, hints: Hints, known: Known, whole: bool) -> Iterator[RawTable]:
    """The first piece of a text settles its separator and header."""
    name, rest, first, lines = str(part.path), part.blocks(PIECE_BYTES), None, 0
    blocks, notices = chain([head := next(rest, b"")], rest), list[str]()
    if head.startswith(PARQUET):
        stored = part.path if part.is_parquet() else pa.BufferReader(_joined(blocks, part))
        yield from parquet_pieces(stored, name, None if whole else PIECE_BYTES // 8)
        return
    if head.startswith(WORKBOOK):
        yield Page(name, known, notices).table(read_sheet(_joined(blocks, part), name, hints.sheet, notices), hints)
        return
    for content, last in [(_joined(blocks, part), True)] if whole else _whole_lines(_in_utf8(blocks, head, name)):
        source, notices = f"{name} (counting from its line {lines + 1:,})" if lines else name, []
        text = decode(content, source, hints.encoding, notices)
        given = first.separator if first else hints.separator_character
        grid, separator = split_text(text, source, given, known, notices)
        with suppress(NoRows) if first else nullcontext():  # a later piece may be all notes
            yield (piece := Page(source, known, notices, first, last).table(grid, hints, separator))
            first = first or piece
        lines += 0 if last else content.count(b"\n") or content.count(b"\r")


def _joined(blocks: Iterator[bytes], part: PartFile) -> bytes:
    source, held, size = str(part.path), [], 0
    check_size(source, unpacked=part.path.stat().st_size)  # before the memory is spent on it
    for block in blocks:
        check_size(source, unpacked=(size := size + len(block)))
        held.append(block)
    return b"".join(held)


def _in_utf8(blocks: Iterator[bytes], head: bytes, source: str) -> Iterator[bytes]:
    """UTF-16 and UTF-32 become UTF-8, so that a line's end is one byte."""
    form = encoding_of(head) or ""
    try:
        yield from map(str.encode, codecs.iterdecode(blocks, form)) if form[:6] in ("utf-16", "utf-32") else blocks
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not valid {error.encoding} throughout. Save it as UTF-8.") from error


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Each piece, and whether it is the last. That one is never short, so that it has rows to judge a footer by."""
    pending = b""
    for block in blocks:
        pending += block
        while len(pending) >= 2 * PIECE_BYTES:
            cut = _end_of_a_row(pending[:PIECE_BYTES]) or _end_of_a_row(pending)
            if not cut:
                break
            yield pending[:cut], False
            pending = pending[cut:]
    yield pending, True


def _end_of_a_row(content: bytes) -> int:
    """Just after the last line end outside quotes, or 0."""
    mark = b"\n" if b"\n" in content else b"\r"
    last = end = content.rfind(mark) + 1
    quotes = content.count(b'"', 0, end)
    while quotes % 2 and end > max(last - _LONGEST_QUOTE, 0):
        earlier = content.rfind(mark, 0, end - 1) + 1
        quotes, end = quotes - content.count(b'"', earlier, end), earlier
    return last if quotes % 2 or not end else end
