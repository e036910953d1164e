import numpy as np
import pandas as pd
import pytest
import torch

import eigensieve as es
from eigensieve.estimators.suggestion import Lottery
from eigensieve.source.strata import strata, tightened
from samples import classifier, regressor, table

POOL, LABELS = table(500, seed=1, shift=1)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(*table(300))


def test_it_gives_distinct_positions_that_the_seed_decides(model):
    rows = model.suggest(POOL.set_axis(POOL.index[::-1]), 30)
    assert len(set(rows)) == 30
    assert np.array_equal(rows, model.suggest(POOL, 30, random_state=0))
    assert not np.array_equal(rows, model.suggest(POOL, 30, random_state=1))
    assert list(model.suggest(POOL[:7], 7)) == list(range(7))


def test_the_rows_are_the_pool_in_miniature(model):
    def misses(rows):
        sample = POOL.iloc[rows]
        return [
            LABELS.iloc[rows].mean() - LABELS.mean(),
            (sample["colour"] == "red").mean() - (POOL["colour"] == "red").mean(),
        ]

    suggested = [misses(model.suggest(POOL, 24, random_state=seed)) for seed in range(8)]
    random = [misses(np.random.default_rng(seed).permutation(500)[:24]) for seed in range(200)]
    assert (np.square(suggested).mean(0) < 0.4 * np.square(random).mean(0)).all()


def test_a_second_round_passes_over_the_first_even_from_a_file(model, tmp_path):
    first = model.suggest(POOL[:60], 40)
    es.save(regressor().fit(*table(300)).update(POOL.iloc[first], LABELS.iloc[first]), tmp_path / "model")
    updated = es.load(tmp_path / "model")
    assert sorted([*first, *updated.suggest(POOL[:60], 20)]) == list(range(60))
    with pytest.raises(es.InputError, match="20 rows besides 40 trusted ones, and 21 were asked for"):
        updated.suggest(POOL[:60], 21)


def test_equal_rows_are_passed_over_only_as_often_as_they_were_labelled():
    X = pd.DataFrame({"a": np.arange(200) % 2})
    model = regressor().fit(X, X["a"], X[:10], X["a"][:10])
    assert X["a"][model.suggest(X, 20)].sum() == 10


def test_a_large_pool_is_drawn_from_end_to_end(model):
    pool = pd.concat([POOL] * 2000, ignore_index=True)
    assert (np.histogram(model.suggest(pool, 80), 4, (0, 10**6))[0] > 8).all()


def test_the_lottery_does_not_depend_on_the_pieces():
    whole, lottery, held = Lottery(5, seed=3).draw(9000), Lottery(5, seed=3), np.zeros(0, int)
    for piece in np.split(np.arange(9000), [100, 5000]):
        held = np.r_[held, piece][lottery.draw(len(piece))]
    assert np.array_equal(held, whole)


def test_a_rare_class_gets_its_share_and_a_warning():
    (X, y), (pool, labels) = table(600, noise=0.1), table(1000, seed=1, noise=0.1)
    model = classifier(max_steps=200).fit(X, y > 2.4)
    with pytest.warns(UserWarning, match="Class 'True' is rare"):
        found = [(labels[model.suggest(pool, 40, random_state=seed)] > 2.4).sum() for seed in range(5)]
    assert all(abs(each - 40 * (labels > 2.4).mean()) < 1.5 for each in found)


@pytest.mark.parametrize(
    ("count", "message"), [(0, "n is 0"), (2.5, "n is 2.5"), (501, "has 500 rows"), (10**5, "at most")]
)
def test_a_bad_count_is_explained(model, count, message):
    with pytest.raises(es.InputError, match=message):
        model.suggest(POOL, count)


def test_strata_are_equal_groups_of_neighbours():
    values = torch.randperm(23).double()
    groups = values[strata(torch.column_stack([values, -2 * values]), 7)].sort().values
    assert torch.equal(groups[groups[:, 0].argsort()].flatten(), values[:21].sort().values)


def test_tightening_finds_clusters_that_straight_cuts_divide():
    generator = torch.Generator().manual_seed(0)
    cluster = torch.arange(7 * 20) % 7
    points = 3 * torch.randn(7, 10, generator=generator)[cluster] + torch.randn(140, 10, generator=generator)
    cut = strata(points, 7)
    assert cluster[cut].diff().any()
    assert not cluster[tightened(points, cut)].diff().any()


def test_tightening_keeps_every_row_and_never_loosens():
    points = torch.randn(4500, 4, generator=torch.Generator().manual_seed(0)).round()
    cut = strata(points, 1100)
    tight = tightened(points, cut)
    assert torch.equal(tight.flatten().sort().values, cut.flatten().sort().values)
    assert points[tight].var(1).sum() < points[cut].var(1).sum()


def test_among_many_classes_each_cluster_gets_its_share_of_typical_rows():
    rng = np.random.default_rng(0)
    centres, cluster = 2 * rng.normal(size=(8, 6)), np.arange(320) % 8
    offsets = rng.normal(size=(2, 320, 6)) * rng.uniform(0.2, 1, size=(2, 320, 1))
    X, pool = centres[cluster] + offsets
    model = classifier().fit(X, cluster)
    assert sorted(cluster[model.suggest(pool, 8)]) == list(range(8))
    chosen = np.array([model.suggest(pool, 32, random_state=seed) for seed in range(3)])
    from_centre = np.linalg.norm(offsets[1], axis=1)
    assert from_centre[chosen].mean() < np.quantile(from_centre, 0.38)


def test_three_classes_get_their_shares_though_one_is_rare():
    (X, y), (pool, labels) = table(600, noise=0.1), table(1000, seed=1, noise=0.1)
    cuts = [0.3, 2.4]
    model, classes = classifier(max_steps=200).fit(X, np.digitize(y, cuts)), np.eye(3)[np.digitize(labels, cuts)]
    with pytest.warns(UserWarning, match="Class '2' is rare"):
        suggested = np.array([classes[model.suggest(pool, 40, random_state=seed)].sum(0) for seed in range(5)])
    due = 40 * classes.mean(0)
    assert (np.square(suggested - due).mean(0) < 0.5 * due * (1 - due / 40)).all()  # random rows' variance, halved
