"""How soon `NaturalGradient`, with its defaults, reaches the error that the best of four rivals has after 30 s.

    python benchmarks/equations/race.py [--seconds 30] [--seed 0] [--figure FILE.png]

It needs torch-levenberg-marquardt. Each rival is first tuned on another seed, for a fifth of the time. An error is
the lowest so far, and measuring it is not timed.
"""

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import torch
from matplotlib.figure import Figure
from problems import PROBLEMS, Problem
from solvers import OURS, SOLVERS, Step

from eigensieve.papers.experiment import markdown_table

TUNING_SEED, SECONDS_A_LOOK = 100, 0.1
Errors = list[tuple[float, float]]


def run(solver: Callable[..., Step], problem: Problem, seed: int, seconds: float) -> Errors:
    net, inside, given = problem.draw(seed)
    step, error = solver(problem, net, inside, given), problem.error_of(net)
    path, spent = [(0.0, error())], 0.0
    while spent < seconds:
        began = time.perf_counter()
        step(spent / seconds)
        spent += time.perf_counter() - began
        if spent > path[-1][0] + SECONDS_A_LOOK:
            path.append((spent, min(path[-1][1], error())))
    return path


def tuned(variants: list[Callable[..., Step]], problem: Problem, seconds: float) -> Callable[..., Step]:
    run(variants[0], problem, TUNING_SEED, 0.01)  # the first call loads code
    return min(variants, key=lambda each: len(variants) > 1 and run(each, problem, TUNING_SEED, seconds)[-1][1])


def draw(paths: dict[str, dict[str, Errors]], file: Path) -> None:
    figure = Figure((10, 5.5), layout="constrained")
    *plots, spare = figure.subplots(2, 3).flat
    for axes, (problem, own) in zip(plots, paths.items(), strict=False):
        for name, path in own.items():
            axes.semilogy(*zip(*path, strict=True), label=name, linewidth=2.5 if name == OURS else 1.2)
        axes.set(title=problem, xlabel="seconds", ylabel="relative error")
    spare.axis("off")
    spare.legend(*plots[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.savefig(file, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=30.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--figure", type=Path)
    given = parser.parse_args()
    paths, lines, leads = {}, [], []
    for name in given.only:
        chosen = {solver: tuned(variants, PROBLEMS[name], given.seconds / 5) for solver, variants in SOLVERS.items()}
        paths[name] = {solver: run(each, PROBLEMS[name], given.seed, given.seconds) for solver, each in chosen.items()}
        best = min(path[-1][1] for solver, path in paths[name].items() if solver != OURS)
        reached = next((seconds for seconds, error in paths[name][OURS] if error <= best), math.inf)
        leads.append(given.seconds / reached)
        lines.append([name, *(f"{path[-1][1]:.1e}" for path in paths[name].values()), f"{reached:.1f}"])
        print(lines[-1], {solver: (each.func.__name__, each.keywords) for solver, each in chosen.items()}, flush=True)
    print(markdown_table(["Problem", *SOLVERS, "Seconds to the best rival's error"], lines))
    print(f"{torch.get_num_threads()} threads: {geometric_mean(leads) if all(leads) else 0:.1f} times as soon")
    if given.figure:
        draw(paths, given.figure)


if __name__ == "__main__":
    main()
