"""Weight decay, loss modules, closures and schedulers, as torch's own optimizers have them."""

import copy
import os
import pickle
from dataclasses import asdict

import pytest
import torch
from torch import nn

import eigensieve as es
from literal import network, rows, weights
from oracle import assert_close, dense_jacobian

CLASSES = torch.tensor([0.2, 1.0, 3.0]).double()
CRITERIA = {
    "mean square": (nn.MSELoss(), "mse"),
    "sum of squares": (nn.MSELoss(reduction="sum"), "mse"),
    "class weights": (nn.CrossEntropyLoss(CLASSES), "cross_entropy"),
    "smoothing": (nn.CrossEntropyLoss(label_smoothing=0.2), "cross_entropy"),
    "ignored class": (nn.CrossEntropyLoss(ignore_index=1), "cross_entropy"),
    "all three": (nn.CrossEntropyLoss(CLASSES, ignore_index=1, label_smoothing=0.1), "cross_entropy"),
    "soft labels": (nn.CrossEntropyLoss(CLASSES, label_smoothing=0.1), "probabilities"),
    "binary": (nn.BCEWithLogitsLoss(), "binary_cross_entropy"),
    "binary, weighted": (nn.BCEWithLogitsLoss(CLASSES.flip(0), pos_weight=CLASSES), "binary_cross_entropy"),
}


@pytest.mark.parametrize(("criterion", "labels"), CRITERIA.values(), ids=CRITERIA)
@pytest.mark.parametrize(
    ("count", "weight_decay", "damping"), [(9, 0.0, 0.1), (9, 0.3, 0.1), (50, 0.3, 0.1), (9, 0.3, 0)]
)
def test_a_step_is_the_dense_formula_for_torch_s_own_loss(criterion, labels, count, weight_decay, damping):
    net, (x, y) = network(3, 4), rows(count, 3, "mse" if labels == "probabilities" else labels)
    y = y.softmax(1) if labels == "probabilities" else y
    outputs, jacobian, before = net(x).detach(), dense_jacobian(net, x), weights(net)
    hessian = torch.autograd.functional.hessian(lambda each: criterion(each, y), outputs).view(3 * count, -1)
    curvature, gradient = jacobian.T @ hessian @ jacobian, torch.func.grad(criterion)(outputs, y).flatten() @ jacobian
    counted = 3 * int((y != getattr(criterion, "ignore_index", -1)).sum()) if y.dim() == 1 else y.numel()
    ridge = (damping * curvature.trace() / counted + weight_decay) * torch.eye(len(before)).double()

    optimizer = es.NaturalGradient(net, criterion, lr=0.5, damping=damping)
    optimizer.param_groups[0]["weight_decay"] = weight_decay
    assert optimizer.step(x, y).loss == pytest.approx(float(criterion(outputs, y)), rel=1e-12)
    assert_close(
        weights(net) - before, -torch.linalg.solve(curvature + ridge, gradient + weight_decay * before) / 2, 1e-9
    )


@pytest.mark.parametrize("filter", [None, es.filters.KeepLargest(1000)], ids=["Cholesky", "modes"])
def test_automatic_steps_end_at_the_minimum_of_the_penalised_loss(filter):
    net, (x, y) = network(width=4), rows(30)
    optimizer = es.NaturalGradient(net, "mse", filter=filter, weight_decay=0.1)
    for _ in range(150):
        optimizer.step(x, y)
    (net(x) - y).square().mean().backward()
    assert torch.cat([(each.grad + 0.1 * each).flatten() for each in net.parameters()]).norm() < 1e-3


def test_float32_takes_nearly_the_same_step():
    net, train = network().float(), rows(20)
    twin, before = copy.deepcopy(net), weights(net)
    for each, dtype in ((net, torch.float32), (twin, torch.float64)):
        es.NaturalGradient(each, "mse", damping=0.1, dtype=dtype).step(*train)
    assert_close(weights(net) - before, weights(twin) - before, 1e-3)


def test_float32_learns_from_changing_batches():
    net, (x, _) = network(3).float(), rows(600)
    optimizer = es.NaturalGradient(net, "cross_entropy", dtype=torch.float32)
    assert [optimizer.step(part, part.argmax(1)).loss for part in x.split(30)][-1] < 0.4


def test_many_rows_of_a_small_network_need_no_kernel():
    net, (x, _) = nn.Linear(3, 1).double(), rows(30_000)
    es.NaturalGradient(net, "mse", damping=1e-9).step(x, x.sum(1))
    assert_close(net.weight.detach(), torch.ones(1, 3), 1e-6)


def test_old_infos_keep_their_own_eigenvalues_and_no_matrix():
    net, (x, y), infos, expected = network(), rows(8), [], []
    optimizer = es.NaturalGradient(net, "mse")
    for _ in range(5):
        expected.append(torch.linalg.svdvals(dense_jacobian(net, x)) ** 2)
        infos.append(optimizer.step(x, y))
    assert not any(map(callable, vars(infos[2]).values()))
    for info, eigenvalues in zip(pickle.loads(pickle.dumps(infos)), expected, strict=True):
        assert_close(asdict(info)["eigenvalues"], eigenvalues)
        assert info.gains.equal(torch.ones(8).double())


def test_a_closure_is_called_once_and_is_not_enough_alone():
    optimizer, (x, y), calls = es.NaturalGradient(network(), "mse"), rows(8), []
    optimizer.step(x, y, closure=lambda: calls.append(torch.is_grad_enabled()))
    assert calls == [True]
    with pytest.raises(es.InputError, match="needs the rows"):
        optimizer.step(lambda: 0.0)


def test_one_cycle_works_with_its_defaults():
    optimizer, losses, train = es.NaturalGradient(network(), "mse"), [], rows(20)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, total_steps=12)
    for _ in range(11):
        losses.append(optimizer.step(*train).loss)
        schedule.step()
    assert losses[-1] < losses[0] / 2


@pytest.mark.skipif(
    not os.environ.get("EIGENSIEVE_LIGHTNING"), reason="install lightning and set EIGENSIEVE_LIGHTNING=1"
)
def test_lightning_s_manual_optimisation():
    import lightning

    losses = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.automatic_optimization = network(), False

        def configure_optimizers(self):
            return es.NaturalGradient(self.net, "mse")

        def training_step(self, batch, _):
            losses.append(self.optimizers().step(x=batch[0], y=batch[1]).loss)

    trainer = lightning.Trainer(max_epochs=10, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(Model(), torch.utils.data.DataLoader([rows(20)], None))
    assert trainer.global_step == 10
    assert losses[-1] < losses[0] / 10
