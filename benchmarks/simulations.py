"""Two checks on simulated tables, where the truth is known.

python benchmarks/simulations.py tilt    # a shift along one column that training found useless
python benchmarks/simulations.py demo    # how often the demo's expected loss covers its test loss
"""

import argparse

import numpy as np

import eigensieve as es
from eigensieve.cli.simulated import BASELINE, TARGET, simulated_pool, simulated_rents
from eigensieve.papers.experiment import markdown_table

COLUMNS, NOISE, TRUSTED_ROWS, TEST_ROWS = 20, 0.3, 200, 20_000
TRAINING_ROWS, TILT_SEEDS, DEMO_SEEDS, DEMO_LABELS = (30_000, 100_000, 300_000), 3, 40, 60


def tilted(rows: int, rng: np.random.Generator, tilt: float) -> tuple[np.ndarray, np.ndarray]:
    x = rng.normal(size=(rows, COLUMNS))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2 + x[:, 3] + tilt * x[:, -1] + rng.normal(0, NOISE, rows)


def tilt_loss(rows: int, seed: int) -> float:
    rng = np.random.default_rng([seed, rows])
    model = es.SieveRegressor(random_state=seed).fit(*tilted(rows, rng, 0), *tilted(TRUSTED_ROWS, rng, 1))
    x, y = tilted(TEST_ROWS, rng, 1)
    return float(np.mean((model.predict(x) - y) ** 2))


def tilt(first_seed: int) -> None:
    seeds = range(first_seed, first_seed + TILT_SEEDS)
    lines = [[f"{rows:,}", *(f"{tilt_loss(rows, seed) / NOISE**2:.2f}" for seed in seeds)] for rows in TRAINING_ROWS]
    print(
        "Test loss over the noise:",
        markdown_table(["Training rows", *(f"Seed {seed}" for seed in seeds)], lines),
        sep="\n",
    )


def demo(first_seed: int) -> None:
    places = []
    for seed in range(first_seed, first_seed + DEMO_SEEDS):
        train, _, test = ((table.drop(columns=TARGET), table[TARGET]) for table in simulated_rents(seed))
        labels = (pool := simulated_pool(seed).drop(columns=BASELINE)).pop(TARGET)
        model = es.SieveRegressor(random_state=seed).fit(*train)
        rows = model.suggest(pool, DEMO_LABELS, random_state=seed)
        model.update(pool.iloc[rows], labels.iloc[rows])
        loss, expected = np.mean((model.predict(test[0]) - test[1]) ** 2), model.report_.expected_loss
        places.append("below" if loss < expected.low else "above" if loss > expected.high else "inside")
    print(", ".join(f"{place} the interval: {places.count(place)}" for place in ("inside", "above", "below")))
    print(f"Seed {first_seed} is {places[0]}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["tilt", "demo"])
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    {"tilt": tilt, "demo": demo}[arguments.check](arguments.first_seed)


if __name__ == "__main__":
    main()
