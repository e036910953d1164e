import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from eigensieve.encoding.text import LONGEST_CELL
from samples import brier, classifier, mse, regressor, table

SCRIPTS = {
    "latin": (["flat", "quiet", "near", "station", "small", "bright", "old", "new", "floor", "park"], "seaview", " "),
    "cyrillic": (["дом", "тихий", "рядом", "вокзал", "малый", "старый", "новый", "этаж", "парк"], "море", " "),
    "chinese": (["公寓", "安静", "附近", "车站", "小型", "明亮", "老旧", "全新", "楼层", "公园"], "海景", ""),
    "hindi": (["मकान", "शांत", "पास", "स्टेशन", "छोटा", "उजला", "पुराना", "नया", "मंज़िल", "बाग"], "समुद्र", " "),
}


def adverts(rows, seed, script="latin", pools=0.0):
    """A view adds 40. A pool adds 60, and only some tables have any."""
    (filler, view, space), rng = SCRIPTS[script], np.random.default_rng(seed)
    has_view, has_pool = rng.random((2, rows)) < [[0.4], [pools]]
    texts = [
        space.join([*rng.choice(filler, 5), *[view] * int(a), *["pool"] * int(b)])
        for a, b in zip(has_view, has_pool, strict=True)
    ]
    X = pd.DataFrame({"advert": texts, "a": rng.normal(size=rows)})
    return X, 100 + 40 * has_view + 60 * has_pool + rng.normal(0, 2, rows)


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_word_counts_in_any_script_and_is_not_in_the_file(script, tmp_path):
    es.save(regressor().fit(*adverts(400, 0, script)), tmp_path / "model")
    model, (X, y) = es.load(tmp_path / "model"), adverts(400, 1, script)
    assert mse(model, X, y) < 30
    assert list(model.report_.importances) == ["advert", "a"]
    word, content = SCRIPTS[script][1], (tmp_path / "model").read_bytes()
    assert word.encode() not in content
    assert word.encode("unicode_escape") not in content
    assert np.isfinite(model.predict_interval(X[:3].assign(advert=[None, "", "🦆 wholly new"]))).all()


def test_trusted_rows_teach_a_new_word():
    model, (X, y) = regressor().fit(*adverts(400, 0)), adverts(400, 2, pools=0.3)
    assert mse(model.update(*adverts(40, 1, pools=0.3)), X, y) < 0.1 * 60**2 * 0.3 * 0.7
    assert model.check(X) == []
    assert len(model.check(X.assign(advert="station"))) == 1
    assert len(set(model.suggest(X, 10))) == 10


def test_a_corrected_model_learns_words_too():
    (X, y), (new, labels) = adverts(50, 1), adverts(300, 2)
    assert mse(es.CorrectedRegressor("a").fit(X, y, new), new, labels) < 40


def test_classes_from_text_alone():
    (X, y), (new, labels) = adverts(300, 0), adverts(300, 1)
    assert brier(classifier().fit(X[["advert"]], y > 120), new[["advert"]], labels > 120) < 0.02


def test_every_one_of_many_categories_counts():
    effects = np.random.default_rng(5).normal(0, 30, 600)

    def sales(each, seed):
        shops = np.repeat(np.arange(600), each)
        return pd.DataFrame({"shop": [f"shop{i}" for i in shops]}), effects[shops] + np.random.default_rng(seed).normal(
            size=len(shops)
        )

    model = regressor().fit(*sales(4, 0))
    assert mse(model, *sales(1, 1)) < 0.1 * 30**2
    low, high = model.predict_interval(pd.DataFrame({"shop": ["shop1", "elsewhere"]})).T
    assert (high - low)[1] > max(1.5 * (high - low)[0], 2.5 * 30)


@pytest.mark.parametrize("copies", ["none", "training", "trusted"])
def test_no_label_leaks_through_names(copies):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "name": [" ".join("".join(rng.choice(list("abcdefghik"), 5)) for _ in range(2)) for _ in range(300)],
            "a": rng.normal(size=300),
        }
    )
    y = pd.Series(rng.normal(size=300))
    given = (pd.concat([X] * 2), pd.concat([y] * 2)) if copies == "training" else (X, y)
    report = regressor().fit(*given, *((X[:60], y[:60]) if copies == "trusted" else ())).report_
    assert report.expected_loss.value > 0.9 * report.constant_loss


def test_names_do_no_harm():
    def named(rows, seed):
        (X, y), rng = table(rows, seed), np.random.default_rng(seed)
        return X.assign(name=["".join(rng.choice(list("abcdefghik"), 7)) for _ in range(rows)]), y

    (X, y), (new, labels) = named(800, 0), named(1000, 1)
    without = mse(regressor(max_steps=300).fit(X.drop(columns="name"), y), new, labels)
    assert mse(regressor(max_steps=300).fit(X, y), new, labels) < 1.1 * without


def test_a_cell_past_the_limit_is_refused():
    X, y = adverts(40, 0)
    X.loc[6, "advert"] = "word " * (LONGEST_CELL // 4)
    with pytest.raises(es.InputError, match=r"row 7, column 'advert'.*limit is 200,000"):
        regressor().fit(X, y)


@pytest.mark.parametrize("cells", [[f"A{i}" for i in range(40)], [None] * 40, [1.0] * 40])
def test_a_table_with_no_usable_column_is_refused(cells):
    with pytest.raises(es.InputError, match=r"(?i)no column"):
        regressor().fit(pd.DataFrame({"code": cells}), np.arange(40.0))
