"""Numbers as people write them. Each text is read twice: with a decimal point, and with a decimal comma."""

import math
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eigensieve.reading.grid import bytes_of

MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
BOUND = r"^[<>≤≥]=? ?-?[.,]?\d"  # as for a measurement below what can be detected
CURRENCY = "[$€£¥₹₩₽]"

_DRESSED = re.compile(
    rf"(?P<before>[-+(]?) ?{CURRENCY}? ?(?P<inside>[-+(]?)"
    r"(?P<digits>[\d.,](?:[\d.,' ]*[\d.])?)(?P<exponent>[eE][-+]?\d+)?"
    rf" ?(?P<percent>%?){CURRENCY}?(?P<after>[-)]?)",
    re.ASCII,
)
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_INFINITY = re.compile(r"([-+]?)(inf|infinity|∞)", re.IGNORECASE)
_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_RAISED_OR_LOWERED = re.compile("[\u00b2\u00b3\u00b9\u2070-\u2089]")  # would flatten into ordinary digits


def _digits_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    in_threes = rf"[1-9]\d{{0,2}}(?P<mark>[{thousands}' ])\d{{3}}(?:(?P=mark)\d{{3}})*"
    in_lakhs = rf"[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"
    return re.compile(rf"(?=.*\d)(?P<whole>{in_threes}|{in_lakhs}|\d*)(?:[{decimal}](?P<fraction>\d*))?")


_CONVENTIONS = (_digits_pattern(".", ","), _digits_pattern(",", "."))
_NEITHER = (math.nan, math.nan)


def read_number(text: str) -> tuple[float, float]:
    """The value under each decimal mark, NaN where that reading is impossible."""
    if not text.isascii():
        if _RAISED_OR_LOWERED.search(text):
            return _NEITHER
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if infinity := _INFINITY.fullmatch(text):
        return (float(f"{infinity[1]}inf"),) * 2
    parts = _DRESSED.fullmatch(text)
    if parts is None or (sign := _SIGNS.get(parts["before"] + parts["inside"] + parts["after"])) is None:
        return _NEITHER
    power = int((parts["exponent"] or "e0")[1:8]) - 2 * len(parts["percent"])
    point, comma = (
        float(f"{sign}0{re.sub('[^0-9]', '', digits['whole'])}.{digits['fraction'] or ''}e{power}")
        if (digits := convention.fullmatch(parts["digits"])) and not (parts["exponent"] and digits["mark"])
        else math.nan
        for convention in _CONVENTIONS
    )
    return point, comma


def read_plain_numbers(texts: pa.Array) -> NDArray[np.float64] | None:
    """The column's (rows, 2) readings at Arrow's speed, or None unless all are numbers as programs write them."""
    if (numbers := cast_or_none(texts, pa.float64())) is None:
        return None
    point = numbers.to_numpy(zero_copy_only=False)
    if ord(".") not in bytes_of(texts):
        return np.broadcast_to(point, (2, len(point))).T
    for cells in (texts[:1000], texts):  # the first cells mostly settle it
        dotted, grouped = pc.match_substring(cells, "."), pc.match_substring_regex(cells, MAYBE_THOUSANDS)
        if dotted.true_count > grouped.true_count:
            return np.array([point, np.full_like(point, np.nan)]).T
    in_thousands = grouped.fill_null(False).to_numpy(zero_copy_only=False)
    return np.array([point, np.where(in_thousands, (1000 * point).round(), point)]).T


def cast_or_none(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        texts[:100].cast(kind)  # a cast that fails takes long, as it goes on to the end
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None
