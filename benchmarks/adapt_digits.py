"""Adapt a small CNN from MNIST to USPS digits, beside three kinds of fine-tuning.

python benchmarks/adapt_digits.py FOLDER    # holding source.csv and target.csv: 256 pixels and a "digit" column

Each baseline gets its learning rate, its steps and a temperature by cross-validation on the trusted rows.
"""

import argparse
import copy
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import eigensieve as es

Rows = tuple[Tensor, Tensor]
CHECKED_STEPS = (0, 2, 5, 10, 20, 40, 70, 120, 200)
TEMPERATURES = torch.logspace(-0.5, 1, 31)
FOLDS = 4
LEARNING_RATES = {"fine-tuning": (3e-4, 2e-3), "replay": (1e-3, 4e-3), "last layer": (3e-3, 3e-2)}


def shuffled(path: Path) -> Rows:
    table = pd.read_csv(path)
    y = torch.tensor(table.pop("digit").to_numpy())
    order = torch.randperm(len(y))
    return torch.tensor(table.to_numpy(), dtype=torch.float32).view(-1, 1, 16, 16)[order], y[order]


def trained_network(train: Rows) -> nn.Sequential:
    stages = [
        part for pair in ((1, 8), (8, 16)) for part in (nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
    ]
    net = nn.Sequential(*stages, nn.Flatten(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.AdamW(net.parameters(), 3e-3)
    for _ in range(20):
        for rows in torch.randperm(len(train[1])).split(64):
            optimizer.zero_grad()
            cross_entropy(net(train[0][rows]), train[1][rows]).backward()
            optimizer.step()
    return net


def tuning(net: nn.Sequential, method: str, rate: float, train: Rows, trusted: Rows) -> Iterator[nn.Module]:
    """The network after each of the checked numbers of steps."""
    net = copy.deepcopy(net)
    x, part = (net[:-1](trusted[0]).detach(), net[-1]) if method == "last layer" else (trusted[0], net)
    optimizer = torch.optim.Adam(part.parameters(), rate)
    for step in range(CHECKED_STEPS[-1] + 1):
        if step in CHECKED_STEPS:
            yield net
        loss = cross_entropy(part(x), trusted[1])
        if method == "replay":
            rows = torch.randint(len(train[1]), (64,))
            loss = loss + cross_entropy(net(train[0][rows]), train[1][rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def cross_validated(net: nn.Sequential, method: str, train: Rows, trusted: Rows, x_test: Tensor) -> Tensor:
    (x, y), fold, scores = trusted, torch.arange(len(trusted[1])) % FOLDS, {}
    for rate in LEARNING_RATES[method]:
        logits = torch.zeros(len(CHECKED_STEPS), len(y), 10)
        for held in (fold == k for k in range(FOLDS)):
            for index, tuned in enumerate(tuning(net, method, rate, train, (x[~held], y[~held]))):
                logits[index, held] = tuned(x[held]).detach()
        scores |= {
            (rate, i, t): float(cross_entropy(each / t, y)) for i, each in enumerate(logits) for t in TEMPERATURES
        }
    rate, index, temperature = min(scores, key=scores.get)
    tuned = next(each for i, each in enumerate(tuning(net, method, rate, train, trusted)) if i == index)
    return tuned(x_test).detach() / temperature


def run_seed(folder: Path, seed: int, baselines: bool) -> Iterator[dict[str, float]]:
    torch.manual_seed(seed)
    train, (x, y) = shuffled(folder / "source.csv"), shuffled(folder / "target.csv")
    net = trained_network(train)
    for rows in (32, 128):
        trusted, start = (x[:rows], y[:rows]), time.process_time()
        fit = es.adapt(net, train, trusted, loss="cross_entropy")
        seconds, exported = time.process_time() - start, fit.export(trusted[0])
        logits = {"unchanged": net(x[rows:]), "adapt": fit(x[rows:]), "exported": exported.net(x[rows:])}
        for method in LEARNING_RATES if baselines else ():
            logits[method] = cross_validated(net, method, train, trusted, x[rows:])
        losses = {name: float(cross_entropy(each.detach(), y[rows:])) for name, each in logits.items()}
        brier = float((logits["adapt"].softmax(1) - torch.eye(10)[y[rows:]]).square().sum(1).mean())
        yield {"trusted": rows, **losses, "expected/actual": fit.expected_loss.value / brier, "CPU seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-baselines", action="store_true")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    runs = pd.DataFrame(row for seed in seeds for row in run_seed(arguments.folder, seed, not arguments.no_baselines))
    print("Test log loss:", runs.groupby("trusted").agg(["mean", "sem"]).T.unstack().round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
