"""Random tables, written in random dialects by Python's own csv module."""

import datetime

import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st

import eigensieve as es
from dialects import CHOICES, Dialect

WORDS = st.text("abcXYZ éüß,;|\"'$<\t\n0123-", max_size=8).map(lambda tail: f"w{tail}".strip())
CELLS = {
    "whole": st.integers(-(10**7), 10**7),
    "decimal": st.integers(-(10**9), 10**9).map(lambda thousandths: thousandths / 1000),
    "date": st.dates(datetime.date(1950, 1, 1), datetime.date(2050, 1, 1)).map(pd.Timestamp),
    "truth": st.booleans(),
    "word": WORDS,
}
DIALECTS = st.builds(Dialect, **{name: st.sampled_from(choices) for name, choices in CHOICES.items()})


@st.composite
def tables(draw):
    """The first column is complete, so that no row is blank."""
    rows = draw(st.integers(1, 8))
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=2, max_size=5))
    return {
        f"{kind} {place}": draw(
            st.lists(CELLS[kind] | st.none() if place else CELLS[kind], min_size=rows, max_size=rows)
        )
        for place, kind in enumerate(kinds)
    }


@settings(max_examples=300)
@given(tables(), DIALECTS)
@example({"whole 0": [1234], "whole 1": [5]}, Dialect(";", marks=(",", ".")))
def test_a_table_comes_back_or_the_hint_that_brings_it_back_is_named(tmp_path_factory, columns, dialect):
    path = tmp_path_factory.getbasetemp() / "round-trip"
    path.write_bytes(dialect.write(columns))
    hints = dialect.hints | {"encoding": dialect.encoding}
    # Where 1.234 is all that a file shows of its numbers, it is taken at face value unless there are semicolons.
    used = {"decimal": ","} if dialect.marks == (",", ".") and dialect.separator != ";" else {}
    while True:
        try:
            table = es.read_table(path, **used)
            break
        except es.InputError as error:
            named = [name for name in hints if f"--{name}" in str(error) and name not in used]
            if not named:
                raise
            used[named[0]] = hints[named[0]]
    assert {name: [None if pd.isna(cell) else cell for cell in table[name]] for name in table} == columns
