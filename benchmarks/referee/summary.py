"""The figures that sum up a run of shift.py, from its table of one row per fit."""

import numpy as np
import pandas as pd

MEAN_ROW = ("geometric mean", "")


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def baseline_names(runs: pd.DataFrame) -> list[str]:
    """Read from the columns, so that a saved run needs none of the baselines' packages."""
    return list(runs.loc[:, "seed" : "mixed" if "mixed" in runs else "blend"].columns[1:])


def cell_losses(runs: pd.DataFrame) -> pd.DataFrame:
    """Mean loss over seeds, for each task and number of trusted rows. "best" is the best baseline of that cell."""
    names = baseline_names(runs)
    losses = runs.groupby(["task", "trusted"])[[*names, "ours"]].mean()
    losses.insert(len(names), "best", losses[names].min(axis=1))
    return losses


def over_flagged(runs: pd.DataFrame) -> pd.DataFrame:
    losses = cell_losses(runs)
    ratios = losses.div(losses["flagged"], axis=0)
    ratios.loc[MEAN_ROW, :] = ratios.apply(geometric_mean)
    return ratios


def summarise(runs: pd.DataFrame) -> dict[str, float]:
    losses = cell_losses(runs)
    against_best = losses["ours"] / losses["best"]
    summary = {
        "ours/flagged": geometric_mean(losses["ours"] / losses["flagged"]),
        "ours/best": geometric_mean(against_best),
        "ours/blend": geometric_mean(losses["ours"] / losses["blend"]),
        "worst ours/best": against_best.max(),
        "median seconds": runs["seconds"].median(),
    }
    share_names = ("loss covered", "rows covered", "worst third covered")
    summary |= {name: runs[name].mean() for name in share_names if name in runs}
    ratio_names = ("expected/actual", "high/low", "width/rmse", "interval score")
    summary |= {name: geometric_mean(runs[name]) for name in ratio_names if name in runs}
    return {name: float(value) for name, value in summary.items()}
