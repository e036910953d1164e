"""Carry a model of hourly bicycle rentals from 2011 to 2012, with 48 labels.

    python examples/bicycles.py FOLDER [FIGURE.png]

FOLDER holds source.csv and target.csv, as benchmarks/referee/build_tasks.py writes them to benchmark-data/shift/bike.
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import eigensieve as es

folder = Path(sys.argv[1])
X, pool = es.read_table(folder / "source.csv"), es.read_table(folder / "target.csv")
y, hidden = X.pop("cnt"), pool.pop("cnt")

model = es.SieveRegressor(random_state=0).fit(X, y)
before = model.predict(pool)
rows = model.suggest(pool, 48)
model.update(pool.iloc[rows], hidden.iloc[rows], baseline=before[rows])
after = model.predict(pool)

unseen = ~pool.index.isin(rows)
print("Mean error that the report expects:", model.report_.metrics["mae"])
print(f"Mean error before: {abs(before - hidden)[unseen].mean():.1f}; after: {abs(after - hidden)[unseen].mean():.1f}")
low, high = model.predict_interval(pool).T
print(f"Hours inside their 90% interval: {hidden.between(low, high)[unseen].mean():.0%}")

figure = Figure((9, 3.4), layout="constrained")
means = (
    pool.assign(true=hidden, before=before, after=after)
    .groupby(["workingday", "hr"])[["true", "before", "after"]]
    .mean()
)
for axes, (working, title) in zip(
    figure.subplots(1, 2, sharey=True), [(1, "Working days"), (0, "Other days")], strict=True
):
    axes.plot(means.loc[working, "true"], "k.", label="2012, as it was")
    axes.plot(means.loc[working, "before"], label="from 2011 alone")
    axes.plot(means.loc[working, "after"], label="with 48 labels")
    axes.set(title=title, xlabel="hour", ylabel="mean rentals" if working else "")
axes.legend(frameon=False)
figure.savefig(sys.argv[2] if sys.argv[2:] else "bicycles.png", dpi=100)
