"""Drawn points beside fixed ones: the error after 120 default steps, and the seconds to a rival's error.

python benchmarks/equations/drawn.py [--seeds 0 1 2] [--only Burgers]
"""

import argparse
import math
import time
from statistics import median

from problems import PROBLEMS, Problem
from solvers import natural_gradient

from eigensieve.papers.experiment import markdown_table

STEPS, MOST_STEPS = 120, 200
# About what the best rival in race.py reaches. For Burgers, none comes near.
WANTED = dict(zip(PROBLEMS, (2e-4, 3.4e-5, 1e-4, 2e-4, 2e-5), strict=True))


def run(problem: Problem, seed: int, wanted: float, *, draws: bool) -> tuple[float, float]:
    net, inside, given = problem.draw(seed)
    step, error = natural_gradient(problem, net, inside, given, draws), problem.error_of(net)
    spent, reached, last = 0.0, math.inf, math.inf
    for done in range(1, MOST_STEPS + 1):
        began = time.perf_counter()
        step(0.0)
        spent += time.perf_counter() - began
        if reached == math.inf and error() <= wanted:
            reached = spent
        last = error() if done == STEPS else last
        if done >= STEPS and reached < math.inf:
            break
    return last, reached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="*", choices=PROBLEMS, default=list(PROBLEMS))
    given, lines = parser.parse_args(), []
    for name in given.only:
        pairs = [
            [run(PROBLEMS[name], seed, WANTED[name], draws=each) for each in (True, False)] for seed in given.seeds
        ]
        for points, runs in zip(("drawn", "fixed"), zip(*pairs, strict=True), strict=True):
            errors, seconds = zip(*runs, strict=True)
            shown = ", ".join(f"{each:.1e}" for each in errors)
            lines.append([name, points, shown, f"{WANTED[name]:.1e}", f"{median(seconds):.1f}"])
    print(markdown_table(["Problem", "Points", "Error, by seed", "Wanted error", "Median seconds to it"], lines))


if __name__ == "__main__":
    main()
