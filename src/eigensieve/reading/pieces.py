"""A file of any size, as a series of tables with the same columns."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from eigensieve.errors import InputError
from eigensieve.reading.decoding import decode, unicode_form
from eigensieve.reading.delimited import split_text
from eigensieve.reading.grid import RawTable
from eigensieve.reading.hints import Hints
from eigensieve.reading.layout import continue_table, find_table
from eigensieve.reading.parquet import parquet_pieces
from eigensieve.reading.read import raw_from
from eigensieve.reading.unpacking import unpacked
from eigensieve.reading.workbook import is_workbook

PIECE_BYTES = 2**23
_LONGEST_QUOTE = 2**20  # an odd quotation mark further back than this is a stray one, such as in 5" disk


def read_pieces(path: Path, hints: Hints) -> Iterator[RawTable]:
    """A small file, or a workbook, is one piece. The first piece settles the separator and the header."""
    with unpacked(path.expanduser()) as stream:
        head = stream.read(2 * PIECE_BYTES)
        if head.startswith(b"PAR1\x15"):
            yield from parquet_pieces(
                stream if path.is_file() else io.BytesIO(head + stream.read()), str(path), PIECE_BYTES // 8
            )
        elif len(head) < 2 * PIECE_BYTES or is_workbook(head):
            yield raw_from(head + stream.read(), str(path), hints)
        else:
            blocks = chain([head], iter(partial(stream.read, PIECE_BYTES), b""))
            yield from _text_pieces(_whole_lines(_in_bytes_of_ascii(blocks, head, path)), str(path), hints)


def _text_pieces(contents: Iterator[tuple[bytes, bool]], name: str, hints: Hints) -> Iterator[RawTable]:
    first, lines = None, 0
    for content, last in contents:
        source = f"{name} (counting from its line {lines + 1:,})" if lines else name
        notices: list[str] = []
        text = decode(content, source, hints.encoding, notices)
        grid, separator = split_text(text, source, first.separator if first else hints.separator_character, notices)
        if first is None:
            first = replace(find_table(grid, source, hints.header, notices, ends=last), separator=separator)
            yield first
        elif (grid.reaches > 0).any():
            yield continue_table(grid, first, source, notices, ends=last)
        lines += content.count(b"\n") or content.count(b"\r")


def _in_bytes_of_ascii(blocks: Iterator[bytes], head: bytes, path: Path) -> Iterator[bytes]:
    """UTF-16 and UTF-32 become UTF-8, so that a line's end is one byte."""
    try:
        yield from blocks if (form := unicode_form(head)) is None else map(str.encode, codecs.iterdecode(blocks, form))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not valid {error.encoding} throughout. Save it as UTF-8.") from error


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
