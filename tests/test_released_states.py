"""The `state_dict`s that each release wrote load whole, and give the answers of then, or take the steps of today."""

from pathlib import Path

import pytest
import torch

import eigensieve as es
from fixtures import states
from oracle import assert_close

each_release = pytest.mark.parametrize(
    "folder",
    sorted(path.parent for path in Path(states.__file__).parent.glob("*/adapt.pt")),
    ids=lambda each: each.name,
)


@each_release
@pytest.mark.parametrize("loss", states.LOSSES)
def test_an_adapted_model_answers_the_same(folder, loss):
    saved = torch.load(folder / "adapt.pt")[loss]
    fit = states.adapted(torch.randn_like(saved["x"]), loss)
    fit.load_state_dict(saved["state"])
    for name, found in states.answers(fit, saved["x"]).items():
        assert_close(found, saved["answers"][name])


@pytest.mark.parametrize("path", sorted(Path(states.__file__).parent.glob("*/change-*")), ids=lambda each: each.stem)
def test_a_saved_change_answers_the_same(path):
    saved, net = torch.load(path.with_name("adapt.pt"))[path.stem.removeprefix("change-")], states.network()
    net.load_state_dict({name[4:]: each for name, each in saved["state"].items() if name.startswith("net.")})
    for name, found in states.answers(es.load(path, net=net), saved["x"]).items():
        assert_close(found, saved["answers"][name])


def loaded(saved, name, *, resume=True):
    optimizer = es.NaturalGradient(net := states.network(), **states.OPTIMIZERS[name] | {"lr": 0.01})
    net.load_state_dict(saved["net"])
    if resume:
        optimizer.load_state_dict(saved["state"])
    return optimizer, net


@each_release
@pytest.mark.parametrize("name", states.OPTIMIZERS)
def test_an_optimizer_s_state_loads_whole(folder, name):
    saved = torch.load(folder / "natural-gradient.pt")[name]
    found, expected = loaded(saved, name)[0].state_dict(), saved["state"]
    assert found["param_groups"] == [{"momentum": 0.9, "weight_decay": 0.0} | expected["param_groups"][0]]
    expected["natural_gradient"].pop("accelerated", None)  # release 1.1's switch for taking the steps of 1.0
    torch.testing.assert_close(
        found["natural_gradient"], {"step": None, "points": None} | expected["natural_gradient"], rtol=0, atol=0
    )


@each_release
@pytest.mark.parametrize("name", states.OPTIMIZERS)
def test_a_resumed_optimizer_takes_today_s_steps(folder, name):
    saved = torch.load(folder / "natural-gradient.pt")[name]
    resumed, restarted = (
        states.stepped(*loaded(saved, name, resume=resume), saved["x"], states.OPTIMIZERS[name]["loss"])
        for resume in (True, False)
    )
    if (folder.name, name) == ("version-1", "changing batches"):
        # Release 1.0 had no geodesic acceleration or momentum. These are from 1.1, run on this state with both.
        norms = resumed.new_tensor([3.338866656803288, 3.242060045675438, 2.80392430903045])
        assert_close(resumed.norm(dim=0), norms, 1e-8)
    else:
        assert_close(resumed, saved["outputs"], 1e-8)
    assert not torch.allclose(restarted, resumed, atol=1e-3)
