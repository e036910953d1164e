"""Jobs that run on one process or on several. As a script, it runs a command line, and perhaps every job after it."""

import os
import sys
import time
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import eigensieve as es
from eigensieve.cli import main
from eigensieve.kernel.linearization import Linearization
from eigensieve.modes.landmarks import Chunk, landmark_modes
from samples import classifier, graded, regressor, shrink_defaults, table

SPLITS = {
    "uneven": lambda rows, rank: slice(rows // 4, None) if rank else slice(rows // 4),
    "first empty": lambda rows, rank: slice(None) if rank else slice(0),
    "all alike": lambda rows, rank: slice(None),
}


def problem(share, outputs=3):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 40), nn.Tanh(), nn.Linear(40, outputs)).double()
    x, y = torch.randn(170, 4).double(), torch.randint(3, (170,)) if outputs > 1 else torch.randn(170, 1).double()
    parts = [(x[:140], y[:140]), (x[140:], y[140:])]
    return net, *((inputs[share(len(inputs))], labels[share(len(inputs))]) for inputs, labels in parts), x


def sums(share):
    net, (x, y), _, everything = problem(share, outputs=1)
    linearization = Linearization(net)
    landmarks = linearization.jacobian(everything[:20])
    chunks = [Chunk(linearization.jacobian(x), y, y.square()[..., None])] if len(y) else []
    modes = landmark_modes(landmarks, dict.fromkeys(landmarks.shapes, 1.0), chunks)
    return torch.cat([modes.eigenvalues, (modes.basis @ modes.negative_gradient)[:, 0]])


def steps(share):
    net, train, trusted, _ = problem(share)
    optimizer = es.NaturalGradient(net, "cross_entropy", filter=es.filters.Agreement())
    for _ in range(2):
        optimizer.step(*train, trusted=trusted)
    return nn.utils.parameters_to_vector(net.parameters()).detach()


def adapted(share):
    results = []
    for loss, outputs in (("cross_entropy", 3), ("mse", 1)):
        net, train, trusted, everything = problem(share, outputs)
        results.append(es.adapt(net, train, trusted, loss, n_landmarks=20)(everything))
    return torch.cat(results, dim=1)


def wrapped(share):
    """DistributedDataParallel sends its buffers at each call, and the shares need unlike numbers of calls."""
    net, train, trusted, everything = problem(share, outputs=1)
    net.insert(1, nn.BatchNorm1d(40).double())
    net = nn.parallel.DistributedDataParallel(net) if distributed.is_initialized() else net
    if not distributed.is_initialized() or distributed.get_rank() == 0:
        with es.alone():
            es.tangent_kernel(net, everything[:3])
    return es.adapt(net, train, trusted, "mse", n_landmarks=20)(everything)


def padded_by_a_sampler(_):
    net, (x, y), *_ = problem(whole, outputs=1)
    rows = TensorDataset(x[:41], y[:41])
    sampler = DistributedSampler(rows) if distributed.is_initialized() else None
    return es.generalization_gap(net, DataLoader(rows, 8, sampler=sampler), "mse", 0.1, "loo").per_row.sort().values


def gap(share):
    net, train, *_ = problem(share, outputs=1)
    return es.generalization_gap(net, train, "mse", 0.1, "loo").per_row


def top(share):
    net, (x, _), *_ = problem(share, outputs=1)
    among_rows = es.top_modes(net, x, 3, tolerance=1e-11).eigenvectors
    net[0].requires_grad_(False)
    return torch.cat([among_rows, es.top_modes(net, x, 3, tolerance=1e-11).eigenvectors])


def fits(share):
    (X, y), (X_trusted, y_trusted), (X_test, _) = table(600), table(40, 1, shift=1), table(400, 2, shift=1)
    train, trusted, labels = share(600), share(40), graded(y)
    labels.iloc[-1] = "rare"
    numbers = regressor(max_steps=150).fit(
        X[train], y[train], X_trusted[trusted], y_trusted[trusted], sample_weight=(1 + np.arange(600) % 2)[train]
    )
    classes = classifier().fit(X[train], labels[train])
    return numbers.predict(X_test), numbers.report_.training_rows, list(classes.classes_)


def with_text_sites_and_time(share):
    X, y = table(400)
    texts = [f"row {'ab'[row % 2]} {row % 37} {row % 11}" for row in range(400)]
    X = X.assign(text=texts, site=np.arange(400) % 7, day=np.datetime64("2024-01-01") + np.arange(400) * 7 % 400)
    y = y + 4 * (np.arange(400) % 2) + 2 * X["site"]
    return regressor(site="site").fit(X[share(400)], y[share(400)]).predict(X), y.to_numpy()


def mistake(share):
    X, y = table(40)
    X.loc[39, "a"] = np.inf
    try:
        regressor().fit(X[share(40)], y[share(40)])
    except es.InputError as error:
        return str(error)


EXACT = {
    "sums": sums,
    "steps": steps,
    "adapted": adapted,
    "wrapped": wrapped,
    "sampler": padded_by_a_sampler,
    "gap": gap,
    "top": top,
}


def whole(rows):
    return slice(None)


def shared_results():
    rank, results = distributed.get_rank(), {}
    if rank == 0:
        with es.alone():
            results["alone"] = gap(whole)
    for split, choose in SPLITS.items():
        for name, job in (EXACT | {"fits": fits, "structure": with_text_sites_and_time, "mistake": mistake}).items():
            if (name, split) != ("sums", "all alike"):  # only the public functions look for shares that are alike
                results[name, split] = job(lambda rows, choose=choose: choose(rows, rank))
    return results


def fit_and_die(arguments):
    """The command line, with a second process that is killed while the network trains."""
    from eigensieve.source import ensemble

    if os.environ["RANK"] == "1":
        ensemble.Ensemble.forward = lambda *_: os._exit(9)
    return main(arguments)


def fit_and_leave(arguments):
    """The command line on a slow disk, and what it leaves behind in each process."""
    groups, destroy, sync = [], distributed.destroy_process_group, os.fsync

    def watched():
        groups.append(weakref.ref(distributed.group.WORLD))
        destroy()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed, "destroy_process_group", watched)
        patch.setattr(os, "fsync", lambda file: (time.sleep(0.5), sync(file)))
        status = main(arguments)
    return {"status": status, "saved": Path("model.safetensors").exists(), "ended": [not each() for each in groups]}


@contextmanager
def group(backend, name):
    """Through a file, since torchrun's store still holds the keys of the command's group."""
    place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    distributed.init_process_group(backend, Path(name).absolute().as_uri(), **place)
    yield
    distributed.destroy_process_group()


def everything(arguments):
    """One start for all the jobs that end well, as a start takes longer than any of them."""
    results = {"left": fit_and_leave(arguments)}  # first, as it shows what the command's own imports leave behind
    os.dup2(2, 1)  # the output is the command's alone
    with group("gloo", "plain-group"):
        results |= shared_results()
    with group("cuda:gloo", "gpu-host-group"):  # like the default on a GPU host, it cannot send CPU tensors
        results["gpu host"] = gap(lambda rows: SPLITS["uneven"](rows, distributed.get_rank()))
    torch.save(results, f"{os.environ['RANK']}.pt")


if __name__ == "__main__":
    shrink_defaults(pytest.MonkeyPatch(), max_steps=150)
    sys.exit({"everything": everything, "die": fit_and_die, "eigensieve": main}[sys.argv[1]](sys.argv[2:]))
