"""A file's bytes, decompressed if need be. Its contents say what it is; its name does not."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from pathlib import Path

from eigensieve.errors import InputError
from eigensieve.tables.limits import check_bytes

_CHUNK_BYTES = 2**24


def read_bytes(path: Path) -> bytes:
    try:
        check_bytes(path.stat().st_size, str(path))
        with path.open("rb") as stream:
            content = _drain(stream, path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    try:
        return content if (unpacked := _decompressor(content)) is None else _drain(unpacked, path)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot unpack {path}: it is damaged or cut short ({error}). Copy it again.") from error


def _decompressor(content: bytes) -> io.BufferedIOBase | None:
    if content.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=io.BytesIO(content))
    if re.match(rb"BZh\d1AY&SY", content):
        return bz2.BZ2File(io.BytesIO(content))
    return lzma.LZMAFile(io.BytesIO(content)) if content.startswith(b"\xfd7zXZ\x00") else None


def _drain(stream: io.BufferedIOBase, path: Path) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(_CHUNK_BYTES):
        check_bytes(content.tell() + len(chunk), str(path))
        content.write(chunk)
    return content.getvalue()
