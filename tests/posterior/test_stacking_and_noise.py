import pytest
import torch

from eigensieve.objective.objective import CrossEntropy, SquaredError
from eigensieve.posterior import posterior
from eigensieve.posterior.noise import relative_noise
from eigensieve.posterior.posterior import Shift, infer
from eigensieve.posterior.prior import nuisance_kernels, shifted_or_not
from eigensieve.posterior.stacking import infer_stacked

ROWS = 80


def problem(base, x, rows=ROWS, groups=None):
    """A shift on the first rows, and a function from a posterior to the outputs on the others."""
    kernel, trends = x @ x[:rows].T / x.shape[1], (base - base[:rows].mean(0))[None]
    kernels = torch.cat([kernel[None, :rows], nuisance_kernels(kernel[:rows], rows, groups)])

    def on_the_others(fit):
        return (fit.base_scale * base + fit.scales[0] * trends[0] + kernel @ fit.duals[0] + fit.duals[1].sum(0))[rows:]

    return Shift(base[:rows], trends[:, :rows], kernels, groups), on_the_others


def brier_scores(method, base, x, labels):
    targets, (shift, on_the_others) = torch.eye(base.shape[1]).double()[labels], problem(base, x)
    beliefs = shifted_or_not(shift, targets[:ROWS], CrossEntropy(), 0.1)
    fit = method(shift, beliefs, targets[:ROWS], CrossEntropy(), torch.Generator().manual_seed(0))
    scored = ((on_the_others(fit), targets[ROWS:]), (fit.left_out, targets[:ROWS]))
    return [float(CrossEntropy().squared_errors(*each).mean()) for each in scored]


def test_stacking_helps_where_many_classes_moved_and_its_leave_one_out_holds():
    labels = torch.randint(8, (2000,))
    x = (torch.randn(8, 20)[labels] * 0.7 + torch.randn(2000, 20)).double()
    base = x @ torch.randn(20, 8).double()
    (alone, _), (stacked, left_out) = (brier_scores(method, base, x, labels) for method in (infer, infer_stacked))
    assert stacked < 0.9 * alone
    assert left_out == pytest.approx(stacked, rel=0.4)


def test_stacking_does_no_harm_where_nothing_moved():
    x = torch.randn(2000, 20).double()
    base = x @ torch.randn(20, 8).double() / 2
    labels = torch.multinomial(base.softmax(1), 1)[:, 0]
    ideal = CrossEntropy().squared_errors(base, torch.eye(8)[labels])[ROWS:].mean()
    assert brier_scores(infer_stacked, base, x, labels)[0] < 1.03 * ideal


@pytest.mark.parametrize("groups", [None, torch.arange(300) // 3], ids=["rows", "groups"])
def test_every_row_counts_when_the_settings_come_from_a_sample(groups, monkeypatch):
    monkeypatch.setattr(posterior, "_MOST_SCORING_ROWS", 60)
    monkeypatch.setattr(posterior, "_DRAWS_TIMES_CUBED_ROWS", 0)
    x = torch.randn(1000, 100).double()
    truth = x @ torch.randn(100, 1).double() / 10
    targets, (shift, on_the_others) = truth[:300] + 0.3 * torch.randn(300, 1), problem(0 * truth, x, 300, groups)
    fit = infer(shift, shifted_or_not(shift, targets, SquaredError(), 0.1), targets, SquaredError(), torch.Generator())
    assert (on_the_others(fit) - truth[300:]).square().mean() < 0.1  # 60 rows would leave about 0.45


@pytest.mark.parametrize("slope", [-1.0, 0.0, 0.8])
def test_half_of_the_noise_s_slope_carries_over(slope):
    predicted = torch.randn(20_000).double()
    labels = predicted + (slope * predicted / 2).exp() * torch.randn(20_000)
    noise = relative_noise(predicted, labels, torch.tensor([0.0, 1.0, 99.0, 999.0]).double())
    assert (noise[1] / noise[0]).log().item() == pytest.approx(slope / 2, abs=0.05)
    assert noise[2] == noise[3]
    assert noise.mean().item() == pytest.approx(1)
