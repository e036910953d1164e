import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
from adapt_cases import CRITERIA, draw, each_task, trained
from eigensieve.adaptation import adapt as adaptation
from eigensieve.kernel import memory
from kernel_cases import Custom, mlp
from oracle import assert_close, dense_jacobian
from posterior_cases import averaged


def squared_error(outputs, y, loss):
    if loss == "cross_entropy":
        return (outputs.softmax(1) - torch.eye(3)[y]).square().sum(1).mean().item()
    return ((outputs - y).square().sum(1) if loss == "mse" else 2 * (outputs.sigmoid() - y).square()).mean().item()


@each_task
@pytest.mark.parametrize("has_train", [True, False])
def test_it_corrects_a_shift_and_knows_its_error(loss, outputs, has_train):
    net, train = trained(loss, outputs)
    before, (x, y) = copy.deepcopy(net.state_dict()), draw(2000, loss, outputs, shift=1)
    fit = es.adapt(net, train if has_train else None, draw(60, loss, outputs, shift=1), loss, n_landmarks=60)
    error = squared_error(fit(x), y, loss)
    assert error < 0.6 * squared_error(net(x), y, loss)
    assert 0.8 * fit.expected_loss.low < error < 1.2 * fit.expected_loss.high  # five 90% intervals need some slack
    assert all(torch.equal(tensor, before[name]) for name, tensor in net.state_dict().items())


@each_task
def test_the_model_is_the_dense_posterior_mean(loss, outputs, monkeypatch):
    net, train, trusted = mlp(outputs), draw(8, loss, outputs), draw(6, loss, outputs, shift=1)
    seen, infer = {}, adaptation.infer_robustly
    monkeypatch.setattr(
        adaptation, "infer_robustly", lambda *arguments: seen.setdefault("posterior", infer(*arguments))
    )
    fit, (on_base, by_term) = es.adapt(net, train, trusted, loss), averaged(seen["posterior"][0][0])

    x = torch.cat([trusted[0], torch.randn(5, 4)])
    on_x, on_train, slots = dense_jacobian(net, x), dense_jacobian(net, train[0]), 6 * outputs
    layers = torch.cat([on_train, on_x[:slots]]).square().mean(0).split([30, 42, 7 * outputs])
    root = torch.cat([torch.full_like(layer, 1 / (3 * layer.sum())) for layer in layers]).sqrt()
    f_x, f_train = net.double()(x.double()).detach(), net(train[0].double()).detach()
    total = type(CRITERIA[loss])(reduction="sum")
    labels = train[1] if loss == "cross_entropy" else train[1].double()
    hessian = torch.autograd.functional.hessian(lambda f: total(f, labels), f_train).view(8 * outputs, -1)
    fisher, features = (on_train * root).T @ hessian @ (on_train * root), on_x * root

    pivot = f_x[:6].mean(0) if loss == "mse" else 0
    expected = on_base * f_x + by_term.pop("scale") * (f_x - pivot) + by_term.pop("intercept").view(6, -1).sum(0)
    identity = torch.eye(len(root)).double()
    in_head = (torch.arange(len(root)) >= 72).double().diag()
    priors = [torch.linalg.inv(fisher + (1 if loss == "mse" else 0.1) * identity), identity - in_head, in_head]
    by_term.pop("noise", None)
    for prior, duals in zip(priors, by_term.values(), strict=True):
        kernel = features @ prior @ features[:slots].T
        constant = sum(kernel[output:slots:outputs, output::outputs].mean() for output in range(outputs)) / outputs
        expected += (kernel @ duals).view(-1, outputs) / (kernel[:slots].diag().mean() - 0.9 * constant)
    assert_close(fit.outputs(x), expected, 1e-7)


def test_the_state_dict_round_trips():
    (net, train), x = trained("mse", 2), torch.randn(9, 4)
    fit = es.adapt(net, train, draw(20, "mse", 2, shift=1), "mse", n_landmarks=40)
    other = es.adapt(mlp(2), draw(3, "mse", 2), draw(3, "mse", 2), "mse")
    other.load_state_dict(fit.state_dict())
    assert torch.equal(other(x), fit(x))
    assert other.expected_loss == fit.expected_loss


def test_loaders_readouts_and_flat_outputs():
    net = Custom(lambda net, x: {"score": net.inner(x).squeeze(1)}, inner=mlp(1))
    (x, y), (x_trusted, y_trusted) = draw(30, "mse", 1), draw(10, "mse", 1)
    loader = DataLoader(TensorDataset(x, y[:, 0]), batch_size=7, shuffle=True)
    found = es.adapt(net, loader, (x_trusted, y_trusted[:, 0]), "mse", readout=lambda output: output["score"])(x)
    assert (found.shape, found.dtype) == ((30,), torch.float32)
    assert_close(found, es.adapt(net.inner, (x, y), (x_trusted, y_trusted), "mse")(x)[:, 0], 0.02)


@pytest.mark.parametrize(("outputs", "typo"), [(1, 30.0), (2, 1e9)])
def test_a_mistyped_label_is_discounted_and_named(outputs, typo):
    (net, train), (x, y), test = trained("mse", outputs), draw(40, "mse", outputs, 1), draw(1000, "mse", outputs, 1)
    clean = es.adapt(net, train, (x, y), "mse", n_landmarks=60)
    y[7, 0] = train[1][3, 0] = typo
    with pytest.warns(UserWarning, match=r"positions \[7\]"):
        fit = es.adapt(net, train, (x, y), "mse", n_landmarks=60)
    assert squared_error(fit(test[0]), test[1], "mse") < 1.1 * squared_error(clean(test[0]), test[1], "mse")
    assert fit.expected_loss.value == pytest.approx(clean.expected_loss.value, rel=0.2)
    assert fit.expected_loss.high > 0.5 * typo**2 / 40


def test_too_many_trusted_outputs_are_refused():
    with pytest.raises(es.InputError, match="4,000 trusted rows times 3 outputs"):
        es.adapt(mlp(3), draw(5, "cross_entropy", 3), draw(4000, "cross_entropy", 3), "cross_entropy")


@each_task
def test_float32_and_small_chunks_give_the_same_fit(loss, outputs, monkeypatch):
    (net, _), trusted, x, told = trained(loss, outputs), draw(24, loss, outputs, shift=1), torch.randn(9, 4), []
    expected = es.adapt(net, None, trusted, loss)(x)
    monkeypatch.setattr(memory, "BUDGET", 4000)
    found = es.adapt(net, None, trusted, CRITERIA[loss], dtype=torch.float32, progress=lambda *each: told.append(each))
    assert_close(found(x), expected, 1e-2)
    assert len([done for stage, done, _ in told if stage == "Differentiating"]) > 3


def test_a_frozen_trunk_sees_each_trusted_row_once():
    seen = []
    trunk = Custom(lambda net, x: (seen.append(len(x)), net.inner(x))[1], inner=nn.Linear(4, 4)).requires_grad_(False)
    x, y = draw(200, "mse", 1)
    fit = es.adapt(nn.Sequential(trunk, mlp(1)), None, (x, y), "mse")
    assert sum(seen) < 230
    seen.clear()
    fit.export(x)
    assert sum(seen) < 5 * 200  # of over fifty passes


class Tagger(nn.Module):
    def __init__(self, classes_first=False):
        super().__init__()
        self.words, self.head, self.classes_first = nn.Embedding(9, 4), nn.Linear(4, 3), classes_first

    def forward(self, input_ids, attention_mask):
        logits = self.head(self.words(input_ids).tanh()) * attention_mask[..., None]
        return SimpleNamespace(logits=logits.mT if self.classes_first else logits)


@pytest.mark.parametrize("classes_first", [False, True])
@pytest.mark.parametrize("ignored", [-100, 7])
def test_dict_batches_with_a_label_for_each_token_equal_those_tokens_as_rows(classes_first, ignored):
    net, ids, lengths = Tagger(classes_first), torch.randint(1, 9, (8, 5)), torch.tensor([2, 3, 3, 1, 5, 4, 5, 2])
    net.head.requires_grad_(False)
    mask, labelled = (torch.arange(5) < lengths[:, None]).long(), torch.arange(5) == lengths[:, None] - 1
    whole = {"input_ids": ids * mask, "attention_mask": mask, "labels": (ids % 3).where(labelled, ignored)}
    batches = [{name: each[:4, : 3 if ignored < 0 else 5] for name, each in whole.items()}]
    batches.append({name: each[4:] for name, each in whole.items()})
    fit = es.adapt(net, None, DataLoader(batches, None), nn.CrossEntropyLoss(ignore_index=ignored))

    flat = Custom(lambda net, x: net.head(net.words(x).tanh()), words=net.words, head=net.head)
    expected = es.adapt(flat, None, (ids[labelled], ids[labelled] % 3), "cross_entropy")(ids[mask > 0])
    assert_close((fit(**whole).mT if classes_first else fit(**whole))[mask > 0], expected, 1e-5)


def test_a_row_s_tokens_are_left_out_together():
    """Each row repeats one word with one random label, which its other tokens would give away."""
    ids, labels = torch.arange(9)[:, None].expand(-1, 6), torch.randint(3, (9, 1)).expand(-1, 6)
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels}
    assert es.adapt(Tagger(), None, batch, "cross_entropy").expected_loss.value > 0.4
