"""Run the examples on real data as the manual has them, and draw their pictures. `make figures` calls it."""

import re
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import clone

DOCS = Path(__file__).parent
Names = dict[str, Any]


def run(page: Path, most_blocks: int | None = None) -> Names:
    names: Names = {}
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)[:most_blocks]:
        exec(block, names)
    return names


def against_truth(figure: Figure, truth: pd.Series, predictions: dict[str, Any]) -> None:
    plots = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, colour, (title, predicted) in zip(plots, ("C1", "C0"), predictions.items(), strict=True):
        axes.scatter(truth, predicted, s=6, alpha=0.3, color=colour, linewidths=0)
        axes.axline((truth.min(), truth.min()), slope=1, color="black", linewidth=0.8)
        axes.set(title=f"{title}: off by \\${abs(predicted - truth).mean():,.0f} on average", xlabel="true price, $")
    plots[0].set_ylabel("predicted price, $")


def prices(figure: Figure) -> None:
    names = run(DOCS.parent / "README.md", 1)
    model, old, y, others = *(names[each] for each in ("model", "old", "y")), names["new"].drop(names["trusted"].index)
    before = clone(model).fit(old, y[old.index]).predict(others)
    against_truth(figure, y[others.index], {"Trained on 1993": before, "With 40 labels": model.predict(others)})


def catboost(figure: Figure) -> None:
    names = run(DOCS / "examples" / "catboost.md")
    others, titles = names["others"], {"CatBoost": names["base"], "Corrected": names["model"]}
    against_truth(figure, names["y"][others.index], {title: each.predict(others) for title, each in titles.items()})


def new_sites(figure: Figure) -> None:
    names = run(DOCS / "examples" / "new-sites.md")
    found = {"true": names["hidden_prices"], "before": names["before"], "after": names["after"]}
    rows = (pd.DataFrame(found | dict(zip(("low", "high"), names["bounds"].T, strict=True))) / 1000).join(names["new"])
    rows["time"], labelled = rows["year"] + rows["month"] / 12, rows.index[names["rows"]]
    by_price = rows.groupby("city")["true"].mean().sort_values().index
    plots = figure.subplots(1, 3, sharey=True)
    for axes, city in zip(plots, by_price[[0, len(by_price) // 2, -1]], strict=True):
        own = rows[rows["city"] == city]
        axes.plot("time", "true", ".", data=own, color="grey", markersize=2, label="true price")
        axes.plot("time", "before", data=own, color="C1", linewidth=1, label="with no label")
        axes.plot("time", "after", data=own, color="C0", linewidth=1, label="after the update")
        axes.fill_between("time", "low", "high", data=own, alpha=0.15, label="its 90% interval")
        axes.plot("time", "true", "ko", data=own[own.index.isin(labelled)], markersize=4, label="labelled")
        axes.set_title(city)
    plots[0].set_ylabel("median price, $1,000")
    plots[0].legend(frameon=False)


def monthly_update(figure: Figure) -> None:
    names = run(DOCS / "examples" / "monthly-update.md")
    errors = pd.DataFrame(names["history"]).T ** 0.5
    stale = ((names["never_updated"] - names["y"]) ** 2).groupby(names["X"]["month"]).mean()[errors.index] ** 0.5
    print(f"Without updates: {stale.round().tolist()}")
    axes: Axes = figure.subplots()
    axes.fill_between(
        errors.index, errors["low"], errors["high"], alpha=0.15, label="expected beforehand, 90% interval"
    )
    axes.plot(errors["actual"], "o-", label="with 20 labels a month")
    axes.plot(stale, "o-", label="never updated")
    axes.set(ylabel="root mean squared error, $", ylim=0)
    axes.legend(frameon=False)


if __name__ == "__main__":
    for draw in (prices, catboost, new_sites, monthly_update):
        if (name := draw.__name__.replace("_", "-")) in sys.argv[1:] or not sys.argv[1:]:
            draw(figure := Figure((9, 3.6), layout="constrained"))
            figure.savefig(DOCS / "figures" / f"{name}.png", dpi=100)
