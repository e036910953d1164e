import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import eigensieve as es
from eigensieve.kernel import linearization, memory
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.streamed import StreamedBlock
from kernel_cases import CASES, GENERAL, Custom, TwoSums, mlp
from oracle import assert_close, dense_jacobian, flat

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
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


def test_many_directions_are_pushed_forward_in_parts():
    net, x = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)), torch.randn(5, 3)
    jacobian = Linearization(net).jacobian(x)
    tangents = {name: torch.randn(35, *shape).double() for name, shape in jacobian.shapes.items()}
    stacked = torch.cat([each.flatten(1) for each in tangents.values()], dim=1)
    assert_close(jacobian.matvec(tangents).flatten(1), stacked @ dense_jacobian(net, x).T)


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


@pytest.mark.parametrize("name", [name for name in CASES if "attention" in name or "transformer" in name])
def test_a_batch_large_enough_to_take_its_layout_from_a_sample(name):
    net, x = CASES[name].build(), CASES[name].draw(30)
    dense = dense_jacobian(net, x)
    assert_close(es.tangent_kernel(net, x), dense @ dense.T)


@pytest.mark.parametrize("rows", [7, 30])
@pytest.mark.parametrize("name", CASES)
def test_only_the_expected_parameters_take_the_general_rule(name, rows, monkeypatch):
    if ("attention" in name or "transformer" in name) and not hasattr(torch.overrides, "redispatch_function"):
        pytest.skip("this torch cannot show the calls inside attention")
    net, general, general_blocks = CASES[name].build(), set(), linearization.general_blocks
    monkeypatch.setattr(
        linearization, "general_blocks", lambda *given: general.update(given[2]) or general_blocks(*given)
    )
    Linearization(net).jacobian(CASES[name].draw(rows))
    assert general == {each for each, _ in net.named_parameters() if each.startswith(GENERAL.get(name, ()))}


@pytest.mark.parametrize(
    ("name", "budget"), [("bare parameters", 1), ("bare parameters", 300), ("cross-attention", 3000)]
)
def test_gradients_over_the_memory_budget_are_streamed(name, budget, monkeypatch):
    monkeypatch.setattr(memory, "BUDGET", budget)
    case = CASES[name]
    assert StreamedBlock in {type(block) for block in Linearization(case.build()).jacobian(case.draw(7)).blocks}
    test_kernel(case, chunk_rows=5)
    test_products(case)
    test_weighted_kernel_and_its_diagonal(case)


def test_units_that_are_off_for_every_row_can_be_skipped():
    net, x, x2 = nn.Sequential(nn.Linear(1, 300), nn.ReLU(), nn.Linear(300, 1)), torch.rand(256, 1), torch.randn(256, 1)
    x[-1] = -1  # only this row wakes some of the units
    dense = dense_jacobian(net, x)
    assert net[:2](x).any(0).float().mean() < 0.75
    assert_close(es.tangent_kernel(net, x), dense @ dense.T)
    assert_close(es.tangent_kernel(net, x, x2), dense @ dense_jacobian(net, x2).T)


def test_float32_written_into_the_forward_pass_runs_in_float64():
    def in_single(net, x):
        return net.inner((x.float() + torch.ones(4)) @ net.mixing).softmax(1, dtype=torch.float32)

    inner, mixing, x = mlp(), torch.randn(4, 4), torch.randn(5, 4)
    dense = dense_jacobian(nn.Sequential(inner, nn.Softmax(1)), (x.double() + 1) @ mixing.double())
    assert_close(es.tangent_kernel(Custom(in_single, inner=inner, mixing=mixing), x), dense @ dense.T)


class Shared(nn.Sequential):
    def forward(self, x):
        return x + self[0](self[0](x).tanh())


# Each maps (rows, 4, 4) to the same shape, so any sequence of them is a network.
PARTS = [
    lambda: nn.Linear(4, 4),
    lambda: nn.Linear(4, 4, bias=False),
    lambda: nn.Conv1d(4, 4, 3, padding=1),
    lambda: nn.Conv1d(4, 4, 1, groups=2),
    lambda: nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv2d(1, 1, 3, padding="same"), nn.Flatten(1, 2)),
    lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 16), nn.Unflatten(1, (4, 4))),
    lambda: nn.LayerNorm(4),
    lambda: nn.GroupNorm(2, 4),
    lambda: nn.BatchNorm1d(4),
    lambda: nn.PReLU(4),
    lambda: nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(inplace=True)),
    lambda: nn.Dropout(0.5),
    lambda: Shared(nn.Linear(4, 4)),
    lambda: Shared(nn.Conv1d(4, 4, 1)),
    lambda: nn.TransformerEncoderLayer(4, 2, 5, batch_first=True),
]


@given(
    parts=st.lists(st.sampled_from(PARTS), min_size=1, max_size=5),
    repeat=st.booleans(),
    frozen=st.sets(st.integers(1, 12), max_size=3),
    rows=st.integers(1, 6),
    chunk_rows=st.integers(1, 6),
)
def test_random_architectures(parts, repeat, frozen, rows, chunk_rows):
    torch.manual_seed(rows)
    layers = [part() for part in parts]
    net = nn.Sequential(nn.Embedding(5, 4), *layers, *layers[:repeat], nn.Flatten(), TwoSums())
    for index, parameter in enumerate(net.parameters()):
        parameter.requires_grad_(index not in frozen)
    x = torch.randint(5, (rows, 4))
    dense = dense_jacobian(net, x)
    assert_close(es.tangent_kernel(net, x, chunk_rows=chunk_rows), dense @ dense.T, 1e-9)
