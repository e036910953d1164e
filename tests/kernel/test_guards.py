import copy

import pytest
import torch
from torch import nn

import eigensieve as es
from eigensieve.kernel import Linearization
from eigensieve.kernel.rules.linear import LinearBlock
from kernel_cases import Custom, batch_norm, mlp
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
    assert torch.equal(x, x_before)
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_works_where_gradients_are_off(mode):
    net, x = mlp(activation=nn.PReLU), torch.randn(5, 4)
    with mode():
        kernel = es.tangent_kernel(net, x + 0)
    assert_close(kernel, es.tangent_kernel(net, x))


@pytest.mark.parametrize("coupling", [lambda h: h - h.mean(0), lambda h: nn.functional.dropout(h, training=True)])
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
