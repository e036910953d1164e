from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from threadpoolctl import threadpool_info
from torch import nn

import eigensieve as es
from eigensieve.kernel import threaded
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rules import linear
from oracle import assert_close, dense_jacobian, flat


@pytest.fixture
def products(monkeypatch):
    """The calls that went to NumPy, which is now offered even the smallest."""
    calls = []
    monkeypatch.setattr(threaded, "_LEAST_MULTIPLICATIONS", 1)
    monkeypatch.setattr(linear, "add_products", lambda *given: calls.append(threaded.add_products(*given)))
    return calls


def on_tokens(outputs=2):
    """Wide enough that its first layer keeps factors, with tokens enough that they are multiplied out."""
    return nn.Sequential(nn.Linear(24, 29), nn.Tanh(), nn.Flatten(), nn.Linear(29 * 8, outputs))


def tokens(rows):
    return torch.randn(rows, 8, 24)


@pytest.mark.parametrize("threads", [1, 2, 7, 64])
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
    assert bool(products) == (dtype == torch.float32)


@pytest.mark.filterwarnings("error")
def test_an_overflow_is_refused_without_warnings(products):
    net = on_tokens()
    net[0].weight.data *= 1e-22
    with pytest.raises(es.InputError, match="overflow"):
        es.tangent_kernel(net, 1e22 * tokens(12), dtype=torch.float32)
    assert products


def test_callers_on_several_threads_get_one_result_and_leave_the_limits_as_they_were(products):
    jacobian, before = Linearization(on_tokens()).jacobian(tokens(12)), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: jacobian.gram(), range(40))
    assert all(torch.equal(first, each) for each in others)
    assert threadpool_info() == before
    assert products
