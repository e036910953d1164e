"""The networks that verdict.py judges: real tables, five ways to train, and a cache of every fit."""

import hashlib
import itertools
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
import torch
from sklearn import datasets
from torch import Tensor, nn
from torch.nn import functional

TABLES = {
    "tuning": ["sklearn-diabetes", "abalone", "bike", "sklearn-breast_cancer", "bank", "sklearn-digits"],
    "report": ["airfoil", "turbine", "wine", "adult", "heart", "htru2", "digits"],
}
ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}
HIDDEN = [(64,), (32, 32)]
TRAINING_ROWS, MOST_HELD_OUT = 300, 5000
DIGITS = [3, 5, 8]


@dataclass(frozen=True)
class Regime:
    optimizer: type[torch.optim.Adam | torch.optim.AdamW]
    weight_decay: float
    lr: float
    steps: int
    batch_rows: int | None = None
    annealed: bool = True


REGIMES = {
    "strong decay": Regime(torch.optim.Adam, 2e-2, 1e-2, 1500),
    "medium decay": Regime(torch.optim.Adam, 3e-3, 1e-2, 1500),
    "interpolating": Regime(torch.optim.Adam, 1e-5, 1e-2, 1500),
    "stopped early": Regime(torch.optim.Adam, 1e-4, 1e-3, 300, batch_rows=32, annealed=False),
    "AdamW": Regime(torch.optim.AdamW, 1e-2, 3e-3, 1000, batch_rows=32),
}
LONG = {"long": Regime(torch.optim.Adam, 3e-4, 3e-3, 8000, batch_rows=256)}


@cache
def read(table: str, data: Path) -> tuple[Tensor, Tensor, str]:
    """The inputs, with NaN for missing cells, the labels and the loss."""
    if table.startswith("sklearn-"):
        frame, label = getattr(datasets, table.replace("sklearn-", "load_"))(as_frame=True).frame, "target"
    elif table == "htru2":
        frame, label = pd.read_csv(data / "htru2/HTRU_2.csv"), "class"
    else:
        folder = next(data.glob(f"*/{table}/task.json")).parent
        frame, label = pd.read_csv(folder / "source.csv"), json.loads((folder / "task.json").read_text())["label"]
    if table.endswith("digits"):
        frame, loss = frame[frame[label].isin(DIGITS)], "cross_entropy"
        y = torch.tensor(frame[label].map(DIGITS.index).to_numpy())
    else:
        y = torch.tensor(frame[label].to_numpy(dtype="float32"))[:, None]
        loss = "binary_cross_entropy" if frame[label].nunique() == 2 else "mse"
    return torch.tensor(pd.get_dummies(frame.drop(columns=label)).to_numpy(dtype="float32")), y, loss


def row_losses(loss: str, outputs: Tensor, y: Tensor) -> Tensor:
    name = {"mse": "mse_loss", "binary_cross_entropy": "binary_cross_entropy_with_logits"}.get(loss, loss)
    return getattr(functional, name)(outputs, y, reduction="none").flatten()


class Case:
    """One network to train: a draw of rows from a table, an architecture and a regime."""

    def __init__(
        self, table: str, activation: str, regime: str, draw: int, data: Path, cache: Path, rows: int = TRAINING_ROWS
    ) -> None:
        self.table, self.activation, self.regime, self.draw, self._cache = table, activation, regime, draw, cache
        self.name = f"{table}, {activation}, {regime}, {draw}"
        self.seed = int.from_bytes(hashlib.sha256(self.name.encode()).digest()[:4])
        x, y, self.loss = read(table, data)
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(self.seed))
        training, held_out = order[:rows], order[rows:][:MOST_HELD_OUT]
        x = (x - x[training].nanmean(0)).nan_to_num()
        spread = x[training].std(0)
        x = (x / spread.where(spread > 0, 1)).clamp(-4, 4)
        if self.loss == "mse":
            y = (y - y[training].mean()) / y[training].std()
        self.training, self.held_out = (x[training], y[training]), (x[held_out], y[held_out])
        self.outputs = len(DIGITS) if self.loss == "cross_entropy" else 1
        self.settings, self.hidden = (REGIMES | LONG)[regime], HIDDEN[draw % len(HIDDEN)]

    @property
    def weight_decay(self) -> float:
        return self.settings.weight_decay

    def network(self, inputs: int) -> nn.Module:
        widths = [inputs, *self.hidden]
        hidden = [(nn.Linear(*pair), ACTIVATIONS[self.activation]()) for pair in itertools.pairwise(widths)]
        return nn.Sequential(*itertools.chain(*hidden), nn.Linear(widths[-1], self.outputs))

    def fit(self, x: Tensor, y: Tensor) -> tuple[nn.Module, float]:
        """The network trained on these rows, and the CPU seconds that took when it was first done."""
        torch.manual_seed(self.seed)
        net = self.network(x.shape[1])
        key = hashlib.sha256(f"{self.name} {self.settings} {net}".encode() + x.numpy().tobytes())
        path = self._cache / f"{key.hexdigest()[:16]}.pt"
        if not path.exists():
            seconds = train(net, x, y, self.loss, self.settings)
            torch.save((net.state_dict(), seconds), path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
        weights, seconds = torch.load(path)
        net.load_state_dict(weights)
        return net, seconds


class ConvolutionalCase(Case):
    def network(self, inputs: int) -> nn.Module:
        stages = [(nn.Conv2d(*pair, 4, 2, 1), ACTIVATIONS[self.activation]()) for pair in ((1, 6), (6, 12))]
        layers = [nn.Unflatten(1, (1, 16, 16)), *stages[0], *stages[1], nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(12 * 4 * 4, self.outputs))


def train(net: nn.Module, x: Tensor, y: Tensor, loss: str, regime: Regime) -> float:
    optimizer = regime.optimizer(net.parameters(), lr=regime.lr, weight_decay=regime.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, regime.steps)
    epochs = (torch.randperm(len(x)).split(regime.batch_rows) for _ in itertools.count())
    batches = itertools.chain.from_iterable(epochs) if regime.batch_rows else itertools.repeat(slice(None))
    start = time.process_time()
    for rows in itertools.islice(batches, regime.steps):
        optimizer.zero_grad()
        row_losses(loss, net(x[rows]), y[rows]).mean().backward()
        optimizer.step()
        if regime.annealed:
            schedule.step()
    return time.process_time() - start


def cases(part: str, draws: int, data: Path, cache: Path) -> Iterator[Case]:
    cache.mkdir(parents=True, exist_ok=True)
    for draw, table, activation, regime in itertools.product(range(draws), TABLES[part], ACTIVATIONS, REGIMES):
        yield Case(table, activation, regime, draw, data, cache)
