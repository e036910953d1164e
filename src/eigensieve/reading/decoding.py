"""Bytes to text."""

import re

import chardet

from eigensieve.errors import InputError

_WESTERN = "cp1252"
# Among more code pages than one, a table has too few words to choose by: Orléans would come out in Cyrillic.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", _WESTERN)
# Western languages put accents among plain letters. Whole words of them are another script, and Ã© is UTF-8.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x80")


def encoding_of(content: bytes) -> str | None:
    enough = 2**16 if content.isascii() else len(content) + 1  # a lone accent may be on the last line
    return chardet.detect(content, max_bytes=enough, include_encodings=_ENCODINGS, compat_names=False)["encoding"]


def decode(content: bytes, source: str, encoding: str | None, notices: list[str]) -> str:
    """The text, without byte order marks, the padding of old exports, or a DOS end-of-file mark."""
    found = encoding_of(content)
    if found == _WESTERN and encoding is None:
        if _NOT_WESTERN.search(content):
            line = 1 + content.decode(errors="replace").partition("\ufffd")[0].count("\n")
            raise InputError(
                f"{source}, line {line}: the text is neither UTF-8 throughout nor Western European. Save it as UTF-8, "
                "or name its encoding, as in --encoding cp1251 (or gbk, cp932, cp949)."
            )
        notices.append(f"{source} is not UTF-8, and was read as Windows-1252. If accents look wrong, pass --encoding.")
    form = (encoding or found or "utf-8") if found in (_WESTERN, None) else found
    try:
        text = content.decode(form).replace("\ufeff", "")
        return (text.replace("\x00", "") if "\x00" in text else text).rstrip("\x1a")  # looking is the quicker
    except LookupError as error:
        raise InputError(f"There is no text encoding called {encoding!r}. Give one such as cp1252.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{source} is not text in {form} (see byte {error.start + 1:,}), Parquet or a workbook. Save the table as "
            "CSV in UTF-8, or name its encoding with --encoding."
        ) from error
