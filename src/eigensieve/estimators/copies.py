"""Noticing trusted rows that are not new evidence, and so would make the expected loss flatter."""

from collections import Counter

from scipy import stats

from eigensieve.modes.collectives import gathered
from eigensieve.sieve.labelled import Labelled

_BY_CHANCE = 1e-3


def copy_notices(train: Labelled, trusted: Labelled) -> list[str]:
    """Tables of a few coarse columns repeat rows by chance, so repeats count only beyond the training rows' own."""
    known, keys = Counter(_keys(train)), _keys(trusted)
    own = (sum(count for count in known.values() if count > 1), len(train), [key in known for key in keys])
    repeated, rows, found = zip(*gathered(own), strict=True)
    chance, copies = sum(repeated) / sum(rows), sum(map(any, zip(*found, strict=True)))
    notices = []
    if _too_many(copies, len(keys), chance):
        notices.append(
            f"{copies:,} of the {len(keys):,} trusted rows are copies of training rows, label and all. The model has "
            "seen their answers, so the expected loss will flatter it. Remove them from the training rows."
        )
    if trusted.groups is None and _too_many(repeats := len(keys) - len(set(keys)), len(keys), chance):
        notices.append(
            f"{repeats:,} of the {len(keys):,} trusted rows repeat another trusted row, so the expected loss will "
            "flatter the model. Remove the repeats, or put them in one group with --group (trusted_groups)."
        )
    return notices


def _keys(rows: Labelled) -> list[int]:
    return [hash(x.tobytes() + y.tobytes()) for x, y in zip(rows.x.numpy(), rows.targets.numpy(), strict=True)]


def _too_many(found: int, rows: int, chance: float) -> bool:
    return found > 0 and bool(stats.binom.sf(found - 1, rows, chance) < _BY_CHANCE)
