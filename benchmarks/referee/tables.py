"""Write the accuracy tables of the benchmarks page from the files that `shift.py --runs` left in results/.

    python benchmarks/referee/tables.py [--check]

It rewrites what lies between a line <!-- table: NAME --> and the next line <!-- end -->. NAME is one of

    cells: FILE   a row for each task and number of trusted rows in results/FILE
    summary       a row of accuracy figures for each file
    error-bars    a row of coverage figures for each file
"""

import argparse
import re
import sys
from pathlib import Path

import pandas as pd
from summary import baseline_names, cell_losses, over_flagged, summarise

HERE = Path(__file__).resolve().parent
# The middle cannot cross another marker, or a forgotten end would swallow the prose up to the next table.
MARKED = re.compile(r"^(<!-- table: ([^\n]+?) -->)\n(?:(?!<!-- table:).)*?^(<!-- end -->)", re.MULTILINE | re.DOTALL)

SHOWN_BASELINES = ("train-only", "fine-tuned", "catboost", "blend")
# Heading: the figure's name in summary.py, and its format.
ACCURACY = {
    "ours / best": ("ours/best", ".3f"),
    "Worst cell": ("worst ours/best", ".2f"),
    "ours / flagged": ("ours/flagged", ".3f"),
}
ERROR_BARS = {
    "Loss covered": ("loss covered", ".0%"),
    "High / low": ("high/low", ".2f"),
    "Rows covered": ("rows covered", ".0%"),
    "Worst third covered": ("worst third covered", ".0%"),
    "Width / RMSE": ("width/rmse", ".2f"),
    "Interval score": ("interval score", ".2f"),
}


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])


def cells(runs: pd.DataFrame) -> str:
    winners = cell_losses(runs)[baseline_names(runs)].idxmin(axis=1).to_dict()
    rows = [
        [
            *map(str, cell),
            *(f"{ratios[name]:.2f}" for name in (*SHOWN_BASELINES, "best")),
            winners.get(cell, ""),
            f"**{ratios['ours']:.2f}**",
            f"{ratios['ours'] / ratios['best']:.2f}",
        ]
        for cell, ratios in over_flagged(runs).iterrows()
    ]
    return markdown(["Task", "Trusted", *SHOWN_BASELINES, "best", "Best is", "ours", "ours / best"], rows)


def row_per_file(results: Path, columns: dict[str, tuple[str, str]]) -> str:
    rows = []
    for path in sorted(results.glob("*.csv"), key=lambda path: path.stem):
        runs = pd.read_csv(path)
        figures = summarise(runs)  # a run of classes alone has no figures on prediction intervals
        shown = [format(figures[name], style) if name in figures else "" for name, style in columns.values()]
        rows.append([path.stem, str(len(runs)), *shown])
    if not rows:
        raise ValueError(f"there is no CSV file in {results}")
    return markdown(["Run", "Fits", *columns], rows)


def table(name: str, results: Path) -> str:
    match name.split(": ", 1):
        case ["cells", file]:
            return cells(pd.read_csv(results / f"{file.removesuffix('.csv')}.csv"))
        case ["summary"]:
            return row_per_file(results, ACCURACY)
        case ["error-bars"]:
            return row_per_file(results, ERROR_BARS)
    raise ValueError(f"there is no table {name!r}; use 'cells: FILE', 'summary' or 'error-bars'")


def rewritten(page: str, results: Path) -> str:
    text, count = MARKED.subn(lambda found: f"{found[1]}\n\n{table(found[2], results)}\n\n{found[3]}", page)
    if count == 0 or count != len(re.findall(r"^<!-- table:", page, re.MULTILINE)):
        raise ValueError("the page needs tables, each between a line <!-- table: NAME --> and a line <!-- end -->")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="write nothing, and exit with 1 if the page is stale")
    parser.add_argument("--page", type=Path, default=HERE.parents[1] / "docs" / "explanation" / "benchmarks.md")
    parser.add_argument("--results", type=Path, default=HERE / "results")
    arguments = parser.parse_args()
    try:
        page = arguments.page.read_text(encoding="utf-8")
        fresh = rewritten(page, arguments.results)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not arguments.check:
        arguments.page.write_text(fresh, encoding="utf-8")
    elif fresh != page:
        sys.exit(f"{arguments.page} differs from {arguments.results}. Run benchmarks/referee/tables.py.")


if __name__ == "__main__":
    main()
