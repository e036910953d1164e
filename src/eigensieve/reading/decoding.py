"""Bytes to text. Statistical detectors misread short files, so this goes by marks, then UTF-8, then Windows-1252."""

import codecs
import re

from eigensieve.errors import InputError

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SAMPLE = 4096
_BINARY = re.compile(rb"[\x01-\x08\x0e-\x19]")
# Western languages put accents among plain letters. Whole words of them are another script, misread.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}")


def decode(content: bytes, source: str, encoding: str | None, notices: list[str]) -> str:
    """The text, without byte order marks, the padding of old exports, or a DOS end-of-file mark."""
    sample = content[:_SAMPLE]
    if len(_BINARY.findall(sample)) > 2 + len(sample) / 100 and not unicode_form(content):
        raise InputError(f"{source} is not text, Parquet or a workbook. Save the table as CSV.")
    text = _decode(content, source, encoding, notices)
    return text.replace("\ufeff", "").replace("\x00", "").rstrip("\x1a")


def _decode(content: bytes, source: str, encoding: str | None, notices: list[str]) -> str:
    if form := unicode_form(content):
        return _strictly(content, form, source)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = _line_at(content, error.start)
    if encoding is not None:
        return _strictly(content, encoding, source)
    if _OTHER_SCRIPT.search(content) or _mostly_utf8(content):
        raise InputError(
            f"{source}, line {line}: the text is neither UTF-8 throughout nor Western European. Save it as UTF-8, or "
            "name its encoding, as in --encoding cp1251 (or gbk, cp932, cp949)."
        )
    notices.append(f"{source} is not UTF-8, and was read as Windows-1252. If accents look wrong, pass --encoding.")
    return _strictly(content, "cp1252", source)


def unicode_form(content: bytes) -> str | None:
    for mark, form in _BYTE_ORDER_MARKS:
        if content.startswith(mark):
            return form
    # Without a mark, UTF-16 shows as a zero in every other byte of separators, digits and Latin letters.
    sample = content[:_SAMPLE]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 5 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _mostly_utf8(content: bytes) -> bool:
    text = content.decode(errors="replace")
    broken = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", errors="ignore")) - broken >= broken


def _strictly(content: bytes, encoding: str, source: str) -> str:
    try:
        return content.decode(encoding)
    except LookupError as error:
        raise InputError(f"There is no text encoding called {encoding!r}. Give one such as cp1252.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{source}, line {_line_at(content, error.start)}: the text is not valid {encoding}. Save it as UTF-8, or "
            "name its encoding with --encoding."
        ) from error


def _line_at(content: bytes, position: int) -> int:
    return 1 + max(content.count(b"\n", 0, position), content.count(b"\r", 0, position))
