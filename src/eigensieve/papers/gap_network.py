"""Okuno and Yano's table for a tanh network with one hidden layer."""

import math
from functools import partial
from statistics import fmean, stdev

import torch
from torch import Tensor, nn

import eigensieve as es
from eigensieve.papers.experiment import Record, Run, markdown_table

ROWS, STEP_SIZE, CHAIN_LENGTHS, POSTER_RUNS = 1000, 1e-5, (250, 1000), 50

# By inputs d and hidden units M: the mean and standard deviation of LFV at T = 1000, and the gap.
POSTER = {
    (5, 50): (6.43, 0.96, 4.26),
    (5, 100): (6.49, 0.52, 4.41),
    (5, 150): (7.30, 0.80, 4.60),
    (10, 50): (11.03, 1.28, 8.75),
    (10, 100): (12.91, 1.54, 9.18),
    (10, 150): (13.56, 1.14, 9.64),
    (15, 50): (16.78, 1.39, 17.64),
    (15, 100): (18.93, 1.57, 18.60),
    (15, 150): (20.13, 2.07, 19.46),
}

ALPHA, LEARNING_RATE, TRAINING_STEPS = 1e-3, 0.01, 300
ASSUMPTIONS = f"""The poster omits these settings, so they are assumptions:

- The inputs and the label noise are standard normal.
- In the true network every first-layer weight is 1/d, every bias 0 and every output weight 1/sqrt(M).
- Training is {TRAINING_STEPS} steps of gradient descent at rate {LEARNING_RATE} on the mean squared error, \
with alpha = {ALPHA}.
- The gap is in the unit of LFV: the difference of the mean squared errors, times n / 2."""


class Network(nn.Module):
    def __init__(self, first: Tensor, bias: Tensor, second: Tensor) -> None:
        super().__init__()
        self.first, self.bias, self.second = map(nn.Parameter, (first, bias, second))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.first, self.bias).tanh() @ self.second


def gap_network(run: Run) -> str:
    runs = max(2, run.seeds or (2 if run.quick else POSTER_RUNS))
    lines, records = [], {}
    for (inputs, hidden), (their_mean, their_spread, their_gap) in POSTER.items():
        name = f"d = {inputs}, M = {hidden}"
        settings = {"experiment": "gap-network", "network": name, "assumptions": ASSUMPTIONS}
        records[name] = trials = run.each_seed(name, settings, runs, partial(trial, inputs, hidden))
        short, long, gaps = ([each[key] for each in trials] for key in (*map(str, CHAIN_LENGTHS), "gap"))
        lines.append(
            [
                *map(str, (inputs, hidden)),
                f"{their_mean:.2f} ± {their_spread:.2f}",
                *(f"{fmean(values):.2f} ± {stdev(values):.2f}" for values in (long, short)),
                f"{fmean(long) / their_mean - 1:+.0%}",
                f"{their_gap:.2f}",
                f"{fmean(gaps):.2f} ({stdev(gaps) / math.sqrt(runs):.2f})",
            ]
        )
    header = ["d", "M", "poster LFV", "LFV, T = 1000", "LFV, T = 250", "off by", "poster gap", "gap (standard error)"]
    reliable = sum(each["reliable"] for trials in records.values() for each in trials)
    parts = [
        f"A tanh network on n = {ROWS} rows: mean ± standard deviation over {runs} runs. The chain's step is "
        f"{STEP_SIZE:g} and its first tenth is discarded. The poster's LFV is at T = 1000.",
        markdown_table(header, lines),
        f"The verdict calls {reliable} of the {runs * len(POSTER)} chains of T = 1000 reliable.",
        ASSUMPTIONS,
    ]
    return run.finish("\n\n".join(parts), records)


def trial(inputs: int, hidden: int, seed: int) -> Record:
    generator = torch.Generator().manual_seed(1000 * seed + inputs + hidden)
    normal = partial(torch.randn, generator=generator)
    truth = [torch.full((hidden, inputs), 1 / inputs), torch.zeros(hidden), torch.full((hidden,), hidden**-0.5)]
    x, noise = normal(ROWS, inputs), normal(ROWS)
    signal = Network(*truth)(x).detach()
    y = signal + noise
    net = _trained(Network(*(part + 0.1 * normal(part.shape) for part in truth)), x, y)

    # Fresh labels would have the training noise's mean square too. Using it in place of 1 leaves the mean unchanged
    # and takes out a term whose spread is several times the gap.
    fitted = net(x).detach()
    difference = (fitted - signal).square().mean() + noise.square().mean() - (fitted - y).square().mean()
    record: Record = {"gap": float(difference) * ROWS / 2}
    for steps in CHAIN_LENGTHS:
        gap = es.generalization_gap(
            net, (x, y), "mse", 2 * ALPHA, "lfv", 1.0, step_size=STEP_SIZE, steps=steps, chains=1, seed=generator
        )
        record |= {str(steps): gap.penalty, "reliable": gap.reliable}
    return record


def _trained(net: Network, x: Tensor, y: Tensor) -> Network:
    optimizer = torch.optim.SGD(net.parameters(), lr=LEARNING_RATE, weight_decay=2 * ALPHA)
    for _ in range(TRAINING_STEPS):
        optimizer.zero_grad()
        (net(x) - y).square().mean().backward()
        optimizer.step()
    return net
