import pytest
import torch
from torch import nn

import eigensieve as es
from eigensieve.kernel.contraction import Total
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rules import linear
from oracle import assert_close, dense_jacobian, flat


@pytest.mark.parametrize("threads", [1, 2, 6, 7])
@pytest.mark.parametrize("symmetric", [True, False])
def test_a_deep_product_is_the_same_however_threads_share_it(threads, symmetric, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    left = torch.randn(40, 2, 1500).double()
    right = left if symmetric else torch.randn(9, 2, 1500).double()
    total = Total.zeros(left[..., 0], right[..., 0], symmetric=symmetric)
    total.add_dense(left, right, 0.5)
    assert_close(total.finished(), 0.5 * left.flatten(0, 1) @ right.flatten(0, 1).T)


@pytest.fixture
def products(monkeypatch):
    """The calls that form per-row gradients, which now take the fewest units at a time."""
    calls, add_formed = [], linear._add_formed
    monkeypatch.setattr(linear, "TILE_ENTRIES", 1)
    monkeypatch.setattr(linear, "_add_formed", lambda *given: calls.append(add_formed(*given)))
    return calls


def on_tokens(outputs=2):
    """Wide enough that its first layer keeps factors, with tokens enough that they are multiplied out."""
    return nn.Sequential(nn.Linear(24, 29), nn.Tanh(), nn.Flatten(), nn.Linear(29 * 8, outputs))


def tokens(rows):
    return torch.randn(rows, 8, 24)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("chunk_rows", [8, 1024])
def test_the_kernel_is_the_same_however_threads_share_the_units(threads, outputs, chunk_rows, products, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    net, x, x2 = on_tokens(outputs), tokens(16), tokens(9)
    dense = dense_jacobian(net, x)
    kernel = es.tangent_kernel(net, x, chunk_rows=chunk_rows)
    assert_close(kernel, dense @ dense.T)
    assert torch.equal(kernel, kernel.T)
    assert_close(es.tangent_kernel(net, x, x2, chunk_rows=chunk_rows), dense @ dense_jacobian(net, x2).T)
    assert products


def test_a_layer_keeps_its_weight(products):
    net, x = on_tokens(), tokens(12)
    jacobian, dense = Linearization(net).jacobian(x), dense_jacobian(net, x)
    weights = {"0.weight": 0.25, "3.weight": 3.0}
    columns = flat({name: torch.full(shape, weights.get(name, 0.0)) for name, shape in jacobian.shapes.items()})
    assert_close(jacobian.gram(weights=weights), (dense * columns) @ dense.T)
    assert products


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_a_lower_precision_is_kept(dtype, tolerance, products):
    net, x = on_tokens(), tokens(12)
    kernel, dense = es.tangent_kernel(net, x, dtype=dtype), dense_jacobian(net, x)
    assert kernel.dtype == dtype
    assert torch.dist(kernel.double(), dense @ dense.T) < tolerance * (dense @ dense.T).norm()
    assert products


@pytest.mark.filterwarnings("error")
def test_an_overflow_is_refused_without_warnings(products):
    net = on_tokens()
    net[0].weight.data *= 1e-22
    with pytest.raises(es.InputError, match="overflow"):
        es.tangent_kernel(net, 1e22 * tokens(12), dtype=torch.float32)
    assert products
