"""Workbooks, folders of Parquet and escaped text, as the programs that make them write them."""

import csv
import datetime
import io
import zipfile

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


def test_an_opendocument_sheet_is_read(read):
    def cell(value):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        return f"<table:table-cell office:value-type={kind}><text:p>{value}</text:p></table:table-cell>"

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in [NAMES, *BODY])
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<office:body><table:table table:name="Ours">{rows}</table:table></office:body>')
    pd.testing.assert_frame_equal(read(stream.getvalue()), pd.DataFrame(BODY, columns=NAMES))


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
