import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import eigensieve as es
from eigensieve.kernel import Linearization
from kernel_cases import CASES, mlp
from oracle import assert_close, dense_jacobian, flat

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@each_case
@pytest.mark.parametrize("chunk_rows", [3, 1024])
def test_kernel(case, chunk_rows):
    net, x, x2 = case.build(), case.draw(7), case.draw(4)
    dense = dense_jacobian(net, x)
    assert_close(es.tangent_kernel(net, x, chunk_rows=chunk_rows), dense @ dense.T)
    assert_close(es.tangent_kernel(net, x, x2, chunk_rows=chunk_rows), dense @ dense_jacobian(net, x2).T)


@each_case
def test_products(case):
    net, x = case.build(), case.draw(7)
    jacobian, dense = Linearization(net).jacobian(x), dense_jacobian(net, x)
    tangents = {name: torch.randn(2, *shape).double() for name, shape in jacobian.shapes.items()}
    cotangents = torch.randn(2, *jacobian.outputs.shape).double()
    pushed, pulled = jacobian.matvec(tangents), jacobian.rmatvec(cotangents)
    for index in range(2):
        tangent = {name: each[index] for name, each in tangents.items()}
        assert_close(pushed[index].flatten(), dense @ flat(tangent))
        assert_close(jacobian.matvec(tangent), pushed[index])
        assert_close(flat({name: each[index] for name, each in pulled.items()}), cotangents[index].flatten() @ dense)


@each_case
def test_weighted_kernel_and_its_diagonal(case):
    net, x = case.build(), case.draw(7)
    jacobian, dense = Linearization(net).jacobian(x), dense_jacobian(net, x)
    weights = {name: float(index) for index, name in enumerate(jacobian.shapes) if index}
    columns = flat({name: torch.full(shape, weights.get(name, 0.0)) for name, shape in jacobian.shapes.items()})
    assert_close(jacobian.gram(weights=weights), (dense * columns) @ dense.T)
    assert_close(sum(jacobian.squared_norms().values()).flatten(), dense.square().sum(1))


def test_the_triangle_is_mirrored_across_several_strips():
    net, x = mlp(outputs=3), torch.randn(150, 4)
    kernel, dense = es.tangent_kernel(net, x), dense_jacobian(net, x)
    assert_close(kernel, dense @ dense.T)
    assert torch.equal(kernel, kernel.T)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=5), st.integers(1, 9), st.integers(1, 9))
def test_random_perceptrons(sizes, rows, chunk_rows):
    torch.manual_seed(rows)
    net = nn.Sequential(*(nn.Sequential(nn.Linear(*sizes[i : i + 2]), nn.SiLU()) for i in range(len(sizes) - 1)))
    x = torch.randn(rows, sizes[0])
    dense = dense_jacobian(net, x)
    assert_close(es.tangent_kernel(net, x, chunk_rows=chunk_rows), dense @ dense.T)
