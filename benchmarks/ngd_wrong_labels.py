"""Test accuracy when 35% of the training labels are wrong: `NaturalGradient` with a filter, beside AdamW.

    python benchmarks/ngd_wrong_labels.py DIGITS.csv

DIGITS.csv is shift/digits/source.csv. The classes are the ten digits, or those below 5 and the rest. A wrong label is
the next class. There are 400 training rows, 80 trusted rows with right labels, and 1,000 test rows. Every method stops
where the trusted rows' loss is lowest, and gets the best of its settings on another split.
"""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

WRONG, TUNING_SEED, SEEDS = 0.35, 100, range(3)
Rows = tuple[Tensor, Tensor]


def stopped_early(net: nn.Module, step: Callable[[], object], steps: int, judge: Rows) -> int:
    """Leaves the best weights in the network, and returns how many steps they took."""
    found = []
    for _ in range(steps + 1):
        found.append((cross_entropy(net(judge[0]), judge[1]).item(), copy.deepcopy(net.state_dict())))
        step()
    best = int(np.argmin([loss for loss, _ in found]))
    net.load_state_dict(found[best][1])
    return best


def adamw_step(net: nn.Module, rows: Rows, lr: float) -> Callable[[], object]:
    optimizer = torch.optim.AdamW(net.parameters(), lr)
    return lambda: (optimizer.zero_grad(), cross_entropy(net(rows[0]), rows[1]).backward(), optimizer.step())


def adamw(net: nn.Module, train: Rows, trusted: Rows, lr: float) -> None:
    stopped_early(net, adamw_step(net, train, lr), 150, trusted)


def fine_tuned(net: nn.Module, train: Rows, trusted: Rows, lr: float) -> None:
    """The number of steps on the trusted rows is chosen on a quarter of them."""
    adamw(net, train, trusted, lr)
    held, rest = zip(*(each.tensor_split([len(each) // 4]) for each in trusted), strict=True)
    steps = stopped_early(trial := copy.deepcopy(net), adamw_step(trial, rest, lr), 100, held)
    step = adamw_step(net, trusted, lr)
    for _ in range(steps):
        step()


def natural(net: nn.Module, train: Rows, trusted: Rows, damping: float, filter: object = None) -> None:
    rows = 800 // net[-1].out_features
    optimizer = es.NaturalGradient(net, "cross_entropy", lr=0.3, damping=damping, filter=filter, fisher_rows=rows)
    stopped_early(net, lambda: optimizer.step(*train, trusted=trusted), 25, trusted)


METHODS = {
    "AdamW": (adamw, (0.001, 0.01)),
    "AdamW, then fine-tuned": (fine_tuned, (0.001, 0.01)),
    "`NaturalGradient`": (natural, (0.1, 1.0)),
    "with `Agreement()`": (partial(natural, filter=es.filters.Agreement()), (0.1, 1.0)),
}


def accuracy(method: Callable[..., None], setting: float, x: Tensor, y: Tensor, seed: int) -> float:
    torch.manual_seed(seed)
    classes, (train, trusted, test, _) = int(y.max()) + 1, torch.randperm(len(y)).tensor_split([400, 480, 1480])
    given = (y[train] + (torch.rand(len(train)) < WRONG)) % classes
    net = nn.Sequential(nn.Linear(x.shape[1], 64), nn.Tanh(), nn.Linear(64, classes))
    method(net, (x[train], given), (x[trusted], y[trusted]), setting)
    return float((net(x[test]).argmax(1) == y[test]).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("digits", type=Path)
    table = pd.read_csv(parser.parse_args().digits)
    digits, x = torch.tensor(table.pop("digit").to_numpy()), torch.tensor(table.to_numpy()).float()
    x, lines = (x - x.mean(0)) / x.std(), []
    for name, y in (("two", (digits >= 5).long()), ("ten", digits)):
        lines.append([name])
        for method, settings in METHODS.values():
            best = max(settings, key=partial(accuracy, method, x=x, y=y, seed=TUNING_SEED))
            lines[-1].append(f"{np.mean([accuracy(method, best, x, y, seed) for seed in SEEDS]):.1%}")
    print(markdown_table(["Classes", *METHODS], lines))


if __name__ == "__main__":
    main()
