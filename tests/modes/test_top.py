import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
from eigensieve.modes import lanczos, top
from kernel_cases import CASES, SINGLE_BACKWARD, mlp, two_layers
from literal import network, rows
from oracle import assert_close, dense_jacobian


def assert_are_the_top(modes, net, x, tolerance=1e-6):
    dense, vectors, k = dense_jacobian(net, x), modes.eigenvectors, len(modes.eigenvalues)
    assert modes.converged
    torch.testing.assert_close(modes.eigenvalues, torch.linalg.svdvals(dense)[:k] ** 2, rtol=tolerance, atol=1e-12)
    assert_close(vectors.T @ vectors, torch.eye(k).double(), 1e-6)
    assert_close(dense @ (dense.T @ vectors), vectors * modes.eigenvalues, 1e-3)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_any_module(case):
    net, x = case.build(), case.draw(7)
    assert_are_the_top(es.top_modes(net, x, 3), net, x)


@pytest.mark.parametrize("activation", SINGLE_BACKWARD.values(), ids=SINGLE_BACKWARD)
@pytest.mark.parametrize("count", [7, 40], ids=["among the rows", "among the parameters"])
@pytest.mark.parametrize("single_from", [0, 1e8], ids=["float32", "float64"])
def test_a_backward_pass_that_cannot_be_differentiated(activation, count, single_from, monkeypatch):
    monkeypatch.setattr(top, "_SINGLE_FROM", single_from)
    net, x = two_layers(lambda net, x: net.b(activation(hidden := net.a(x)) + hidden))(), torch.randn(count, 4)
    assert_are_the_top(es.top_modes(net, x, 3), net, x)


def test_a_bag_of_embeddings():
    net, x = nn.Sequential(nn.EmbeddingBag(9, 3), nn.Linear(3, 2)), torch.randint(9, (20, 4))
    assert_are_the_top(es.top_modes(net, x, 3), net, x)


@pytest.mark.parametrize("case", ["transformer", "lstm", "conv1d", "embedding, sparse"])
@pytest.mark.parametrize("single_from", [0, 1e8], ids=["float32", "float64"])
def test_ordinary_layers_keep_the_quick_products(case, single_from, monkeypatch):
    monkeypatch.setattr(top, "_SINGLE_FROM", single_from)
    monkeypatch.delattr("eigensieve.kernel.products._Graph.push_by_jacobian")
    assert es.top_modes(CASES[case].build(), CASES[case].draw(50), 3).converged


@pytest.mark.parametrize("count", [20, 200], ids=["among the rows", "among the parameters"])
def test_twenty_modes_over_a_loader(count):
    net, x, told = mlp(width=10), torch.randn(count, 4), []
    modes = es.top_modes(
        net, DataLoader(TensorDataset(x), 16, shuffle=True), 20, progress=lambda *each: told.append(each)
    )
    assert_are_the_top(modes, net, x)
    assert told[-1][1:] == (20, 20)


@pytest.mark.parametrize("k", [4, 12])
def test_an_eigenvalue_is_found_as_often_as_it_occurs(k):
    net, x = nn.Linear(60, 5), torch.randn(100, 60) / torch.arange(1, 61) ** 0.5
    assert_are_the_top(es.top_modes(net, x, k), net, x)


def test_modes_past_the_rank_have_an_eigenvalue_of_zero():
    net, x = mlp(1), torch.randn(3, 4).repeat(40, 1)
    assert_are_the_top(es.top_modes(net, x, 5), net, x)


@pytest.mark.parametrize("k", [5, 40], ids=["resolved", "too small for it"])
def test_single_precision_is_used_only_where_it_is_enough(k, monkeypatch):
    monkeypatch.setattr(top, "_SINGLE_FROM", 0)
    net, x = mlp(1), torch.randn(300, 4) / 4
    assert_are_the_top(es.top_modes(net, x, k), net, x)


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(lanczos, "_SPARE_PASSES", 0)
    monkeypatch.setattr(lanczos, "_PRODUCTS_A_MODE", 1)
    with pytest.warns(UserWarning, match="did not converge"):
        assert not es.top_modes(mlp(), torch.randn(50, 4), 6).converged


def test_too_many_modes_are_refused():
    with pytest.raises(es.InputError, match="at most 15 modes"):
        es.top_modes(mlp(), torch.randn(5, 4), 16)


@pytest.mark.parametrize("filter", [None, es.filters.Agreement()], ids=repr)
def test_solve_in_the_top_modes_is_solve_that_keeps_the_largest(filter):
    net, train, trusted = network(2), rows(40, 2), rows(15, 2)
    largest, settings = es.filters.KeepLargest(6), {"loss": "mse", "damping": 0.01}
    expected = es.solve(net, train, trusted, filter=largest * filter if filter else largest, **settings)
    found = es.solve(
        net, train, trusted, filter=filter, modes=es.top_modes(net, train[0], 6, tolerance=1e-9), **settings
    )
    assert_close(found(train[0]), expected(train[0]), 1e-7)
    with pytest.raises(es.InputError, match="not those of this network"):
        es.solve(network(2), train, loss="mse", modes=es.top_modes(net, train[0], 6))


@pytest.mark.parametrize(("loss", "outputs"), [("mse", 2), ("binary_cross_entropy", 1)])
def test_landmarks_that_span_every_gradient_give_the_whole_solution(loss, outputs):
    net, train = nn.Linear(3, outputs).double(), rows(60, outputs, loss)
    expected, found = (es.solve(net, train, loss=loss, modes=each) for each in (None, 20))
    assert found.damping == expected.damping
    assert_close(found(train[0]), expected(train[0]), 1e-6)


def test_solve_goes_on_past_the_largest_kernel():
    x = torch.randn(25_000, 3).double()
    fit = es.solve(nn.Linear(3, 1).double(), (x, x.sum(1)), loss="mse", damping=0)
    assert_close(fit(x)[:, 0], x.sum(1), 1e-8)
