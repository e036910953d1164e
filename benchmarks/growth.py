"""What text, sites, dates and a base model cost in time and memory, on simulated tables.

    python benchmarks/growth.py [--only NAME ...]

Each case runs in a process of its own, after a small fit that takes care of the imports. Times are those of `fit`.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import eigensieve as es

# The training rows, and the column that is added to ten of numbers.
CASES = {
    "plain": (3000, None),
    "text": (3000, "text"),
    "sites": (3000, "site"),
    "dates": (3000, "date"),
    "base": (2000, "score"),
    "1,000 sites": (20_000, "site"),
    "plain, 100,000": (100_000, None),
    "text, 100,000": (100_000, "text"),
    "1,500 categories": (3000, "shop"),
    "50,000 categories": (100_000, "shop"),
}


def table(rows: int, added: str | None, seed: int, training_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(9)
    X = pd.DataFrame(rng.normal(size=(rows, 10))).add_prefix("x")
    y = np.sin(X["x0"]) + X["x1"] * X["x2"] + 0.5 * rng.normal(size=rows)
    if added == "text":
        words = np.array(["".join(each) for each in fixed.choice(list("abcdefghiklmnoprstu"), (20_000, 6))])
        drawn = rng.zipf(1.3, (rows, 7)) % len(words)
        return X.assign(text=list(map(" ".join, words[drawn]))), y + fixed.normal(0, 0.3, len(words))[drawn].sum(1)
    if added in ("site", "shop"):
        codes = rng.integers(count := training_rows // (20 if added == "site" else 2), size=rows)
        return X.assign(**{added: [f"place {code}" for code in codes]}), y + fixed.normal(size=count)[codes]
    if added == "date":
        return X.assign(date=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=rows), "D")), y
    return (X.assign(score=np.sin(X["x0"]) + X["x1"] * X["x2"]) if added else X), y


def measure(name: str) -> None:
    rows, added = CASES[name]
    es.SieveRegressor(max_steps=20).fit(*table(150, "text", 0, 150), *table(20, "text", 1, 150))
    (X, y), trusted, (X_test, y_test) = (table(count, added, count, rows) for count in (rows, 128, 1000))
    began = time.perf_counter()
    if added == "score":
        model = es.CorrectedRegressor("score").fit(*trusted, X_pool=X)
    else:
        model = es.SieveRegressor(random_state=0, site="site" if added == "site" else None).fit(X, y, *trusted)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    with tempfile.TemporaryDirectory() as folder:
        es.save(model, path := Path(folder, "model"))
        size, loss = path.stat().st_size / 1e6, np.mean((model.predict(X_test) - y_test) ** 2)
    print(f"| {name} | {rows:,} | {seconds:.1f} | {peak:.2f} | {size:.1f} | {loss:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    names = parser.parse_args().only
    if len(names) == 1:
        return measure(names[0])
    print("| Case | Rows | Seconds | Peak GB | File, MB | Test MSE |\n" + "|---" * 6 + "|", flush=True)
    for name in names:
        subprocess.run([sys.executable, __file__, "--only", name], check=True)
    return None


if __name__ == "__main__":
    main()
