import numpy as np
import pytest

from eigensieve.encoding.profiles import Profile
from eigensieve.report.shifts import compare


def test_two_shares_are_compared_by_fisher_s_exact_test():
    training, trusted = (Profile.of_categories("tea", np.repeat([0, 1], each), ["a", "b"]) for each in ([5, 0], [0, 5]))
    assert compare(training, trusted).p_value == pytest.approx(2 / 252)  # both ways to choose 5 of 10 cups
