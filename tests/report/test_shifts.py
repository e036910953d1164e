import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from eigensieve.report.shifts import smaller_tail


@given(st.integers(1, 500), st.integers(1, 100_000), st.floats(0, 1), st.floats(0, 1))
def test_the_exact_test_of_two_shares_is_scipys(rows, other_rows, share, other_share):
    hits, other_hits = round(share * rows), round(other_share * other_rows)
    table = (rows + other_rows, hits + other_hits, rows)
    expected = min(hypergeom.cdf(hits, *table), hypergeom.sf(hits - 1, *table))
    assert smaller_tail(hits, rows, other_hits, other_rows) == pytest.approx(expected, rel=1e-6, abs=1e-200)
