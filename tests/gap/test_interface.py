import copy
import warnings

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
from eigensieve.gap import cost, twin
from eigensieve.kernel.jacobian import Jacobian
from gap_cases import linear, ridge_fit, ridge_weights
from kernel_cases import Custom, batch_norm

METHODS = ["auto", "loo", "fv", "tic", "lfv", "cv", "twin"]


@pytest.fixture(autouse=True)
def short_twins(monkeypatch):
    monkeypatch.setattr(twin, "_MOST_PASSES", 2)


def estimate(net, data, method, loss="mse", **settings):
    copies = [copy.deepcopy(net) for _ in range(5)]
    return es.generalization_gap(net, data, loss, 0.1, method, steps=30, retrain=lambda x, y: copies.pop(), **settings)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("method", METHODS)
def test_the_network_and_the_global_generator_are_left_as_they_were(method, dtype):
    net, x, y = batch_norm().to(dtype), torch.randn(20, 4, dtype=dtype), torch.randint(2, (20,))
    net(x).sum().backward()
    net[0].eval()
    net[0].bias.grad = None

    def state():
        gradients = [p.grad for p in net.parameters() if p.grad is not None]
        tensors = [*net.state_dict().values(), *gradients, x, torch.get_rng_state()]
        return [tensor.numpy().tobytes() for tensor in tensors], [module.training for module in net.modules()]

    before = state()
    estimate(net, (x, y), method, "cross_entropy")
    assert state() == before


@pytest.mark.parametrize("method", METHODS)
def test_every_form_of_the_same_data_agrees(method):
    net, x, y = ridge_fit()
    wrapped = Custom(lambda outer, x: {"logits": outer.inner(x)}, inner=net)
    gap = estimate(net, (x, y), method)
    with torch.inference_mode():
        inferring = es.generalization_gap(net, (x, y), "mse", 0.1, method, steps=30) if method != "cv" else gap
    others = [
        inferring,
        estimate(net, (x, y[:, 0]), method),
        estimate(net, DataLoader(TensorDataset(x, y), batch_size=7), method),
        estimate(wrapped, ({"x": x}, y), method, readout=lambda output: output["logits"]),
    ]
    assert all(torch.equal(other.per_row, gap.per_row) for other in others)
    assert gap.per_row.shape == (40,)
    assert gap.value == pytest.approx(gap.penalty * 2 * gap.noise_variance / 40)


def test_a_job_too_large_is_refused_before_its_kernel_is_built(monkeypatch):
    monkeypatch.delattr(Jacobian, "gram")
    net, x = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1)), torch.randn(50_000, 2)
    net.unused = nn.Parameter(torch.zeros(100_000))
    with pytest.raises(es.InputError, match=r"141 GB .*'loo'"):
        es.generalization_gap(net, (x, x[:, 0]), "mse", 0.1, "tic")


def test_per_row_gradients_count_towards_the_memory():
    net = Custom(lambda net, x: x * net.bare.mean(), bare=nn.Parameter(torch.ones(100_000)))
    with pytest.raises(es.InputError, match="max_bytes"):
        es.generalization_gap(net, (torch.randn(200, 1), torch.randn(200)), "mse", 0.1, "tic", max_bytes=1e8)


def test_activations_count_towards_the_memory():
    net = Custom(lambda net, x: net.a(x.expand(-1, 5000)[..., None]).tanh().mean(1), a=nn.Linear(1, 1))
    with pytest.raises(es.InputError, match="max_bytes"):
        es.generalization_gap(net, (torch.randn(200, 1), torch.randn(200)), "mse", 0.1, "tic", max_bytes=1e7)


@pytest.mark.parametrize("method", ["loo", "lfv", "cv", "twin"])
def test_the_cost_is_stated_before_long_work(method, monkeypatch):
    monkeypatch.setattr(cost, "_LONG_SECONDS", 0)
    (net, x, y), stages = ridge_fit(), []
    with pytest.raises(UserWarning, match=r"will now .* which takes"), warnings.catch_warnings(action="error"):
        estimate(net, (x, y), method, progress=lambda stage, *_: stages.append(stage))
    assert set(stages) <= {"Evaluating the network", "Measuring the curvature"}


def test_a_loss_module_s_mean_over_outputs_is_allowed_for():
    net, x, y = ridge_fit(outputs=2)
    gap = es.generalization_gap(net, (x, y), nn.MSELoss(), 0.05)
    assert gap.value == pytest.approx(es.generalization_gap(net, (x, y), "mse", 0.1).value)


def test_compare_pairs_the_left_out_losses():
    _, x, y = ridge_fit(rows=30, inputs=10)
    gaps, left_out = [], []
    for decay in (0.1, 30.0):
        gaps.append(es.generalization_gap(linear(ridge_weights(x, y, 30 * decay)), (x, y), "mse", decay))
        others = [torch.arange(30) != row for row in range(30)]
        left_out.append(
            torch.cat([(x[~each] @ ridge_weights(x[each], y[each], 30 * decay) - y[~each]) ** 2 for each in others])
        )
    found, apart = gaps[0].compare(gaps[1]), left_out[0] - left_out[1]
    assert found.value == pytest.approx(float(apart.mean()))
    assert found.high - found.value == pytest.approx(2 * float(apart.std()) / 30**0.5, rel=1e-4)
    assert found.reliable
    assert not gaps[0].compare(es.generalization_gap(nn.Linear(10, 1), (x, y), "mse", 0.1, "loo")).reliable
    with pytest.raises(es.InputError, match="same rows"):
        gaps[0].compare(es.generalization_gap(nn.Linear(10, 1), (x.flip(0), y.flip(0)), "mse", 0.1, "loo"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "waic"}, "method is 'waic'"),
        ({"loss": "l1"}, "loss is 'l1'"),
        ({"weight_decay": -1}, "weight_decay is -1"),
        ({"weight_decay": None}, "weight_decay is None"),
        ({"noise_variance": float("nan")}, "noise_variance is nan"),
        ({"noise_variance": 1, "loss": "cross_entropy"}, "noise_variance is for 'mse'"),
        ({"method": "cv"}, "retrain is None"),
        ({"method": "cv", "retrain": lambda x, y: None}, "returned a NoneType"),
        ({"retrain": print, "folds": 41}, "folds is 41"),
        ({"method": "lfv", "steps": 10}, "keeps 9 draws"),
        ({"steps": 1e3}, "steps is 1000.0"),
        ({"burn_in": 100}, "burn_in is 100"),
        ({"step_size": 0}, "step_size is 0"),
        ({"seed": None}, "seed is None"),
        ({"data": (torch.randn(1, 4), torch.randn(1))}, "one row"),
        ({"data": (torch.full((5, 4), torch.nan), torch.randn(5))}, "NaN"),
        ({"net": Custom(lambda net, x: net.a(x - x.mean(0)), a=nn.Linear(4, 1)), "method": "lfv"}, "other rows"),
    ],
)
def test_bad_input_is_named(settings, words):
    net, x, y = ridge_fit()
    with pytest.raises(es.InputError, match=words):
        es.generalization_gap(**{"net": net, "data": (x, y), "loss": "mse", "weight_decay": 0.1} | settings)


def test_train_may_not_return_the_network_itself():
    net, x, y = ridge_fit()
    with pytest.raises(es.InputError, match="the network itself"):
        es.generalization_gap(net, (x, y), "mse", 0.1, "cv", retrain=lambda x, y: net)
