"""The `state_dict`s that each release wrote load whole, and lead to the answers that they led to then."""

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


@each_release
@pytest.mark.parametrize("name", states.OPTIMIZERS)
def test_an_optimizer_goes_on_as_it_would_have(folder, name):
    saved, arguments = torch.load(folder / "natural-gradient.pt")[name], states.OPTIMIZERS[name]

    def outputs(resume):
        optimizer = es.NaturalGradient(net := states.network(), **arguments | {"lr": 0.01})
        net.load_state_dict(saved["net"])
        if resume:
            optimizer.load_state_dict(saved["state"])
        return states.stepped(optimizer, net, saved["x"], arguments["loss"])

    assert_close(outputs(resume=True), saved["outputs"], 1e-8)
    assert not torch.allclose(outputs(resume=False), saved["outputs"], atol=1e-3)
