"""A wrong kind of argument is named, whichever call it was passed to."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import eigensieve as es
from eigensieve.cli import main
from oracle import assert_close

NET, ROWS = nn.Linear(2, 1), (torch.arange(12.0).view(6, 2).sin(), torch.arange(6.0))
CALLS = {
    "kernel": lambda net=NET, **given: es.tangent_kernel(net, ROWS[0], **given),
    "optimizer": lambda net=NET, **given: es.NaturalGradient(net, "mse", **given),
    "solve": lambda net=NET, **given: es.solve(net, ROWS, loss="mse", **given),
    "adapt": lambda net=NET, **given: es.adapt(net, ROWS, ROWS, "mse", **given),
    "gap": lambda net=NET, **given: es.generalization_gap(net, ROWS, "mse", 0.1, **given),
}
COUNTS = [("kernel", "chunk_rows"), ("optimizer", "fisher_rows"), ("adapt", "n_landmarks"), ("gap", "chains")]
SEEDS = [(call, "seed") for call in ("optimizer", "adapt", "gap")]


@pytest.mark.parametrize("value", [-1, 2.5, "3"])
@pytest.mark.parametrize(("call", "name"), [*COUNTS, *SEEDS, ("kernel", "dtype")])
def test_a_bad_value_is_named(call, name, value):
    with pytest.raises(es.InputError, match=f"{name} is {value!r}"):
        CALLS[call](**{name: value})


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("part", ["parameters", "state_dict"])
def test_weights_in_place_of_the_module(call, part):
    with pytest.raises(es.InputError, match="Pass the module itself"):
        CALLS[call](getattr(NET, part)())


def test_a_data_set_in_place_of_a_loader():
    with pytest.raises(es.InputError, match=r"TensorDataset.*put a Dataset in a loader"):
        es.solve(NET, TensorDataset(*ROWS), loss="mse")


def test_a_filter_that_works_in_place_changes_nothing_else():
    def careless(evidence):
        evidence.residual.zero_()
        return evidence.eigenvalues.div_(evidence.eigenvalues[0].item())

    fits = [CALLS["solve"](filter=each) for each in (careless, lambda e: e.eigenvalues / e.eigenvalues[0])]
    assert_close(*(fit.eigenvalues for fit in fits), 1e-12)
    assert_close(*(fit(ROWS[0]).double() for fit in fits), 1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["fit", "a.csv"], "fit needs a value for --target"), (["predict", "model"], "predict needs FILE")],
)
def test_a_command_names_what_it_lacks(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
