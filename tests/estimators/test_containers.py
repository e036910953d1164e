"""The same rows give the same result in any container."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import eigensieve as es
from eigensieve.encoding.few_rows import encoded_if_plain
from eigensieve.encoding.inputs import as_new_table
from eigensieve.estimators.base import predictor_of
from samples import TINY, classifier, regressor, table

RNG = np.random.default_rng(0)
COMPLETE = pd.DataFrame(
    {
        "size": RNG.normal(size=80),
        "rooms": RNG.integers(0, 7, 80).astype("uint8"),
        "shop": pd.Categorical(RNG.choice(["107", "114", "121"], 80)),
        "town": RNG.choice(["Oslo", "NA", "Lyon"], 80),
        "wait": pd.to_timedelta(RNG.integers(0, 300_000, 80), unit="s"),
        "seen": pd.Timestamp("2024-01-01", tz="Europe/Oslo") + pd.to_timedelta(RNG.integers(0, 900, 80), unit="D"),
        "paid": RNG.random(80) < 0.5,
    }
)
X = COMPLETE.astype({"rooms": "UInt8", "paid": "boolean"}).mask(RNG.random(COMPLETE.shape) < 0.1)
Y = pd.Series(RNG.normal(size=80), name="y")


def arrow(table):
    return pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()


CONTAINERS = {
    "Arrow": arrow,
    "a batch of Arrow": lambda table: arrow(table).combine_chunks().to_batches()[0],
    "polars": lambda table: pl.from_arrow(arrow(table)),
    "pandas on Arrow": lambda table: arrow(table).to_pandas(types_mapper=pd.ArrowDtype),
    "a dict of Series": lambda table: dict(table.items()),
    "a dict of Arrow arrays": lambda table: dict(zip(table, arrow(table).columns, strict=True)),
}
FOR_SERVING = {
    "a dict of lists": lambda table: arrow(table).to_pydict(),
    "a dict of dicts": lambda table: table.to_dict(),
    "a list of dicts": lambda table: arrow(table).to_pylist(),
    "dicts in any order": lambda table: [dict(reversed(row.items())) for row in table.to_dict("records")],
}


@pytest.fixture(scope="module")
def model():
    return regressor(**TINY).fit(X[:60], Y[:60], X[60:], Y[60:])


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_frame_fits_as_pandas_does(model, name):
    convert = CONTAINERS[name]
    fit = regressor(**TINY).fit(convert(X[:60]), Y[:60], convert(X[60:]), Y[60:])
    np.testing.assert_allclose(fit.predict(X), model.predict(X), rtol=1e-9)


@pytest.mark.parametrize("name", CONTAINERS | FOR_SERVING)
def test_rows_are_predicted_as_in_pandas_together_and_alone(model, name):
    convert, expected = (CONTAINERS | FOR_SERVING)[name], model.predict(X)
    np.testing.assert_allclose(model.predict(convert(X)), expected, rtol=1e-9)
    for row in set(X.isna().idxmax()):  # between them, a gap in every column
        np.testing.assert_allclose(model.predict(convert(X[row : row + 1])), expected[row], rtol=1e-9)


def test_a_dict_or_a_series_may_be_one_row(model):
    np.testing.assert_allclose(model.predict(X.iloc[0]), model.predict(X)[0], rtol=1e-9)
    np.testing.assert_allclose(model.predict(arrow(X).to_pylist()[0]), model.predict(X)[0], rtol=1e-9)


@pytest.mark.parametrize(
    "convert", [pa.array, pl.Series, lambda cells: pd.Series(cells, dtype=pd.ArrowDtype(pa.array(cells).type))]
)
def test_labels_and_weights_keep_their_nulls(convert):
    labels, weights = ["a", "b", None, "b"] * 20, [1, 2, 3, 0, 1] * 16
    fit = classifier(**TINY).fit(X, convert(labels), sample_weight=convert(weights))
    expected = classifier(**TINY).fit(X, labels, sample_weight=weights)
    assert fit.classes_.tolist() == ["a", "b"]
    np.testing.assert_allclose(fit.predict_proba(X), expected.predict_proba(X), rtol=1e-9)


@pytest.mark.parametrize("dtype", [float, int, [("a", float), ("b", int)]], ids=["float", "int", "named"])
def test_masked_cells_are_missing(dtype):
    rng = np.random.default_rng(0)
    values, mask = rng.integers(0, 9, (80, 2)), rng.random((80, 2)) < 0.2
    plain, y = np.where(mask, np.nan, values), np.ma.array(Y, mask=np.arange(80) < 5)
    cells, hidden = (list(map(tuple, each)) if isinstance(dtype, list) else each for each in (values, mask))
    masked = np.ma.array(cells, dtype=dtype, mask=hidden)
    expected = regressor(**TINY).fit(plain, y.filled(np.nan)).predict(plain)
    np.testing.assert_allclose(regressor(**TINY).fit(masked, y).predict(masked), expected, rtol=1e-9)


def test_masked_dates_are_missing():
    days, mask = np.arange(80).astype("datetime64[D]").astype("datetime64[ns]"), np.arange(80) % 7 == 0
    fit = regressor(**TINY).fit(plain := pd.DataFrame({"day": pd.Series(days).mask(mask)}), Y)
    np.testing.assert_array_equal(fit.predict({"day": np.ma.array(days, mask=mask)}), fit.predict(plain))


@pytest.mark.parametrize("labels", [[0, 1, "c"], [2, 0, 1], [2019, 2020.5, None], [("a", 1), ("a", 2), ("b", 1)]])
def test_columns_match_by_label_whatever_its_type(labels):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=labels)
    fit = regressor(**TINY).fit(table, Y)
    np.testing.assert_array_equal(fit.predict(table.iloc[:, ::-1]), fit.predict(table))
    np.testing.assert_array_equal(fit.predict(table.to_numpy()), fit.predict(table))


def test_an_extra_column_with_a_number_for_a_label_does_not_switch_to_positions(model):
    shuffled = X.iloc[:, ::-1].copy()
    shuffled[0] = 1.0
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(X))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pl.from_arrow(arrow(X)).lazy(), r"Pass X.collect\(\)"),
        ({"size": [1, 2], "rooms": [1]}, "columns of 1 and of 2 rows"),
        ({"size": 1.0}, "has no column 'rooms'"),
        ({}, "0 rows"),
    ],
    ids=["lazy", "uneven", "incomplete", "empty"],
)
def test_a_container_that_is_no_table_is_explained(model, rows, message):
    with pytest.raises(es.InputError, match=message):
        model.predict(rows)


@pytest.mark.parametrize("given", [lambda X: X, lambda X: X.iloc[0].to_dict()], ids=["frame", "dict"])
def test_the_shortcut_for_a_few_rows_encodes_as_the_long_way_does(given):
    X, y = table(80)
    predictor = predictor_of(regressor(max_steps=5).fit(X.assign(count=np.arange(80) % 7), y))
    rows = X[:12].assign(count=3, colour=[" red", "RED", "NA", "", None, "mauve", *X.colour[6:12]], other="x")
    rows.loc[0, "a"], rows.loc[1, "b"] = 1e9, -40.0
    for start in range(len(rows)):
        new = given(rows[start:])
        columns = predictor.schema.read(as_new_table(new, "X"), "X", "")
        found = encoded_if_plain(new, predictor.schema, predictor.encoder)
        np.testing.assert_array_equal(found.values, predictor.encoder.encode(columns, "X"))
    for unplain in (rows.assign(a="1,5"), rows.assign(a=np.inf), rows.rename(columns=str.upper)):
        assert encoded_if_plain(given(unplain), predictor.schema, predictor.encoder) is None


@pytest.mark.parametrize(
    "convert",
    [lambda x: torch.tensor(x, requires_grad=True), lambda x: torch.tensor(x).bfloat16(), lambda x: x.astype(">f8")],
)
def test_tensors_and_arrays_of_any_kind_give_the_same_fit(convert):
    x = np.random.default_rng(0).integers(-60, 60, (40, 3)).astype(float)
    plain, converted = (regressor(**TINY).fit(each(x[:, :2]), each(x[:, 2])) for each in (np.array, convert))
    np.testing.assert_array_equal(converted.predict(convert(x[:, :2])), plain.predict(x[:, :2]))
