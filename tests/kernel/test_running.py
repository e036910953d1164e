"""Modules that are wrapped, compiled or rewritten, under every call that takes one, and loaders of every kind."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import Tensor, nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, RandomSampler, SubsetRandomSampler, TensorDataset

import eigensieve as es
from eigensieve.kernel import products, running
from eigensieve.kernel.running import SWAP_LOCK
from kernel_cases import CASES, SINGLE_BACKWARD, Custom, mlp, two_layers
from oracle import assert_close, dense_jacobian

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore:The export")


def pruned(net):
    plain = copy.deepcopy(net)
    prune.l1_unstructured(net[0], "weight", 0.5)
    mask, first = net[0].weight_mask, plain[0]
    plain[0] = Custom(lambda net, x: x @ (net.weight * mask).T + net.bias, bias=first.bias, weight=first.weight)
    return net, plain


def normed(net):
    plain = copy.deepcopy(net)
    nn.utils.weight_norm(net[0])
    nn.utils.parametrizations.weight_norm(plain[0])
    return net, plain


TWINS = {  # each gives a module, and a plain one that computes the same from as many weights
    "compiled": lambda net: (torch.compile(net, backend="eager"), copy.deepcopy(net)),
    "data parallel": lambda net: (nn.DataParallel(net), copy.deepcopy(net)),
    "scripted": lambda net: (torch.jit.script(net), copy.deepcopy(net)),
    "checkpointed, reentrant": lambda net: (
        Custom(lambda net, x: checkpoint(net.inner[1:], net.inner[0](x), use_reentrant=True), inner=net),
        copy.deepcopy(net),
    ),
    "pruned": pruned,
    "weight norm": normed,
}


def stepped(net, x, y):
    es.NaturalGradient(net, "mse", damping=0.1).step(x, y)
    return net(x).detach()


CALLS = {
    "kernel": lambda net, x, y: es.tangent_kernel(net, x),
    "solve": lambda net, x, y: es.solve(net, (x, y), loss="mse", damping=0.1)(x),
    "step": stepped,
    "gap": lambda net, x, y: es.generalization_gap(net, (x, y), "mse", 1.0, "loo").per_row,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("twins", TWINS.values(), ids=TWINS)
def test_a_rewritten_module_gives_what_the_plain_one_gives(twins, call):
    (net, plain), x, y = twins(mlp(2).double()), torch.randn(9, 4).double(), torch.randn(9, 2).double()
    assert_close(call(net, x, y), call(plain, x, y), 1e-8)


@pytest.mark.parametrize("name", [*TWINS, "checkpointed", "derivative by autograd", "derivative by torch.func"])
def test_it_is_adapted_exported_and_left_as_it_was(name):
    net, x = TWINS[name](mlp(2))[0] if name in TWINS else CASES[name].build().eval(), torch.randn(40, 4)
    before = net(x).detach()
    fit = es.adapt(net, None, (x, 1.3 * before + 0.03 * x[:, :2]), "mse")
    assert fit.export(torch.randn(200, 4)).departure < 0.3 * (fit(x) - before).square().mean().sqrt()
    assert fit(x).equal(fit.requires_grad_(False)(x))
    assert net(x).equal(before)


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (nn.LazyLinear(2), "lazy"),
        (nn.Linear(4, 2, device="meta"), "meta"),
        (nn.Linear(4, 2, dtype=torch.complex64), "complex"),
        (nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2, track_running_stats=False)), "batch statistics"),
    ],
    ids=["lazy", "meta", "complex", "batch statistics"],
)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_what_cannot_be_right_is_refused_with_the_reason(net, message, call):
    with pytest.raises(es.InputError, match=message):
        call(net, torch.randn(9, 4), torch.randn(9, 2))


@pytest.mark.parametrize("place", ["hook", "pre-hook", "global hook", "global pre-hook", "forward", "readout"])
def test_code_added_to_torch_s_own_layers_still_runs_in_float64(place, request):
    net, x, hooks = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), torch.randn(9, 4), nn.modules.module
    expected = es.tangent_kernel(net, x)
    before, after = (lambda _, given: given[0].float()), (lambda *given: given[-1].float())
    add = {
        "hook": lambda: net[2].register_forward_hook(after),
        "pre-hook": lambda: net[2].register_forward_pre_hook(before),
        "global hook": lambda: request.addfinalizer(hooks.register_module_forward_hook(after).remove),
        "global pre-hook": lambda: request.addfinalizer(hooks.register_module_forward_pre_hook(before).remove),
        "forward": lambda: setattr(net[1], "forward", lambda x: x.float().tanh()),
        "readout": lambda: None,
    }
    add[place]()
    assert_close(es.tangent_kernel(net, x, readout=Tensor.float if place == "readout" else None), expected, 1e-12)


def checkpointed(block, reentrant):
    return two_layers(lambda net, x: net.b(checkpoint(block, net.a(x), use_reentrant=reentrant)))()


@pytest.mark.parametrize("name", running._NO_CHECKPOINTS)
@pytest.mark.parametrize("reentrant", [False, True])
def test_only_checkpoints_are_refused_if_torch_renames_their_parts(name, reentrant, monkeypatch):
    # To the library, a name that torch lacks is the same whichever side has changed it.
    patches = {key + "_once" * (key == name): each for key, each in running._NO_CHECKPOINTS.items()}
    monkeypatch.setattr(running, "_NO_CHECKPOINTS", patches)
    net, x = mlp(2), torch.randn(9, 4)
    dense = dense_jacobian(net, x)
    assert_close(es.tangent_kernel(net, x), dense @ dense.T)
    with pytest.raises(es.InputError, match=f"has no {name}_once.*Turn checkpointing off"):
        es.tangent_kernel(checkpointed(torch.tanh, reentrant), x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_an_error_inside_a_checkpoint_reaches_the_caller(reentrant):
    with pytest.raises(RuntimeError, match="invalid for input of size"):
        es.tangent_kernel(checkpointed(lambda x: x.view(1000), reentrant), torch.randn(9, 4))


def test_rms_norm_keeps_the_epsilon_of_its_own_precision():
    net, x = nn.Sequential(nn.Linear(4, 8, bias=False), nn.RMSNorm(8), nn.Linear(8, 1)), 1e-4 * torch.randn(9, 4)
    assert_close(es.solve(net, (x, x[:, :1]), loss="mse", time=0)(x), net(x).detach(), 1e-5)


def test_a_default_device_does_not_reach_the_library_s_own_numbers():
    net, x, y = mlp(2), torch.randn(9, 4), torch.randn(9, 2)
    expected = es.adapt(net, (x, y), (x, y + 1), "mse")(x)
    with torch.device("meta"):
        found = es.adapt(net, (x, y), (x, y + 1), "mse")(x)
    assert found.equal(expected)


@pytest.mark.parametrize("case", ["convolution", "lstm"])
def test_float32_keeps_its_digits_under_autocast(case):
    net, x = CASES[case].build(), CASES[case].draw(9)
    with torch.autocast("cpu"):
        found = es.tangent_kernel(net, x, dtype=torch.float32)
        assert torch.is_autocast_enabled("cpu")
    assert_close(found, es.tangent_kernel(net, x), 1e-5)


def test_a_module_that_turns_autocast_on_keeps_its_digits():
    plain, x = mlp(2), torch.randn(30, 4)
    net = Custom(torch.autocast("cpu")(lambda net, x: net.inner(x).float()), inner=plain)
    found, expected = (es.adapt(each, None, (x, x[:, :2]), "mse", dtype=torch.float32)(x) for each in (net, plain))
    assert_close(found, expected, 1e-5)


def doubled(forward):
    return lambda x: 2 * forward(x)


DECORATORS = {
    "wraps": torch.no_grad(),
    "bare": doubled,
    "twice": lambda forward: doubled(doubled(forward)),
    "default": lambda forward: lambda x, old=forward: old(x),
}


@pytest.mark.parametrize("decorate", DECORATORS.values(), ids=DECORATORS)
def test_a_layer_whose_copy_would_call_the_original_is_refused_unless_frozen(decorate):
    net, x = mlp(2), torch.randn(9, 4)
    net[0].forward = decorate(net[0].forward)
    with pytest.raises(es.InputError, match="forward of '0' was replaced"):
        es.adapt(net, None, (x, x[:, :2]), "mse")
    with pytest.raises(es.InputError, match="forward of '0' was replaced"):
        es.solve(net, (x, x[:, :2]), loss="mse")
    net[0].requires_grad_(False)
    assert_close(es.solve(net, (x, x[:, :2]), loss="mse", time=0)(x), net(x).detach(), 1e-5)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_parameter_that_is_read_from_a_plain_list_is_refused(call):
    gain = nn.Parameter(torch.ones(4))
    net = Custom(lambda net, x: net.inner(x * net.listed[0]), inner=mlp(2), gain=gain, listed=[gain])
    with pytest.raises(es.InputError, match="reaches 'gain' through a reference"):
        call(net, torch.randn(9, 4), torch.randn(9, 2))


def test_adapt_says_when_no_free_weight_reaches_the_outputs():
    net, x = Custom(lambda net, x: net.used(x), used=mlp(2).requires_grad_(False), spare=mlp()), torch.randn(9, 4)
    with pytest.raises(es.InputError, match="no parameter that may move, such as 'spare"):
        es.adapt(net, None, (x, x[:, :2]), "mse")


def test_products_are_exact_for_the_length_of_a_call():
    net, seen = mlp(), set()
    net.register_forward_hook(lambda *_: seen.add(torch.get_float32_matmul_precision()))
    torch.set_float32_matmul_precision("medium")
    try:
        es.tangent_kernel(net, torch.randn(3, 4))
        assert (seen, torch.get_float32_matmul_precision()) == ({"highest"}, "medium")
    finally:
        torch.set_float32_matmul_precision("highest")


def test_products_stay_exact_until_the_last_thread_s_call_ends():
    began, joined, seen = threading.Event(), threading.Event(), []

    def wait(*_):
        began.set()
        assert joined.wait(60)

    def outlast(*_):
        joined.set()
        first.result()
        seen.append(torch.get_float32_matmul_precision())

    torch.set_float32_matmul_precision("medium")
    try:
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(es.top_modes, mlp(), torch.randn(9, 4), 1, progress=wait)
            assert began.wait(60)
            es.top_modes(mlp(), torch.randn(9, 4), 1, progress=outlast)
        assert (set(seen), torch.get_float32_matmul_precision()) == ({"highest"}, "medium")
    finally:
        torch.set_float32_matmul_precision("highest")


def test_no_other_thread_runs_a_module_while_fused_attention_is_switched(monkeypatch):
    """Or it would find the switch off, and put that back when it ends."""
    switch, free = products.sdpa_kernel, []

    def is_free():
        if taken := SWAP_LOCK.acquire(blocking=False):
            SWAP_LOCK.release()
        return taken

    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(
            products, "sdpa_kernel", lambda to: free.append(pool.submit(is_free).result()) or switch(to)
        )
        es.top_modes(mlp(), torch.randn(9, 4), 1)
    assert set(free) == {False}
    assert torch.backends.cuda.flash_sdp_enabled()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("name", ["fused", "numpy"])
def test_a_backward_pass_that_cannot_be_differentiated_changes_nothing(name, call):
    plain, x, y = two_layers(lambda net, x: net.b(net.a(x).tanh()))().double(), *torch.randn(9, 6).double().split(4, 1)
    net = copy.deepcopy(plain)
    net.run = lambda net, x: net.b(SINGLE_BACKWARD[name](net.a(x)))
    assert_close(call(net, x, y), call(plain, x, y), 1e-8)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_force_from_torch_func_is_the_force_from_autograd(call):
    def by_autograd(net, x):
        return torch.autograd.grad(net.energy(x).sum(), x, create_graph=True)[0]

    plain, x, y = Custom(by_autograd, energy=mlp(1).double()), torch.randn(9, 4).double(), torch.randn(9, 4).double()
    net = copy.deepcopy(plain)
    net.run = lambda net, x: torch.func.grad(lambda x: net.energy(x).sum())(x)
    assert_close(call(net, x, y), call(plain, x.requires_grad_(), y), 1e-8)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_layer_that_lacks_float64_is_refused_with_the_remedy(call):
    def fused(net, x):
        if x.dtype == torch.float64:
            raise RuntimeError("Expected a Float32 matrix, got Double")
        return net.inner(x)

    with pytest.raises(es.InputError, match=r"fails in float64.*got Double.*set_experts_implementation"):
        call(Custom(fused, inner=mlp(2)), torch.randn(9, 4), torch.randn(9, 2))


class Halving(DataLoader):
    def __iter__(self):
        return ((x / 2, y) for x, y in super().__iter__())


@pytest.mark.parametrize(
    ("loader", "yielded"),
    [
        (lambda rows: Halving(rows, 4, shuffle=True), lambda x: x / 2),
        (lambda rows: DataLoader(rows, 4, sampler=RandomSampler(range(5))), lambda x: x[:5]),
        (lambda rows: DataLoader(rows, 4, sampler=SubsetRandomSampler([1, 4, 7])), lambda x: x[1::3]),
        (lambda rows: DataLoader(rows, batch_sampler=[[0, 1], [2]]), lambda x: x[:3]),
    ],
    ids=["subclass", "part", "subset", "batch sampler"],
)
def test_a_loader_s_rows_are_those_that_it_yields(loader, yielded):
    net, x = mlp(1), torch.randn(9, 4)
    dense, found = dense_jacobian(net, yielded(x)), es.tangent_kernel(net, loader(TensorDataset(x, x[:, 0])))
    assert_close(found.flatten().sort().values, (dense @ dense.T).flatten().sort().values)


def test_a_second_tensor_that_may_be_a_mask_is_not_dropped_as_labels():
    net = Custom(lambda net, x, mask=1: net.inner(x * mask), inner=mlp())
    with pytest.raises(es.InputError, match="labels or an input"):
        es.tangent_kernel(net, DataLoader(TensorDataset(torch.randn(6, 4), torch.rand(6, 4)), 3))
