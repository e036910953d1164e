import pytest
import torch

from eigensieve.kernel.contraction import Total
from oracle import assert_close


@pytest.mark.parametrize("threads", [1, 2, 6, 7])
@pytest.mark.parametrize("symmetric", [True, False])
def test_a_deep_product_is_the_same_however_threads_share_it(threads, symmetric, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    left = torch.randn(40, 2, 1500).double()
    right = left if symmetric else torch.randn(9, 2, 1500).double()
    total = Total.zeros(left[..., 0], right[..., 0], symmetric=symmetric)
    total.add_dense(left, right, 0.5)
    assert_close(total.finished(), 0.5 * left.flatten(0, 1) @ right.flatten(0, 1).T)
