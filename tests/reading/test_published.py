import pytest

import eigensieve as es
from samples import shared_file


@pytest.mark.parametrize(
    ("name", "shape", "first_name", "first_cell", "last_cell", "numeric", "has_gaps"),
    [
        ("as-published/abalone.csv", (4177, 9), "column_1", "M", 15, 8, False),
        ("as-published/adult-test.csv", (16281, 15), "column_1", 25, "<=50K.", 6, True),
        ("as-published/airfoil_self_noise.dat", (1503, 6), "X0", 800, 126.201, 6, False),
        ("as-published/gt_2015.csv", (7384, 11), "AT", 1.9532, 113.25, 11, False),
        ("as-published/processed.va.data", (200, 14), "column_1", 63, 2, 14, True),
        ("as-published/reprocessed.hungarian.data", (294, 14), "column_1", 40, 0, 14, False),
        ("as-published/winequality-red.csv", (1599, 12), "column_1", 7.4, 5, 12, False),
        ("htru2/HTRU_2.csv", (17898, 9), "meanprof", 140.5625, 0, 9, False),
    ],
)
def test_a_published_file(name, shape, first_name, first_cell, last_cell, numeric, has_gaps):
    path = shared_file(f"data/{name}")
    table = es.read_table(path)
    assert (table.shape, table.columns[0], table.iloc[0, 0], table.iloc[0, -1]) == (
        shape,
        first_name,
        first_cell,
        last_cell,
    )
    assert table.select_dtypes("number").shape[1] == numeric
    assert table.isna().sum().sum() == path.read_text().count("?") >= has_gaps
    assert all(name == name.strip() for name in table.columns)


def test_htru2_without_its_header(read):
    table = read(shared_file("data/htru2/HTRU_2.csv").read_bytes().split(b"\r", 1)[1])
    assert (table.shape, table["column_9"].sum()) == ((17898, 9), 1639)
