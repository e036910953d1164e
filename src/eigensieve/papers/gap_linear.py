"""Okuno and Yano's two tables for overparameterised linear regression, and their main theorem."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean, stdev

import torch
from torch import Tensor, nn

import eigensieve as es
from eigensieve.papers.experiment import Record, Run, markdown_table

ALPHA = 0.1
POSTER_RUNS = 50
AGREES_WITHIN = 4  # combined standard errors

FEW, FALLING, FLAT = "s_i = 1 for i <= 10", "s_i = 1/i", "s_i = 1"
SPECTRA: dict[str, Callable[[Tensor], Tensor]] = {
    FEW: lambda i: (i <= 10).double(),
    FALLING: lambda i: 1 / i,
    FLAT: torch.ones_like,  # breaks condition (ii): the Fisher's trace grows with n
}
QUICK_ROWS, TABLE_ROWS, THEOREM_ROWS = (100, 200), (100, 200, 300), (100, 200, 300, 400)

# For each of TABLE_ROWS: Delta, and otherwise the mean and standard deviation over runs.
POSTER_DELTA = {FEW: (9.091, 9.091, 9.091), FALLING: (4.368, 4.417, 4.434)}
POSTER = {
    FEW: {
        "TIC(0)": ((8.770, 1.412), (9.473, 1.035), (9.466, 0.885)),
        "TIC(0.1)": ((8.770, 1.412), (9.473, 1.035), (9.466, 0.885)),
        "FV": ((8.458, 1.286), (8.845, 0.941), (8.789, 0.802)),
        "LFV": ((8.477, 1.368), (8.966, 0.994), (8.917, 0.792)),
    },
    FALLING: {
        "TIC(0)": ((92.92, 11.81), (190.8, 16.99), (289.8, 31.01)),
        "TIC(0.1)": ((91.97, 11.71), (134.3, 11.87), (167.1, 17.84)),
        "FV": ((4.127, 0.611), (4.18, 0.341), (4.315, 0.508)),
        "LFV": ((3.498, 0.713), (3.926, 0.457), (4.1, 0.522)),
    },
}


@dataclass(frozen=True)
class Cell:
    quantity: str
    rows: int
    poster: str
    ours: str
    distance: str
    agrees: bool


def gap_linear(run: Run) -> str:
    runs = max(2, run.seeds or (10 if run.quick else POSTER_RUNS))
    sizes = QUICK_ROWS if run.quick else THEOREM_ROWS
    records = {spectrum: {rows: _trials(run, spectrum, rows, runs) for rows in sizes} for spectrum in SPECTRA}
    cells = {
        spectrum: [
            cell for rows in sizes if rows in TABLE_ROWS for cell in compare(spectrum, rows, records[spectrum][rows])
        ]
        for spectrum in POSTER
    }
    agreements = [cell.agrees for table in cells.values() for cell in table]
    parts = [
        f"Linear regression with p = 2n and alpha = {ALPHA}: mean ± standard deviation over {runs} runs. "
        "z is the difference of the means in combined standard errors.",
        *(f"{spectrum}\n\n{_table(table)}" for spectrum, table in cells.items()),
        f"{sum(agreements)} of {len(agreements)} cells agree: Delta to the printed digits, and the rest within "
        f"{AGREES_WITHIN} combined standard errors.",
        f"The main theorem. E[FV] is the exact mean over the labels. The spectrum {FLAT} breaks condition (ii).",
        _theorem(records),
    ]
    return run.finish("\n\n".join(parts), records)


def trial(spectrum: str, rows: int, seed: int) -> Record:
    """One draw of the design and its labels, with every estimate that is shown for it."""
    generator = torch.Generator().manual_seed(1000 * seed + rows + list(SPECTRA).index(spectrum))
    normal = partial(torch.randn, generator=generator, dtype=torch.float64)
    left, right = _orthonormal(normal(rows, rows)), _orthonormal(normal(2 * rows, rows))
    singular_values = math.sqrt(rows) * SPECTRA[spectrum](torch.arange(1.0, rows + 1, dtype=torch.float64))
    x = left * singular_values @ right.T
    signal = x @ normal(2 * rows) / math.sqrt(2 * rows)
    y = signal + normal(rows)

    shrinkage = singular_values / (singular_values.square() + rows * ALPHA)
    net = nn.Linear(2 * rows, 1, bias=False, device="meta")
    net.weight = nn.Parameter((right @ (shrinkage * (y @ left)))[None])
    gap = partial(es.generalization_gap, net, (x, y), "mse", 2 * ALPHA, noise_variance=1.0)
    variance = gap(method="fv")
    record = {
        "Delta": variance.effective_parameters,
        "FV": variance.penalty,
        "E[FV]": _expected_variance(left * (singular_values * shrinkage) @ left.T, signal),
    }
    if spectrum in POSTER and rows in TABLE_ROWS:
        record |= {f"TIC({kappa:g})": gap(method="tic", kappa=kappa).penalty for kappa in (0, 0.1)}
        chain = gap(method="lfv", step_size=0.1 / rows, steps=15 * rows, burn_in=0, chains=1, seed=generator)
        record["LFV"] = chain.penalty
    return record


def compare(spectrum: str, rows: int, records: list[Record]) -> list[Cell]:
    """One column of a table."""
    column = TABLE_ROWS.index(rows)
    printed, delta = f"{POSTER_DELTA[spectrum][column]:.3f}", f"{_mean(records, 'Delta'):.3f}"
    cells = [Cell("Delta", rows, printed, delta, "", printed == delta)]
    for quantity, columns in POSTER[spectrum].items():
        their_mean, their_spread = columns[column]
        mean, spread = _mean(records, quantity), stdev(record[quantity] for record in records)
        z = (mean - their_mean) / math.sqrt(their_spread**2 / POSTER_RUNS + spread**2 / len(records))
        poster, ours = f"{their_mean:g} ± {their_spread:g}", f"{mean:#.4g} ± {spread:#.3g}"
        cells.append(Cell(quantity, rows, poster, ours, f"{z:+.1f}", abs(z) <= AGREES_WITHIN))
    return cells


def _trials(run: Run, spectrum: str, rows: int, runs: int) -> list[Record]:
    settings = {"experiment": "gap-linear", "spectrum": spectrum, "rows": rows, "alpha": ALPHA}
    return run.each_seed(f"{spectrum}, n = {rows}", settings, runs, partial(trial, spectrum, rows))


def _orthonormal(gaussian: Tensor) -> Tensor:
    """Uniform among matrices with orthonormal columns."""
    q, r = torch.linalg.qr(gaussian)
    return q * r.diagonal().sign()


def _expected_variance(hat: Tensor, signal: Tensor) -> float:
    residual_maker = torch.eye(len(hat), dtype=hat.dtype) - hat
    squared_residuals = (residual_maker @ signal).square() + residual_maker.square().sum(1)
    return float((squared_residuals * hat.diagonal() + hat.diagonal().square() / 2).sum())


def _mean(records: list[Record], quantity: str) -> float:
    return fmean(record[quantity] for record in records)


def _table(cells: list[Cell]) -> str:
    lines = [[c.quantity, str(c.rows), c.poster, c.ours, c.distance, "yes" if c.agrees else "NO"] for c in cells]
    return markdown_table(["quantity", "n", "poster", "ours", "z", "agrees"], lines)


def _theorem(records: dict[str, dict[int, list[Record]]]) -> str:
    def line(spectrum: str, rows: int, trials: list[Record]) -> list[str]:
        delta, expected = _mean(trials, "Delta"), _mean(trials, "E[FV]")
        error = stdev(trial["FV"] for trial in trials) / math.sqrt(len(trials))
        measured = f"{_mean(trials, 'FV'):.3f} ({error:.3f})"
        return [spectrum, str(rows), f"{delta:.3f}", measured, f"{expected:.3f}", f"{delta - expected:.3f}"]

    header = ["spectrum", "n", "Delta", "mean FV (standard error)", "E[FV]", "Delta - E[FV]"]
    return markdown_table(header, [line(name, *each) for name, sizes in records.items() for each in sizes.items()])
