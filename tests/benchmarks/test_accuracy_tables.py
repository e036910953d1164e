import pytest

# Over the two seeds, flagged loses 4 and 10, the best baseline 2 and 5, and ours 1 and 10.
RUNS = """\
task,trusted,seed,train-only,flagged,forest,fine-tuned,catboost,blend,rows covered,worst third covered,\
interval score,width/rmse,ours,loss covered,high/low,seconds
a,32,0,8,3,1,4,4,4,0.8,0.6,0.5,2,1,1,1,1
a,32,1,8,5,3,4,4,4,1.0,0.8,2.0,8,1,1,1,2
b,32,0,80,10,9,10,5,10,,,,,5,1,9,3
b,32,1,80,10,9,10,5,10,,,,,15,0,9,100
"""


@pytest.fixture
def page(tmp_path):
    (tmp_path / "tiny.csv").write_text(RUNS)
    return tmp_path / "page.md"


@pytest.fixture
def tables(page, run_script):
    return lambda *flags: run_script("tables.py", "--page", page, "--results", page.parent, *flags)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        (
            "cells: tiny.csv",
            [
                "| a | 32 | 2.00 | 1.00 | 1.00 | 1.00 | 0.50 | forest | **0.25** | 0.50 |",
                "| b | 32 | 8.00 | 1.00 | 0.50 | 1.00 | 0.50 | catboost | **1.00** | 2.00 |",
                "| geometric mean |  | 4.00 | 1.00 | 0.71 | 1.00 | 0.50 |  | **0.50** | 1.00 |",
            ],
        ),
        ("summary", ["| tiny | 4 | 1.000 | 2.00 | 0.500 |"]),
        ("error-bars", ["| tiny | 4 | 75% | 3.00 | 90% | 70% | 4.00 | 1.00 |"]),
    ],
)
def test_a_table_has_the_figures_worked_by_hand(page, tables, name, rows):
    page.write_text(f"Before.\n<!-- table: {name} -->\nstale\n<!-- end -->\nAfter.\n")
    assert tables() == 0
    lines = page.read_text().splitlines()
    assert lines[:3] == ["Before.", f"<!-- table: {name} -->", ""]
    assert lines[5:] == [*rows, "", "<!-- end -->", "After."]


def test_check_fails_on_a_stale_page_and_leaves_it_alone(page, tables):
    stale = "<!-- table: summary -->\n<!-- end -->\n"
    page.write_text(stale)
    assert "differs" in tables("--check")
    assert page.read_text() == stale
    tables()
    assert tables("--check") == 0


@pytest.mark.parametrize(
    "text",
    [
        "No tables.\n",
        "<!-- table: summary -->\nProse to keep.\n<!-- table: error-bars -->\n<!-- end -->\n",
        "<!-- table: unknown -->\n<!-- end -->\n",
        "<!-- table: cells: absent.csv -->\n<!-- end -->\n",
    ],
)
def test_wrong_markers_are_refused(page, tables, text):
    page.write_text(text)
    assert tables() == 2
    assert page.read_text() == text
