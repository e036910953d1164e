"""How long `read_table` takes: on a clean CSV beside pandas, and on a ruled table as its rows double.

python benchmarks/reading.py
"""

import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

MEGABYTES, RULED_ROWS, REPEATS = 47, (10_000, 20_000, 40_000, 80_000), 3


def numbers(rows: int) -> pd.DataFrame:
    return pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 20))).add_prefix("x")


def mixed(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Lyon", "New York", "Bergen"], rows),
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(2000, size=rows), unit="D"),
            "rooms": rng.integers(1, 9, rows),
            "income": rng.integers(500, 90_000, rows),
            "area": np.where(rng.random(rows) < 0.1, np.nan, rng.uniform(30, 120, rows).round(1)),
            "rent": rng.lognormal(7, 0.5, rows).round(2),
        }
    )


def seconds(read: Callable[[Path], object], path: Path) -> float:
    return min(timeit.repeat(lambda: read(path), number=1, repeat=REPEATS))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, clean, ruled = Path(folder) / "table", [], []
        for name, make in {"numbers": numbers, "short numbers": lambda n: numbers(n).round(3), "mixed": mixed}.items():
            make(MEGABYTES * 10**9 // len(make(1000).to_csv(index=False))).to_csv(path, index=False)
            ours, theirs = seconds(es.read_table, path), seconds(pd.read_csv, path)
            clean.append([name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.1f}"])
        for rows in RULED_ROWS:
            lines = mixed(rows).to_csv(sep="|", index=False).splitlines()
            path.write_text("".join(f"+------+------+\n|{line}|\n" for line in lines))
            ruled.append([f"{rows:,}", f"{seconds(es.read_table, path):.2f}"])
    print(markdown_table([f"{MEGABYTES} MB of", "read_table, seconds", "pandas", "ratio"], clean), end="\n\n")
    print(markdown_table(["rows of a ruled table", "seconds"], ruled))


if __name__ == "__main__":
    main()
