import pytest
import torch

from eigensieve.labelled import Labelled
from eigensieve.objective.objective import SquaredError
from eigensieve.progress import silent
from eigensieve.tabular.comparison import compare
from eigensieve.tabular.fitting import fit_network
from eigensieve.tabular.network import Architecture
from eigensieve.tabular.scales import Scales
from eigensieve.tabular.training import Recipe


def draw(rows, factor=1.0, **extras):
    x = torch.randn(rows, 3)
    return Labelled(x, factor * x.sum(1, keepdim=True).double().sin() + 0.1 * torch.randn(rows, 1), **extras)


def fit(train, trusted=None):
    return fit_network(
        train, trusted, SquaredError(), Scales(), Recipe(Architecture(3, 3, 1, 16, numbers=True), 100, 80, 0), silent
    )[1]


def error(outputs, rows):
    return (outputs - rows.y).square().mean().item()


def test_rows_count_by_their_weight():
    good, wrong, test = draw(200), draw(200, factor=-1), draw(300)
    x, targets = torch.cat([good.x, wrong.x]), torch.cat([good.y, wrong.y])
    weights = torch.tensor([1, 1e-4]).double().repeat_interleave(200)
    weighted, unweighted, alone = (
        error(fit(rows).model.outputs(test.x, 1), test)
        for rows in (Labelled(x, targets, weights), Labelled(x, targets), good)
    )
    assert weighted < 2 * alone
    assert unweighted > 4 * alone


def test_groups_stop_near_copies_from_flattering():
    train, patients = draw(200), draw(12)
    groups = torch.arange(12).repeat(4)
    trusted = Labelled(patients.x[groups] + 0.01 * torch.randn(48, 3), (patients.y + torch.randn(12, 1))[groups])
    assert error(fit(train, trusted).updated.predicted, trusted) < 0.1
    assert error(fit(train, Labelled(trusted.x, trusted.y, groups=groups)).updated.predicted, trusted) > 0.4


def test_a_doubled_label_doubles_the_strong_modes_and_beats_the_alternatives():
    trusted = draw(100, factor=2)
    fitted = fit(draw(300), trusted)
    comparison = compare(fitted)
    assert comparison.gains[:30].median().item() == pytest.approx(2, abs=0.3)
    assert comparison.scale == pytest.approx(2, abs=0.2)
    errors = {name: error(outputs, trusted) for name, outputs in comparison.alternatives.items()}
    assert error(fitted.updated.predicted, trusted) < min(errors.values())
    assert errors["pooled"] < errors["training"]
