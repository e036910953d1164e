"""A file's bytes, decompressed if need be. Its contents say what it is; its name does not."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eigensieve.errors import InputError
from eigensieve.reading.limits import check_bytes

_CHUNK_BYTES = 2**24


@contextmanager
def unpacked(path: Path) -> Iterator[io.BufferedIOBase]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    with file:
        try:
            yield _decompressor(file)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"Cannot unpack {path}: it is damaged or cut short ({error}). Copy it again.") from error


def read_bytes(path: Path) -> bytes:
    content = io.BytesIO()
    with unpacked(path) as stream:
        check_bytes(path.stat().st_size, str(path))
        while chunk := stream.read(_CHUNK_BYTES):
            check_bytes(content.tell() + len(chunk), str(path))
            content.write(chunk)
    return content.getvalue()


def _decompressor(file: io.BufferedReader) -> io.BufferedIOBase:
    start = file.peek(16)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if re.match(rb"BZh\d1AY&SY", start):
        return bz2.BZ2File(file)
    return lzma.LZMAFile(file) if start.startswith(b"\xfd7zXZ\x00") else file
