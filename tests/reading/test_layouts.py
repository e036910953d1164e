"""One table, saved in many ways."""

import bz2
import datetime
import gzip
import io
import lzma
import zipfile
from decimal import Decimal
from unittest.mock import Mock

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import eigensieve as es
from eigensieve.reading import limits

HEADER = "town,area,rooms,rent\n"
BODY = "Zürich,61.5,2,1250.5\nOslo,,3,980.25\nZürich,104.25,5,2100\nOslo,38,1,640\nOslo,70.5,3,1010\n"
CLEAN = HEADER + BODY
TABLE = pd.read_csv(io.StringIO(CLEAN))
ROWS = [list(TABLE), *TABLE.astype(object).where(TABLE.notna(), None).to_numpy().tolist()]


def notices(table):
    return " ".join(table.attrs["eigensieve.notices"])


def workbook(**sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


def zipped(text):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", text)
    return stream.getvalue()


SAVED = {
    "clean": (CLEAN, None),
    "windows": (CLEAN.replace("\n", "\r\n") + "\x1a", None),
    "old mac": (CLEAN.replace("\n", "\r"), None),
    "doubled carriage returns": (CLEAN.replace("\n", "\r\r\n"), None),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 2).rstrip(), None),
    "byte order mark": (CLEAN.encode("utf-8-sig"), None),
    "utf-16": (CLEAN.replace(",", "\t").encode("utf-16"), "the tab"),
    "utf-16 without a mark": (CLEAN.encode("utf-16-be"), None),
    "utf-32": (CLEAN.encode("utf-32"), None),
    "windows-1252": (CLEAN.encode("cp1252"), "Windows-1252"),
    "gzip": (gzip.compress(CLEAN.encode()), None),
    "bzip2": (bz2.compress(CLEAN.encode()), None),
    "xz": (lzma.compress(CLEAN.encode()), None),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), "comma as the decimal mark in 'area', 'rent'"),
    "quoted decimal commas": (TABLE.to_csv(index=False, decimal=","), "decimal mark"),
    "pipes": (CLEAN.replace(",", "|"), "'|' as the separator"),
    "spaces after commas": (CLEAN.replace(",", ", "), None),
    "spaces around quotes": (CLEAN.replace("Oslo,", '"Oslo" , '), None),
    "spaces": (TABLE.to_string(index=False), "spaces as the separator"),
    "spaces with an empty cell": (TABLE.to_string(index=False, na_rep=""), "spaces"),
    "spaces and decimal commas": (TABLE.to_string(index=False, decimal=","), "decimal mark"),
    "markdown": (
        "".join(f"| {line.replace(',', ' | ')} |\n" for line in (HEADER + "---,---,---,---\n" + BODY).split()),
        "|",
    ),
    "code fence": (f"```csv\n{CLEAN}```\n", None),
    "excel's directive": ("sep=;\n" + CLEAN.replace(",", ";"), None),
    "title": ("Rents of 2024\n\n" + CLEAN, "line 1 as titles"),
    "padded title": ("Rents,,,\n,,,\n" + CLEAN, "line 1 as titles"),
    "export details": ("# Exported: today, by us\nRows,5\n" + CLEAN, "lines 1, 2 as titles"),
    "wordy title above spaces": ("The rents of all our flats\n" + TABLE.to_string(index=False), "titles"),
    "group names": ("Place,Size,,Price\n" + CLEAN, "titles"),
    "units": (HEADER + ",m2,-,EUR\n" + BODY, "line 2 as units"),
    "units in brackets": (HEADER + ",(sq. ft),(each),[EUR/month]\n" + BODY, "line 2 as units"),
    "numpy's header": ("# " + CLEAN, None),
    "numpy's header above spaces": ("# " + TABLE.to_csv(index=False, sep=" ", na_rep="nan"), "spaces"),
    "blank rows": (CLEAN.replace("Oslo,,", "  \n,,,\nOslo,,") + ",,,\n\n", "lines 3, 4 as blank"),
    "empty columns": (CLEAN.replace("\n", ",,\n"), None),
    "separator after each row": (HEADER + BODY.replace("\n", ",\n"), None),
    "joined files": (CLEAN.replace("Oslo,38", "\ufeff" + HEADER + "Oslo,38"), "line 5 as the header again"),
    "totals": (CLEAN + "Total,,,5980.75\n", "line 7 as totals"),
    "totals without a word": (CLEAN + ",274.25,14,5980.75\n", "line 7 as totals"),
    "footnotes": (CLEAN + "\nFigures are rounded\nSource: us\n", "lines 8, 9 as notes"),
    "padded footnote": (CLEAN + ",,,\nFigures are rounded,,,\n", "line 8 as notes"),
    "parquet": (TABLE.set_axis([5, 3, 1, 9, 7]).to_parquet(), None),
    "workbook": (workbook(data=ROWS), None),
    "workbook with a cover": (
        workbook(cover=[["Read me"]], data=[["Rents"], [], *[[None, *row] for row in ROWS]]),
        "'data'",
    ),
}


@pytest.mark.parametrize(("content", "notice"), SAVED.values(), ids=SAVED)
def test_it_reads_as_the_clean_file_does(read, content, notice):
    table = read(content)
    pd.testing.assert_frame_equal(table, TABLE)
    assert notices(table) == "" if notice is None else notice in notices(table)


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        (BODY, ["column_1", "column_2", "column_3", "column_4"], 5),
        ("A title\n" + BODY, ["column_1", "column_2", "column_3", "column_4"], 5),
        ("1,5;2,5\n3,5;4,25\n", ["column_1", "column_2"], 2),
        ("1.5,2\n", ["column_1", "column_2"], 1),
        ("25, Private, 7\n38, ?, 9\n", ["column_1", "column_2", "column_3"], 2),
        ("?,?,1\n2.5,3,0\n1.5,4,1\n", ["column_1", "column_2", "column_3"], 3),
        ("p,x,s\ne,x,y\np,b,s\ne,b,y\n", ["column_1", "column_2", "column_3"], 4),
        ("class,cap\np,x\ne,x\np,b\n", ["class", "cap"], 3),
        ("0,1,2\n0.5,1.5,7\n2.5,0.1,8\n", ["0", "1", "2"], 2),
        ("0,1,y\n0.5,1.5,7\n2.5,0.1,8\n", ["0", "1", "y"], 2),
        ("0,1,2,y\n0.5,1.5,7,a\n2.5,0.1,8,a\n", ["0", "1", "2", "y"], 2),
        ("land,2019,2020,2021\nA,1.5,2,3\nB,4,5,6\n", ["land", "2019", "2020", "2021"], 2),
        ("land,2019,2020\nA,1.5,2\nB,4,5\n", ["land", "2019", "2020"], 2),
        ("land,Jan-24,Feb-24\nA,1.5,2\nB,4,5\n", ["land", "Jan-24", "Feb-24"], 2),
        ("month,x,y\nJan-24,,\nFeb-24,4,5\nMar-24,4,5\n", ["month", "x", "y"], 3),
        ("0,1,2\n1,1,0\n2,0,1\n", ["column_1", "column_2", "column_3"], 3),
        (
            "kind,400,410,425,450,500,550,600\na,3,1,4,1,5,9,2\n",
            ["kind", "400", "410", "425", "450", "500", "550", "600"],
            1,
        ),
        ("Room 12\t3\nRoom 14\t4\n", ["column_1", "column_2"], 2),
        ('18.0  8  307\t"ford torino"\n15.0  8  350\t"vw"\n', ["column_1", "column_2", "column_3", "column_4"], 2),
        ("age,1,y\n30,2,5\n40,3,6\n", ["age", "1", "y"], 2),
        (",x\n0,1.5\n1,2.5\n", ["unnamed_1", "x"], 2),
        ('"x" "y"\n"1" 0.5 2\n"2" 1.5 3\n"3" 2.5 9\n', ["unnamed_1", "x", "y"], 3),
        ("#,x\n1,1.5\n2,2.5\n", ["#", "x"], 2),
        ('"net\nrent",x\n1,2\n', ["net rent", "x"], 1),
        ("x\n1,5\n2,5\n", ["x"], 2),
        ("x\n1\n\n2\n", ["x"], 3),
        ("town\nNew York\nSan Jose\nOslo\n", ["town"], 3),
        ("town      rent\nNew York    12\nOslo        10\n", ["town", "rent"], 2),
        ("when,x\n2024-01-01 10:00,5\n2024-01-02 11:00,6\n", ["when", "x"], 2),
        ("tags,x\na;b,1\nc;d,2\n", ["tags", "x"], 2),
        ("firm,x,y\nShell,1,2\nTotal,5,3\nBP,2,2\nTotal,4,1\n", ["firm", "x", "y"], 4),
        ("firm,x,y\nShell,1,2\nEni,5,3\nBP,2,2\nTotal,4,1\n", ["firm", "x", "y"], 4),
        ("id,x\nP1,1\n\nP2,\n", ["id", "x"], 2),
        ("id,x,y\nP1,-,-\nP2,5,3\nP3,2,2\n", ["id", "x", "y"], 3),
        ("a,b,c\n?,?,?\n1,2,3\n4,5,6\n", ["a", "b", "c"], 3),
        ("a,b\n1,2\n---,---\n4,5\n", ["a", "b"], 3),
        ('a,b\n1,"x\n---\ny"\n4,z\n', ["a", "b"], 2),
    ],
)
def test_the_header_and_the_rows_are_found(read, content, names, rows):
    table = read(content)
    assert (list(table), len(table)) == (names, rows)
    assert ("has no header" in notices(table)) == (names[0] == "column_1")


@pytest.mark.parametrize(
    ("content", "hints", "message", "first_row"),
    [
        ("1,oops,3\n4,5,6\n7,8,9\n", {"header": 1}, "--header 1 if it names the columns", [4, 5, 6]),
        (
            "\n".join(["город,x", "Пушкин,1"]).encode("cp1251"),
            {"encoding": "cp1251"},
            "line 1: .* --encoding",
            ["Пушкин", 1],
        ),
        ('x,y\n"1,234",1\n"2,500",2\n', {"decimal": "."}, r"row 1 \(line 2\), column 'x'.*--decimal", [1234, 1]),
        ("x;y\n1.234;1\n2.567;2\n", {"decimal": ","}, "--decimal", [1234, 1]),
        ("x\ty\n1.250\t1\n950\t2\n", {"decimal": ","}, "--decimal", [1250, 1]),
        ("d,y\n01/02/2024,1\n", {"dates": "day-first"}, "--dates day-first", [pd.Timestamp("2024-02-01"), 1]),
        ("y,x\n1,2\n2,3\n3,oops\n", {"missing": "oops"}, r"t.csv, row 3 \(line 4\), column 'x': 'oops'", [1, 2]),
        ("y,x\n1,2\n2,3\n3,oops\n", {"categorical": ["X"]}, "--categorical", [1, "2"]),
        ("a,<0.5,<0.1\nb,3.5,4\nc,1.5,5\n", {"header": 1}, "--header 1 if it names", ["b", 3.5, 4]),
        ("low,high,3.5\n4,5,6\n7,8,9\n", {"header": 1}, "--header 1 if it names", [4, 5, 6]),
        ("ann,rome,yes\nbo,oslo,yes\nbo,oslo,no\n", {"header": 0}, "comes again", ["ann", "rome", "yes"]),
        ("a,b:c\nx,y:2\nx,y,z:4\n", {"separator": ":"}, "--separator", ["x,y", 2]),
    ],
)
def test_what_is_in_doubt_is_refused_until_a_hint_settles_it(read, content, hints, message, first_row):
    with pytest.raises(es.InputError, match=message):
        read(content)
    assert read(content, **hints).iloc[0].tolist() == first_row


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n,,\n", "is empty"),
        (HEADER, "no rows below its header"),
        (CLEAN.replace("Oslo,38", "Oslo, North,38"), "line 5 has 5 cells where the header has 4"),
        (CLEAN[:-8], "line 6 has 2 cells"),
        ('x,note\n1,fine\n2,"open\n3,swallowed\n', "line 3: a quotation mark"),
        ('x,note\n1,"open\n2,b\n3,"c"\n', "line 2: a quotation mark"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        ("d,y\n31/01/2024,1\n01/31/2024,2\n03/04/2024,3\n", "day or the month first|has the month first"),
        (CLEAN.encode() + b"K\xf6ln,1,1,1\n", "line 7: the text is neither UTF-8"),
        ('[{"x": 1}]', "JSON"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x01\x02\x08\x06", "not text"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (TABLE.to_parquet()[:-9], "cut short"),
        (TABLE[:0].to_parquet(), "no rows"),
        (workbook(data=ROWS)[:-99], "damaged"),
        (zipped(CLEAN), "Unpack it"),
        (",".join("x" * (limits.MOST_COLUMNS + 1)), "the limit is 50,000"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_file_is_explained(read, content, message):
    with pytest.raises(es.InputError, match=f"t.csv.*({message})"):
        read(content)


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"separator": "::"}, "one character"),
        ({"header": 99}, "line 99"),
        ({"decimal": "comma"}, "decimal is 'comma'"),
        ({"categorical": ["twon"]}, "Did you mean 'town'"),
        ({"encoding": "klingon"}, "no text encoding"),
    ],
)
def test_a_bad_hint_is_explained(read, hints, message):
    with pytest.raises(es.InputError, match=message):
        read(CLEAN.encode("cp1252"), **hints)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda content: workbook(data=[[content.decode()]])])
def test_the_unpacked_size_is_limited(read, monkeypatch, pack):
    monkeypatch.setattr(limits, "MOST_BYTES", 20_000)
    with pytest.raises(es.InputError, match="larger than the limit"):
        read(pack(b"1,2\n" * 6000))


def test_a_stray_cell_in_a_far_corner_is_refused_before_the_sheet_is_loaded(read):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD40000"] = 1
    book.save(stream)
    with pytest.raises(es.InputError, match="40,000 rows by 16,384 columns"):
        read(stream.getvalue())


@pytest.mark.parametrize("header", ["site,lead,zinc", ",lead,zinc"])
@pytest.mark.parametrize("first", ["A1,<0.5,<0.1", ",<0.5,>90", ",ND,ND"])
def test_a_first_row_of_remarks_on_measurements_is_not_skipped(read, header, first):
    with pytest.raises(es.InputError, match=r"row 1 \(line 2\), column 'lead': .* is not a number"):
        read(f"{header}\n{first}\nA2,3.5,4\nA3,1.5,5\nA4,2.5,6\n")


def test_words_that_are_no_units_keep_their_row(read):
    table = read("site,lead,zinc\nA1,trace,absent\nA2,3.5,4\nA3,1.5,5\nA4,2.5,6\n", categorical=["lead", "zinc"])
    assert table["site"].tolist() == ["A1", "A2", "A3", "A4"]


def test_a_file_past_the_limit_is_refused_before_it_is_read(read, monkeypatch):
    def one_block(part, size):
        yield b"a,b\n"
        pytest.fail("read on")

    monkeypatch.setattr(limits, "MOST_BYTES", 20)
    monkeypatch.setattr("eigensieve.reading.parts.PartFile.blocks", one_block)
    with pytest.raises(es.InputError, match="larger than the limit"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("content", "call", "error"),
    [
        (CLEAN, "eigensieve.reading.parts.xopen", MemoryError),
        (TABLE.to_parquet(), "pyarrow.parquet.ParquetFile.read", pa.ArrowMemoryError),
    ],
    ids=["text", "Parquet"],
)
def test_running_out_of_memory_is_not_called_damage(read, monkeypatch, content, call, error):
    monkeypatch.setattr(call, Mock(side_effect=error))
    with pytest.raises(es.InputError, match="does not fit in memory"):
        read(content)


@pytest.mark.parametrize(
    ("content", "last"),
    [
        (b"n,word\n" + b"".join(b"%d,pad\0\n" % n for n in range(100, 160)), "pad"),
        (("BMI,word\n" + "24,Renée\n" * 40).encode("cp1252"), "Renée"),
        ("n,word\n1,<meta charset=iso-8859-1>\n" + "2,Renée\n" * 40, "Renée"),
    ],
    ids=["padding", "begins as a bitmap does", "a cell names an encoding"],
)
def test_cells_do_not_mislead_about_the_encoding(read, content, last):
    assert read(content)["word"].iloc[-1] == last


def test_rows_that_go_on_in_another_sheet_are_not_lost(read):
    with pytest.raises(es.InputError, match=r"'north' as on 'south'.*--sheet"):
        read(workbook(north=ROWS, south=ROWS[:4]))


def test_a_sheet_can_be_named(read):
    content = workbook(first=ROWS, second=[["x"], [1]])
    assert read(content, sheet="Second").to_dict("list") == {"x": [1]}
    with pytest.raises(es.InputError, match="Its sheets are 'first', 'second'"):
        read(content, sheet="third")


def test_a_workbooks_own_types_are_not_in_doubt(read):
    row = [1.125, "2,5", datetime.datetime(2024, 2, 1, 9, 30), datetime.time(9, 30), True]
    found = read(workbook(data=[list("abcde"), row])).iloc[0].tolist()
    assert found == [1.125, 2.5, pd.Timestamp("2024-02-01 09:30"), pd.Timedelta("9h30m"), True]


def test_parquet_keeps_its_types_and_its_text_is_read_as_any_other(read):
    columns = {"a": [Decimal("1.5"), None], "b": [datetime.date(2024, 2, 1)] * 2, "c": ["2.5", "?"], "d": [[1], [2]]}
    table = read(pd.DataFrame(columns).assign(e=pd.Categorical([7, 8])).to_parquet())
    np.testing.assert_array_equal(table[["a", "c"]], [[1.5, 2.5], [np.nan, np.nan]])
    assert table.loc[0, ["b", "d", "e"]].tolist() == [pd.Timestamp("2024-02-01"), "[1]", 7]
