"""Jobs that take a device, and should give the same answer on any. As a script, it runs them on a simulated one."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from torch import nn

import eigensieve as es
from eigensieve import filters
from kernel_cases import CASES
from samples import TINY, classifier, graded, regressor, table

LOSSES = ("mse", "cross_entropy", "binary_cross_entropy")
EVERY_FILTER = (
    filters.Agreement()
    * filters.Ideal()
    * filters.KeepLargest(filters.Agreement())
    * filters.KeepSmallest(100)
    * filters.Floor(1e-3)
    * filters.SelfDistillation(2, 0.1)
    * filters.SelfChallenge(0.1)
)


def problem(device, loss):
    """The module is on the device, and the rows are on the CPU."""
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 3)).double(), torch.randn(60, 4).double()
    y = {"mse": x[:, :3].sin(), "cross_entropy": x[:, :3].argmax(1)}.get(loss, (x[:, :3] > 0).double())
    return net.to(device), (x[:45], y[:45]), (x[45:], y[45:]), x


def kernel(case, device):
    torch.manual_seed(0)
    net, x = CASES[case].build().double(), CASES[case].draw(5)
    return es.tangent_kernel(net.to(device), x)


def steps(loss, device):
    net, train, trusted, x = problem(device, loss)
    for options in ({}, {"filter": EVERY_FILTER, "fisher_rows": 20}, {"refresh": 2, "damping": 0.1, "lr": 0.3}):
        first, resumed = (es.NaturalGradient(net, loss, **options) for _ in range(2))
        first.step(*train, trusted=trusted)
        resumed.load_state_dict(first.state_dict())
        resumed.step(*trusted, trusted=train)
    return net(x.to(device)).detach()


def solved(loss, device):
    net, train, trusted, x = problem(device, loss)
    fit = es.solve(net, train, trusted, loss=loss, filter=filters.Ideal(), time=2.0)
    return fit(x) * (fit.risk(trusted).total if loss == "mse" else 1)


def adapted(loss, device):
    net, train, trusted, x = problem(device, loss)
    fit = es.adapt(net, train, trusted, loss, n_landmarks=10)
    return fit.expected_loss.value * torch.cat([fit(x), fit.export(x).net(x.to(device)).detach()])


def gap(method, loss, device, **options):
    net, train, *_ = problem(device, loss)
    return es.generalization_gap(net, train, loss, 0.1, method, **options).per_row


def cross_validated(device):
    return gap("cv", "mse", device, retrain=lambda x, y: problem(device, "mse")[0])


def fitted(make, labels, device, trusted=20, grouped=False, **arguments):
    """Predictions on the device, and those of the saved file on the CPU."""
    (X, y), (X_trusted, y_trusted) = table(150), table(trusted, 1, shift=1)
    more = {"X_trusted": X_trusted, "y_trusted": labels(y_trusted)} if trusted else {}
    more |= {"trusted_groups": np.arange(trusted) // 2, "sample_weight": 1 + np.arange(150) % 2} if grouped else {}
    model = make(device=device, **TINY | arguments).fit(X, labels(y), **more)
    with TemporaryDirectory() as folder:
        es.save(model, Path(folder) / "model.safetensors")
        models = (model, es.load(Path(folder) / "model.safetensors"))
    return torch.tensor(np.stack([getattr(each, "predict_proba", each.predict)(X[:50]) for each in models]))


def looped(make, labels, device):
    (X, y), (X_pool, y_pool) = table(150), table(60, 1, shift=1)
    model = make(device=device, **TINY).fit(X, labels(y))
    assert len(set(model.suggest(X_pool, 20))) == 20
    model.update(X_pool[:20], labels(y_pool)[:20])
    return torch.tensor(getattr(model, "predict_proba", model.predict)(X_pool))


def top(device):
    net, (x, _), *_ = problem(device, "mse")
    return es.top_modes(net, x, 3).eigenvalues


def residual_steps(device):
    net, (x, _), *_ = problem(device, "mse")

    def slopes(x):
        return torch.autograd.grad(net(x.requires_grad_()).sum(), x, create_graph=True)[0] - 1

    es.NaturalGradient(net, "mse", weight_decay=0.01).step(residuals=[(slopes, x), (lambda x: net(x).mean(0), x)])
    return net[0].weight.detach()


def copies_in_loops(copies, device):
    """How many tensors go to the CPU in a short and in a long run, of a Langevin chain and of training."""
    chain, fit = partial(gap, "lfv", "mse", device, chains=1), partial(fitted, regressor, np.sin, device, trusted=0)
    for run, length in ((chain, "steps"), (fit, "max_steps")):
        for steps in (20, 60):
            copies.clear()
            run(**{length: steps})
            yield len(copies)


JOBS = {f"kernel: {case}": partial(kernel, case) for case in CASES}
JOBS |= {f"{job.__name__}: {loss}": partial(job, loss) for job in (steps, solved, adapted) for loss in LOSSES}
JOBS |= {f"{method}: {loss}": partial(gap, method, loss) for method in ("loo", "fv", "tic") for loss in LOSSES}
JOBS |= {"top modes": top, "residuals": residual_steps}
# A real GPU draws other random numbers than the CPU does.
RANDOM_JOBS = {
    "cross-validation": cross_validated,
    "chains": partial(gap, "lfv", "cross_entropy", steps=40, chains=2, batch_rows=25),
    "quick chains": partial(gap, "lfv", "mse", steps=20, chains=1),
    "twins": partial(gap, "twin", "cross_entropy", folds=2),
    "probes": partial(gap, "loo", "mse", max_bytes=1),
    "regressor": partial(fitted, regressor, np.sin, grouped=True),
    "regressor with a filter": partial(fitted, regressor, np.sin, filter=filters.Agreement()),
    "updated regressor": partial(looped, regressor, np.sin),
    "updated classifier": partial(looped, classifier, graded),
    "three classes": partial(fitted, classifier, graded, grouped=True),
    "two classes, none trusted": partial(fitted, classifier, np.signbit, trusted=0),
}
# The simulated device has no sparse tensors, nor the fused cells that torch runs everywhere but on the CPU.
UNSIMULATED = ("kernel: embedding, sparse", "kernel: lstm", "kernel: gru")
SIMULATED = {name: job for name, job in (JOBS | RANDOM_JOBS).items() if name not in UNSIMULATED}

if __name__ == "__main__":
    from simulated_device import DEVICE, copies_to_the_cpu

    with pytest.raises(RuntimeError, match="on the CPU, beside"):
        torch.ones(2, device=DEVICE) + torch.ones(2)
    results = {name: (job(DEVICE).cpu(), job("cpu")) for name, job in SIMULATED.items()}
    torch.save(results | {"copies": list(copies_in_loops(copies_to_the_cpu, DEVICE))}, sys.argv[1])
