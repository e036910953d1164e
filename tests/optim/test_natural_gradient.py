import copy
import io
import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
import literal
from eigensieve import filters
from eigensieve.optim import search
from kernel_cases import CASES
from literal import network, rows, weights
from oracle import assert_close, dense_jacobian


def noisy(loss, count):
    """Inputs, labels, and the function behind the labels."""
    x = torch.randn(count, 3)
    signal = torch.stack([(2 * x[:, 0]).sin() + x[:, 1] * x[:, 2] / 2, x[:, 0], -x[:, 1]], dim=1)
    if loss == "cross_entropy":
        return x, torch.multinomial((3 * signal).softmax(1), 1)[:, 0], 3 * signal
    if loss == "binary_cross_entropy":
        return x, torch.bernoulli((3 * signal[:, :1]).sigmoid()), 3 * signal[:, :1]
    return x, signal[:, :1] + 0.3 * torch.randn(count, 1), signal[:, :1]


MEAN_LOSS = {
    "mse": functional.mse_loss,
    "cross_entropy": functional.cross_entropy,
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
}


def ordinary(outputs):
    return nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, outputs))


@pytest.mark.parametrize("loss", MEAN_LOSS)
def test_defaults_descend_on_a_noisy_full_batch(loss):
    x, y, truth = noisy(loss, 100)
    optimizer = es.NaturalGradient(ordinary(truth.shape[1]), loss)
    losses = [optimizer.step(x, y).loss for _ in range(80)]
    assert all(after < 1.1 * before + 1e-12 for before, after in itertools.pairwise(losses))
    assert losses[-1] < MEAN_LOSS[loss](truth, y) / 3  # a search that stalls at the kinks ends above this


@pytest.mark.parametrize("weight_decay", [0.0, 1e-4])
def test_a_step_that_overshoots_is_cut_short_and_not_solved_for_again(weight_decay, monkeypatch):
    def first_step():
        net = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)).double()
        for layer in net:
            nn.init.ones_(layer.weight)
        info = es.NaturalGradient(net, "mse", weight_decay=weight_decay).step(torch.ones(1, 1), torch.tensor([[12.0]]))
        return info.damping, net(torch.ones(1, 1).double()).item()

    damping, output = first_step()
    monkeypatch.setattr(search, "_SHARES", [1.0])
    assert damping == 0.02 < first_step()[0]
    assert abs(output - 12) < 0.8 * (12 - 1)


@pytest.mark.parametrize("loss", MEAN_LOSS)
def test_defaults_learn_the_signal_from_noisy_minibatches(loss):
    x, y, truth = noisy(loss, 2000)
    net = ordinary(truth.shape[1])
    optimizer = es.NaturalGradient(net, loss)
    first, best = MEAN_LOSS[loss](net(x), y), MEAN_LOSS[loss](truth, y)
    for _ in range(80):
        batch = noisy(loss, 48)
        optimizer.step(*batch[:2])
    assert MEAN_LOSS[loss](net(x), y) - best < (first - best) / 4


def test_a_reshuffled_full_batch_is_still_a_full_batch():
    net, (x, y) = network(), rows(30)
    twin = copy.deepcopy(net)
    plain, shuffled = es.NaturalGradient(net, "mse"), es.NaturalGradient(twin, "mse")
    for _ in range(6):
        order = torch.randperm(30)
        assert plain.step(x, y).damping == pytest.approx(shuffled.step(x[order], y[order]).damping)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_any_module_descends_and_resumes_between_refreshes(case):
    net, x = case.build(), case.draw(5)
    y = torch.randn(5, len(es.tangent_kernel(net, x)) // 5)
    optimizer = es.NaturalGradient(net, "mse", lr=0.3, refresh=3)
    first = optimizer.step(x, y)
    twin = copy.deepcopy(optimizer)
    assert optimizer.step(x, y).loss == twin.step(x, y).loss < first.loss
    assert_close(*(torch.cat([p.flatten() for p in each.param_groups[0]["params"]]) for each in (optimizer, twin)))


@pytest.mark.parametrize("settings", [{}, {"refresh": 3, "fisher_rows": 9}, {"refresh": 3, "damping": 0.1}], ids=str)
def test_a_resumed_run_equals_an_unbroken_one(settings):
    batches, trusted = [rows(12) for _ in range(8)], rows(10)

    def start():
        net = network().float()
        optimizer = es.NaturalGradient(net, "mse", 0.5, filters.Agreement("step"), **settings)
        return net, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def train(parts, batches):
        for batch in batches:
            parts[1].step(*batch, trusted)
            parts[2].step()

    unbroken, resumed, file = start(), start(), io.BytesIO()
    train(unbroken, batches[:4])
    torch.save([part.state_dict() for part in unbroken], file)
    halfway = weights(unbroken[0])
    train(unbroken, batches[4:])
    for part, state in zip(resumed, torch.load(io.BytesIO(file.getvalue()), weights_only=True), strict=True):
        part.load_state_dict(state)
    train(resumed, batches[4:])
    assert torch.equal(weights(resumed[0]), weights(unbroken[0]))
    assert not torch.equal(weights(resumed[0]), halfway)


def test_a_scheduler_sets_the_step():
    net, train = network(), rows(6)
    expected, before = literal.gauss_newton_step(net, *train, "mse", 0)[0], weights(net)
    optimizer = es.NaturalGradient(net, "mse", damping=0)
    torch.optim.lr_scheduler.ConstantLR(optimizer, 0.25)
    optimizer.step(*train)
    assert_close(weights(net) - before, expected / 4, 1e-8)


def test_between_refreshes_the_old_jacobian_meets_the_new_residual_of_its_own_rows():
    net, (x, y) = network(), rows(6)
    inverse = torch.linalg.pinv(dense_jacobian(net, x))
    optimizer = es.NaturalGradient(net, "mse", 0.1, damping=0, refresh=lambda step: step == 2)
    buffers = x.clone(), y.clone()
    assert optimizer.step(*buffers).refreshed
    expected = weights(net) - 0.1 * inverse @ literal.residual(net, x, y)
    assert not optimizer.step(*(buffer.normal_() for buffer in buffers)).refreshed
    assert_close(weights(net), expected)
    assert optimizer.step(x, y).refreshed


def test_subsamples_follow_the_seed_alone():
    net, train = network(), rows(30)

    def spectra(seed):
        optimizer = es.NaturalGradient(net, "mse", lr=0, fisher_rows=8, seed=seed)
        return [optimizer.step(*train).eigenvalues.tolist() for _ in range(2)]

    state = torch.get_rng_state()
    first, second = spectra(0)
    assert len(first) == 8
    assert first != second
    assert spectra(0) == [first, second] != spectra(1)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_readout_a_loader_and_a_frozen_layer():
    class Wrapped(nn.Sequential):
        def forward(self, x):
            return {"logits": super().forward(x)}

    net, train = Wrapped(*network()), rows(6)
    frozen = weights(net[0].requires_grad_(False))
    optimizer = es.NaturalGradient(net, "mse", filter=filters.Agreement(), readout=lambda output: output["logits"])
    losses = [optimizer.step(*train, DataLoader(TensorDataset(*train), 4, shuffle=True)).loss for _ in range(3)]
    assert losses[2] < losses[0]
    assert torch.equal(weights(net[0]), frozen)
    assert net.training


@pytest.mark.parametrize(
    ("settings", "scale", "message"),
    [
        ({"damping": 0}, 1e60, "would not be finite"),
        ({}, 1e200, "would not be finite"),
        ({}, torch.nan, "labels hold 6 NaN"),
        ({"filter": filters.Agreement()}, 1, "trusted rows, but it got none"),
        ({"filter": filters.KeepLargest(filters.Ideal())}, 1, "trusted rows, but it got none"),
    ],
)
def test_a_refused_step_changes_nothing(settings, scale, message):
    net, (x, y) = network().float(), rows(6)
    optimizer = es.NaturalGradient(net, "mse", **settings)
    before, state = weights(net), optimizer.state_dict()
    with pytest.raises(es.InputError, match=message):
        optimizer.step(x, scale * y)
    assert torch.equal(weights(net), before)
    assert optimizer.state_dict() == state


@pytest.mark.parametrize(
    "setting",
    [{"lr": -1}, {"damping": -1}, {"damping": "big"}, {"filter": "ideal"}, {"refresh": 0}, {"fisher_rows": 0.5}],
    ids=str,
)
def test_bad_settings_are_named(setting):
    with pytest.raises(es.InputError, match=f"{next(iter(setting))} is "):
        es.NaturalGradient(network(), "mse", **setting)


def test_habits_from_other_optimizers_are_caught():
    net = network()
    with pytest.raises(es.InputError, match="not its parameters"):
        es.NaturalGradient(net.parameters(), "mse")
    optimizer = es.NaturalGradient(net, "mse")
    with pytest.raises(es.InputError, match="another optimizer's"):
        optimizer.load_state_dict(torch.optim.SGD(net.parameters()).state_dict())
    with pytest.raises(es.InputError, match="as a whole"):
        optimizer.add_param_group({"params": network().parameters()})
    with pytest.raises(es.InputError, match="fisher_rows"):
        es.NaturalGradient(net, "mse", filter=filters.Floor(1.0)).step(*rows(20_001))


class CouplesLater(torch.nn.Linear):
    coupling = 0.0

    def forward(self, x):
        return super().forward(x + self.coupling * x.mean(0))


@pytest.mark.parametrize(("clean_steps", "most_steps"), [(0, 1), (1, 1), (2, 16)])
def test_rows_that_come_to_affect_each_other_are_refused_from_then_on(clean_steps, most_steps):
    net, x, y = CouplesLater(3, 1), torch.randn(20, 3), torch.randn(20, 1)
    optimizer = es.NaturalGradient(net, "mse")

    def steps(count):
        for _ in range(count):
            optimizer.step(x, y)

    steps(clean_steps)
    net.coupling = 1.0
    for count in (most_steps, 1):
        with pytest.raises(es.InputError, match="changes with the other rows"):
            steps(count)
