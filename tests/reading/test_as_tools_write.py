"""Workbooks, folders of Parquet and escaped text, as the programs that make them write them."""

import csv
import datetime
import io
import subprocess
import sys
import zipfile
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import eigensieve as es

PARTS = pd.DataFrame(
    {
        "area": [1.5, 2.5, 3.5, 4.5],
        "seen": pd.to_datetime(["2024-01-31", "2024-02-01", None, None]).as_unit("us"),
        "year": [2023, 2023, 2024, 2024],
        "site": ["07", "a/b c", "07", "_x"],
    }
)


def sheet(rows, *merged, **cells):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for span in merged:
        book.active.merge_cells(span)
    for place, cell in cells.items():
        book.active[place] = cell
    book.save(stream)
    return stream.getvalue()


BODY = [["North", 1, 1], ["North", 2, 2], ["South", 2, 5], ["South", 7, 6]]
NAMES = ["region", "low", "high"]


@pytest.mark.parametrize(
    "content",
    [
        sheet([NAMES, *BODY], "A2:A3", "A4:A5", "B3:B4"),
        sheet([NAMES, *BODY], "B2:C2"),
        sheet([["Our regions"], [], NAMES, *BODY], "A1:C2"),
        sheet([["region", "Range"], [None, "low", "high"], *BODY], "A1:A2", "B1:C1"),
        sheet([NAMES, [], *BODY], "A1:A2", "B1:B2", "C1:C2"),
        sheet([NAMES, *BODY, [], ["Source: our books"]], "A7:C8"),
        sheet([NAMES, *BODY], Z9000="stray"),
        sheet([NAMES, *BODY], Z9000=1),
    ],
    ids=["down", "across", "title", "groups", "tall header", "note", "stray word", "stray number"],
)
def test_merged_and_stray_cells_leave_the_table_as_it_looks(read, content):
    pd.testing.assert_frame_equal(read(content), pd.DataFrame(BODY, columns=NAMES))


def opendocument(**sheets):
    """A row is a list of cells, or a count of empty rows. A cell is a value, a value with its spans, or None."""

    def cell(value, down=1, across=1):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        spans = f'table:number-rows-spanned="{down}" table:number-columns-spanned="{across}"'
        return f"<table:table-cell {spans} office:value-type={kind}><text:p>{value}</text:p></table:table-cell>"

    def row(cells):
        if isinstance(cells, int):
            return f'<table:table-row table:number-rows-repeated="{cells}"><table:table-cell/></table:table-row>'
        parts = (
            "<table:covered-table-cell/>" if each is None else cell(*each) if isinstance(each, tuple) else cell(each)
            for each in cells
        )
        margin = '<table:table-cell table:number-columns-repeated="2"/>'
        return f"<table:table-row>{margin}{''.join(parts)}</table:table-row>"

    tables = (
        f'<table:table table:name="{name}">{"".join(map(row, rows))}</table:table>' for name, rows in sheets.items()
    )
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<office:body>{''.join(tables)}</office:body>")
    return stream.getvalue()


@pytest.mark.parametrize(
    "sheets",
    [
        {"ours": [NAMES, *BODY]},
        {"ours": [3, NAMES, [("North", 2), (1, 1, 2), None], [None, (2, 2), 2], [("South", 2), None, 5], [None, 7, 6]]},
        {"cover": [[("Our regions", 4)]], "ours": [NAMES, *BODY]},
    ],
    ids=["plain", "merged", "merged on another sheet"],
)
def test_an_opendocument_sheet_is_read(read, sheets):
    pd.testing.assert_frame_equal(read(opendocument(**sheets)), pd.DataFrame(BODY, columns=NAMES))


def test_a_row_of_a_workbooks_errors_is_a_row(read):
    table = read(sheet([["x", "y"], [1, 2], ["#N/A", "#VALUE!"], [3, 4]]))
    assert table.isna().all(axis=1).tolist() == [False, True, False]
    assert "spreadsheet errors" in table.attrs["eigensieve.notices"][0]


@pytest.mark.parametrize(("number", "form"), [(5e12, "[h]:mm"), (-4e15, "[h]:mm"), (-4e15, "dd/mm/yyyy")])
def test_a_number_too_large_for_its_time_format_is_refused(read, number, form):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["A2"] = "when", number
    book.active["A2"].number_format = form
    book.save(stream)
    with pytest.raises(es.InputError, match="formatted as a date or a time"):
        read(stream.getvalue())


@pytest.mark.parametrize(("folder", "message"), [("town=Li%E8ge", "not UTF-8"), ("n=1/n=2", "two folders")])
def test_a_folder_that_gives_no_clear_cell_is_refused(tmp_path, folder, message):
    (tmp_path / folder).mkdir(parents=True)
    PARTS.to_parquet(tmp_path / folder / "0.parquet")
    with pytest.raises(es.InputError, match=message):
        es.read_table(tmp_path)


def test_notices_do_not_quote_the_cell_that_a_folder_gives(tmp_path):
    for owner in ("ann@example.org", "bo@example.org"):
        (tmp_path / f"owner={owner}").mkdir()
        (tmp_path / f"owner={owner}/0.csv").write_text("kind;rent\n1;$5\n2;$6\n2;$6\n3+;$7\n3+;$8\n")
    table = es.read_table(tmp_path / "*/0.csv")
    notices = " ".join(table.attrs["eigensieve.notices"])
    assert table["owner"][0] == "ann@example.org"
    assert "currency" in notices
    assert "example.org" not in notices


def test_parquet_decimals_are_the_nearest_floats(read):
    texts = [f"{cents / 100:.2f}" for cents in range(-2000, 2000)]
    pq.write_table(pa.table({"price": pa.array(map(Decimal, texts), pa.decimal128(9, 2))}), stream := io.BytesIO())
    assert read(stream.getvalue())["price"].tolist() == list(map(float, texts))


def test_a_code_for_missing_is_known_in_single_precision(read):
    content = pd.DataFrame({"x": [-99.9, 1.5]}, dtype="float32").to_parquet()
    assert read(content, missing="-99.9")["x"].isna().tolist() == [True, False]


def test_periods_in_parquet_are_dates_in_a_process_that_has_written_none(tmp_path):
    """Arrow knows their type only once pandas has converted some."""
    pd.DataFrame({"quarter": pd.PeriodIndex(["2024Q2", None], freq="Q")}).to_parquet(tmp_path / "t")
    script = "import sys, eigensieve; print(*eigensieve.read_table(sys.argv[1])['quarter'])"
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "t"], text=True)
    assert printed == "2024-04-01 00:00:00 NaT\n"


@pytest.mark.parametrize("place", ["ZZ100000", "XFD2000", "K1048576"])
def test_a_sheet_that_is_nearly_all_empty_is_refused_with_the_limit(read, place):
    with pytest.raises(es.InputError, match=r"the limit is 10,000,000 cells.*Delete any stray cell"):
        read(sheet([NAMES, *BODY], **{place: "stray"}))


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "year=*/*/*.parquet", "year=*"])
def test_partitions_are_columns_and_empty_parts_are_passed_over(tmp_path, pattern):
    PARTS.to_parquet(tmp_path, partition_cols=["year", "site"])
    PARTS.iloc[:0, :2].to_parquet(tmp_path / "year=2023/site=07/0.parquet")
    (tmp_path / "year=2023/site=07/1.parquet").touch()
    for marker in ("_SUCCESS", "year=2023/site=07/.0.parquet.crc"):
        (tmp_path / marker).write_text("done")
    found = es.read_table(tmp_path / pattern).sort_values("area", ignore_index=True)
    pd.testing.assert_frame_equal(found, PARTS)


def test_a_null_partition_and_a_part_with_an_untyped_column_are_missing_cells(tmp_path):
    for site, seen in (("north", datetime.date(2024, 1, 31)), ("__HIVE_DEFAULT_PARTITION__", None)):
        (tmp_path / f"site={site}").mkdir()
        pq.write_table(pa.table({"seen": [seen], "n": [1]}), tmp_path / f"site={site}/part")
    found = es.read_table(tmp_path)
    assert found.isna().to_numpy().tolist() == [[True, False, True], [False] * 3]
    assert found["seen"].dtype.kind == "M"


def test_a_folder_of_empty_parts_has_no_rows(tmp_path):
    PARTS[:0].to_parquet(tmp_path / "part.parquet")
    with pytest.raises(es.InputError, match="has no rows"):
        es.read_table(tmp_path)


def test_int96_dates_do_not_wrap_round(read):
    dates = [datetime.datetime(1, 1, 1), datetime.datetime(2024, 1, 31, 9, 30), datetime.datetime(9999, 12, 31)]
    table = pa.table({"valid": pa.array(dates, pa.timestamp("us"))})
    pq.write_table(table, stream := io.BytesIO(), use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(stream.getvalue())["valid"].tolist() == dates


@pytest.mark.parametrize("name", ['pipe ("steel")', '5" disk', 'disk 5"', '"a", "b"', 'C:\\data\\"x"', '"', "C:\\"])
@pytest.mark.parametrize("escaped", [True, False], ids=["backslash", "doubled"])
def test_quotes_are_read_however_they_are_escaped(read, name, escaped):
    options = {"doublequote": False, "escapechar": "\\"} if escaped else {}
    rows = [["part", "name", "price"], [1, "bolt", 4], [2, name, 5], [3, 'a "wing" nut', 6]]
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, **options).writerows(rows)
    assert read(text.getvalue()).to_numpy().tolist() == rows[1:]


@pytest.mark.parametrize("path", ["C:\\", "\\\\host\\share\\"])
def test_backslashes_stay_where_no_quote_is_escaped(read, path):
    assert read(f'"path","n"\n"{path}",1\n"D:",2\n')["path"].tolist() == [path, "D:"]


@pytest.mark.parametrize(
    ("last", "expected"), [("007", "007"), ("1" * 19, "1" * 19), (" 7 ", 7), ("7.0", 7.0), ("0.125", 0.125)]
)
def test_the_last_of_many_cells_may_decide_a_columns_type(read, last, expected):
    found = read("n,m\n" + "10,1\n" * 3000 + f"{last},1\n")["n"].tolist()[-1]
    assert (found, type(found)) == (expected, type(expected))


WAITS = pd.DataFrame({"wait": pd.to_timedelta(["1h30min", "50h", "-90s", "0.25s", None]), "n": range(5)})


@pytest.mark.parametrize(
    "content",
    [
        WAITS.to_csv(index=False),
        WAITS.to_parquet(),
        sheet([list(WAITS), *([None if pd.isna(wait) else wait.to_pytimedelta(), n] for wait, n in WAITS.to_numpy())]),
        "wait,n\nPT1H30M,0\nP2DT2H,1\n-PT90S,2\nPT0.25S,3\n,4\n",
        'wait,n\n1:30:00,0\n"2 days, 2:00:00",1\n"-1 day, 23:58:30",2\n0:00:00.250000,3\n,4\n',
    ],
    ids=["pandas", "Parquet", "workbook", "ISO 8601", "Python"],
)
def test_durations_are_durations(read, content):
    pd.testing.assert_series_equal(read(content)["wait"].dt.as_unit("ns"), WAITS["wait"].dt.as_unit("ns"))


def test_a_ruled_table_is_read_without_its_rules(read):
    rule = "+--------+-----+------+\n"
    text = rule + "".join(f"| {' | '.join(map(str, row))} |\n{rule}" for row in [NAMES, *BODY])
    pd.testing.assert_frame_equal(read(text), pd.DataFrame(BODY, columns=NAMES))


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("Пушкин", "cp1251"),
        ("Пушкин", "koi8-r"),
        ("Αθήνα", "cp1253"),
        ("北京", "gbk"),
        ("東京都とうきょう", "cp932"),
        ("서울", "cp949"),
    ],
)
@pytest.mark.parametrize("rows_before", [0, 30_000])
def test_another_script_is_refused_until_its_encoding_is_named(read, word, encoding, rows_before):
    content = ("town,n\n" + "Oslo,1\n" * rows_before + f"{word},2\n").encode(encoding)
    with pytest.raises(es.InputError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding)["town"].iloc[-1] == word


@pytest.mark.parametrize(
    "last",
    ["average,,700", "Total,,", "mean,55,", "sum,,3", "#7,,", "Notes from Oslo,,"],
)
def test_a_last_row_that_may_be_data_is_kept(read, last):
    assert len(read(f"kind,area,price\n#5,50,900\npoor,40,500\ngood,70,1000\n{last}\n")) == 4
