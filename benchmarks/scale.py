"""Time, memory and accuracy on a simulated table of 20 columns as its rows grow.

    python benchmarks/scale.py FOLDER [predict | trusted | processes | rows ...]

Each fit is a command of its own on Parquet files written to FOLDER, so its time includes starting and reading.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

COLUMNS, TRUSTED_ROWS, TEST_ROWS, PARTS = 20, 200, 200_000, 4
SIZES, STREAMED_ROWS = (10_000, 100_000, 1_000_000), 3_000_000
# Linux starts a process's peak memory at its parent's, so a small process stands between this one and the command.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def simulate(rows: int, seed: int, shifted: bool = False) -> pd.DataFrame:
    """Smooth terms, products and a step, under noise of variance 0.25. The shift moves, scales and tilts them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, COLUMNS)) + 0.3 * shifted
    y = np.sin(2 * x[:, :4]).sum(1) + (x[:, 4:8] * x[:, 8:12]).sum(1) / 2 + np.abs(x[:, 12:15].sum(1)) + (x[:, 15] > 1)
    y = 1.2 * y + 0.5 * x[:, 16] + 1 if shifted else y
    return pd.DataFrame(x, columns=[f"x{index}" for index in range(COLUMNS)]).assign(y=y + rng.normal(0, 0.5, rows))


def run(*command: object, threads: int | None = None) -> tuple[float, float]:
    """The seconds and peak gigabytes of a Python command."""
    settings = os.environ | ({} if threads is None else {"OMP_NUM_THREADS": str(threads)})
    start = time.perf_counter()
    metered = [sys.executable, "-c", METER, sys.executable, *map(str, command)]
    kilobytes = int(subprocess.check_output(metered, env=settings))
    return time.perf_counter() - start, kilobytes * 1024 / 1e9


def fit_command(folder: Path, rows: int) -> list[object]:
    for part in range(PARTS):
        simulate(rows // PARTS, 10 + part).to_parquet(folder / f"{rows}-{part}.parquet")
    simulate(TRUSTED_ROWS, 1, shifted=True).to_parquet(folder / "trusted.parquet")
    files = [folder / f"{rows}-*.parquet", "--trusted", folder / "trusted.parquet"]
    return ["-m", "eigensieve", "fit", *files, "--target", "y", "--out", folder / f"{rows}.safetensors"]


def score(model: es.SieveRegressor) -> tuple[float, float]:
    """The test loss, and the rows predicted in a second."""
    test = simulate(TEST_ROWS, 2, shifted=True)
    y, start = test.pop("y"), time.perf_counter()
    return float(((model.predict(test) - y) ** 2).mean()), TEST_ROWS / (time.perf_counter() - start)


def boosted_trees(rows: int) -> list[str]:
    """Trees on the training rows, alone and then with a linear correction fitted to the trusted rows."""
    train = pd.concat([simulate(rows // PARTS, 10 + part) for part in range(PARTS)])
    trusted, test = simulate(TRUSTED_ROWS, 1, shifted=True), simulate(TEST_ROWS, 2, shifted=True)
    y, y_trusted, y_test = (table.pop("y") for table in (train, trusted, test))
    start = time.perf_counter()
    trees = HistGradientBoostingRegressor(max_iter=500, max_leaf_nodes=63, early_stopping=True, random_state=0)
    trees.fit(train, y)
    seconds = time.perf_counter() - start
    known, new = (np.c_[trees.predict(table), table, np.ones(len(table))] for table in (trusted, test))
    predictions = (new[:, 0], new @ np.linalg.lstsq(known, y_trusted)[0])
    return [f"{seconds:.0f}", *(f"{((each - y_test) ** 2).mean():.3f}" for each in predictions)]


def rows(folder: Path) -> None:
    lines, costs = [], [run(*fit_command(folder, size)) for size in SIZES]
    for size, (seconds, gigabytes) in zip(SIZES, costs, strict=True):
        loss, rate = score(es.load(folder / f"{size}.safetensors"))
        lines.append([f"{size:,}", f"{seconds:.0f}", f"{gigabytes:.2f}", f"{loss:.3f}", f"{rate:,.0f}"])
        lines[-1] += boosted_trees(size)
    header = ["rows", "seconds", "GB", "test MSE", "predictions a second", "trees: seconds", "MSE", "MSE, corrected"]
    print(markdown_table(header, lines))


def predict(folder: Path) -> None:
    model, path = folder / f"{SIZES[0]}.safetensors", folder / "large.csv"
    if not model.exists():
        run(*fit_command(folder, SIZES[0]))
    block = simulate(10_000, 3, shifted=True)
    body = block.to_csv(index=False, header=False)
    with path.open("w") as file:
        file.writelines([block[:0].to_csv(index=False), *[body] * (STREAMED_ROWS // len(block))])
    seconds, gigabytes = run("-m", "eigensieve", "predict", model, path, "--out", folder / "predictions.csv")
    size = path.stat().st_size / 1e9
    print(
        f"predict on {STREAMED_ROWS:,} rows, {size:.2f} GB of CSV: {seconds:.0f} s, with a peak of {gigabytes:.2f} GB"
    )


def processes(folder: Path) -> None:
    """The further seeds show how much the loss moves by chance."""
    command, lines = fit_command(folder, SIZES[-1]), []
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    for count, seed in ((1, 0), (2, 0), (2, 1), (2, 2)):
        seconds, _ = run(*launcher * (count > 1), *command, "--seed", seed, threads=1)
        lines.append([str(count), str(seed), f"{seconds:.0f}", f"{score(es.load(command[-1]))[0]:.4f}"])
    print(markdown_table(["processes of one thread", "seed", f"seconds for {SIZES[-1]:,} rows", "test MSE"], lines))


def trusted(folder: Path) -> None:
    """5,000 trusted rows and 100 classes, each a cloud whose centre moves."""
    rng = np.random.default_rng(0)
    centres, moves = rng.normal(size=(2, 100, COLUMNS))
    for name, count, shift in (("train", 20_000, 0), ("trusted", 5000, 0.7), ("test", 5000, 0.7)):
        y = rng.integers(100, size=count)
        x = pd.DataFrame(centres[y] + shift * moves[y] + rng.normal(size=(count, COLUMNS))).add_prefix("x")
        x.assign(y=[f"class {each}" for each in y]).to_parquet(folder / f"classes-{name}.parquet")
    train, known, test = (folder / f"classes-{name}.parquet" for name in ("train", "trusted", "test"))
    out = folder / "classes.safetensors"
    seconds, gigabytes = run("-m", "eigensieve", "fit", train, "--trusted", known, "--target", "y", "--out", out)
    model, table = es.load(out), pd.read_parquet(test)
    print(
        f"100 classes, 20,000 training and 5,000 trusted rows: {seconds:.0f} s and {gigabytes:.2f} GB; accuracy "
        f"{model.score(table.drop(columns='y'), table.y):.3f}, expected {model.report_.accuracy.value:.3f}"
    )


def main() -> None:
    parts = {part.__name__: part for part in (predict, trusted, processes, rows)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        parts[name](arguments.folder)


if __name__ == "__main__":
    main()
