import copy
import gc

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
from eigensieve.kernel import memory
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rules.linear import LinearBlock
from kernel_cases import CASES, Custom, batch_norm, mlp
from oracle import assert_close


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_plain_linear_layers_take_the_layer_rule(dtype):
    jacobian = Linearization(mlp(activation=lambda: nn.ReLU(inplace=True)), dtype=dtype).jacobian(torch.randn(9, 4))
    assert [type(block) for block in jacobian.blocks] == [LinearBlock] * 3


def test_the_module_the_inputs_and_the_generator_are_untouched():
    net, x = nn.Sequential(nn.ReLU(inplace=True), batch_norm()).double(), torch.randn(6, 4).double()
    state, x_before, generator = copy.deepcopy(net.state_dict()), x.clone(), torch.get_rng_state()
    es.tangent_kernel(net, x)
    assert all(torch.equal(tensor, state[name]) for name, tensor in net.state_dict().items())
    assert all(module.training for module in net.modules())
    assert all(parameter.grad is None for parameter in net.parameters())
    assert not any(module._forward_hooks or module._backward_hooks for module in net.modules())
    assert torch.backends.mha.get_fastpath_enabled()
    assert torch.equal(x, x_before)
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_works_where_gradients_are_off(mode):
    net, x = mlp(activation=nn.PReLU), torch.randn(5, 4)
    with mode():
        kernel = es.tangent_kernel(net, x + 0)
    assert_close(kernel, es.tangent_kernel(net, x))


def test_an_embedding_that_renormalises_itself_is_untouched_too():
    net = nn.Embedding(3, 4, max_norm=0.1).double()
    before = net.weight.clone()
    es.tangent_kernel(net, torch.arange(3))
    assert torch.equal(net.weight, before)


def test_nothing_is_kept_over_200_steps():
    def tensors_alive(steps):
        for _ in range(steps):
            es.tangent_kernel(net, x)
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    net, x = mlp(outputs=1), torch.randn(5, 4)
    gc.disable()  # a reference cycle would hold each step's activations until the collector happened to run
    try:
        assert tensors_alive(1) == tensors_alive(200)
    finally:
        gc.enable()


def test_a_streamed_jacobian_stays_at_its_own_weights(monkeypatch):
    monkeypatch.setattr(memory, "BUDGET", 1)
    net = CASES["bare parameters"].build().double()
    jacobian = Linearization(net).jacobian(torch.randn(3, 4))
    before = jacobian.gram()
    net.b.weight.data *= 2
    assert torch.equal(jacobian.gram(), before)


@pytest.mark.parametrize("labelled", [False, True])
def test_a_shuffling_loader_gives_the_kernel_in_its_data_sets_order(labelled):
    net, x = mlp(), torch.randn(11, 4)
    loader = DataLoader(TensorDataset(*[x, torch.arange(11)][: 1 + labelled]), batch_size=4, shuffle=True)
    assert_close(es.tangent_kernel(net, loader), es.tangent_kernel(net, x))
    assert_close(es.tangent_kernel(net, x[:2], loader), es.tangent_kernel(net, x[:2], x))


def test_a_kernel_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(es.InputError, match=r"3,000,000 x 3,000,000 needs 72,000.0 GB of memory.*subset of the rows"):
        es.tangent_kernel(mlp(), torch.zeros(1, 4).expand(1_000_000, 4))


def test_a_backward_pass_that_mixes_rows_is_refused():
    with pytest.raises(es.InputError, match="gradient in 'weight' changes with the other rows"):
        es.tangent_kernel(nn.Embedding(2, 3, scale_grad_by_freq=True), torch.zeros(6, dtype=torch.long))


@pytest.mark.parametrize(
    "coupling",
    [
        lambda h: h - h.mean(0),
        lambda h: h.cumsum(0),
        lambda h: h.roll(1, 0),
        lambda h: nn.functional.batch_norm(h, None, None, training=True),
        lambda h: nn.functional.dropout(h, training=True),
    ],
)
def test_rows_that_are_not_independent_are_refused(coupling):
    net = Custom(lambda net, x: net.inner(coupling(x)), inner=mlp())
    with pytest.raises(es.InputError, match="other rows in its batch"):
        es.tangent_kernel(net, torch.randn(8, 4))


@pytest.mark.parametrize(
    ("net", "x", "message"),
    [
        (mlp(), torch.full((2, 4), torch.nan), "8 NaN or infinite"),
        (mlp(), torch.zeros(0, 4), "no rows"),
        (mlp(), torch.zeros(2, 4).numpy(), "must be a tensor"),
        (mlp(), (torch.zeros(2, 4), torch.zeros(3, 4)), "same first dimension"),
        (mlp().requires_grad_(False), torch.zeros(2, 4), "no parameter"),
        (Custom(lambda net, x: {"logits": net.inner(x)}, inner=mlp()), torch.zeros(2, 4), "readout"),
        (Custom(lambda net, x: net.inner(x).T, inner=mlp()), torch.zeros(2, 4), "one row per input row"),
    ],
)
def test_bad_input_is_explained(net, x, message):
    with pytest.raises(es.InputError, match=message):
        es.tangent_kernel(net, x)
