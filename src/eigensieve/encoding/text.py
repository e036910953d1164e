"""A column of free text, or of too many categories to give each a column."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.encoding.categories import MOST_LEVELS
from eigensieve.encoding.columns import Column, Values
from eigensieve.encoding.numbers import LINEAR_UP_TO
from eigensieve.encoding.profiles import Profile
from eigensieve.encoding.vocabulary import HASHES, WHOLE_CELL, WORDS, Vocabulary, count_terms
from eigensieve.errors import InputError
from eigensieve.reading.cells import as_codes, count_spellings, holds, mixture_notices

WORD_SLOTS = 32  # of a cell's words, so many reach the correction
LONGEST_CELL = 200_000  # characters
_FEWEST_UNIQUE, _SHARE_UNIQUE = 10, 0.1  # cells that no other repeats
_TOPICS, _TOPIC_TERMS, _TOPIC_ROWS, _ROWS_A_TOPIC = 12, 2**15, 20_000, 50
_CHUNK_ROWS = 10_000
_TOPIC_SIZE = 0.5  # in deviations of an ordinary column, so that the topics together do not drown the others


@dataclass(frozen=True, eq=False)
class Projection:
    """Of TF-IDF vectors on a few directions. Half precision keeps the model file small."""

    terms: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))  # places in the vocabulary
    weights: NDArray[np.float16] = field(default_factory=lambda: np.zeros((0, 0), np.float16))  # (terms, directions)
    centres: tuple[float, ...] = ()

    def __call__(self, vectors: Any) -> NDArray[np.float32]:
        return vectors[:, self.terms] @ self.weights.astype(np.float32) - np.array(self.centres, np.float32)


@dataclass(frozen=True, eq=False)
class TextColumn(Column):
    """The source model sees its leading topics, and its scores: what a ridge on its terms predicts of the label.

    The correction also sees its words themselves, known or new, as hashes with weights.
    """

    vocabulary: Vocabulary
    topics: Projection
    are_codes: bool  # whether most cells repeat another, so that a new one is a new category
    scores: Projection = field(default_factory=Projection)  # `source/text_scores.py` learns them

    @classmethod
    def learn(cls, position: int, cells: pd.Series, where: str, notices: list[str]) -> Self | None:
        if holds(cells) != "text":
            return None
        rows = np.array([count for text, count in count_spellings(cells).items() if text])
        unique = int((rows == 1).sum())
        if len(rows) <= MOST_LEVELS and unique < max(_FEWEST_UNIQUE, _SHARE_UNIQUE * rows.sum()):
            return None
        notices += mixture_notices(cells, where)
        counts = _counted(_texts(cells, where))
        vocabulary = Vocabulary.of(counts)
        return cls(position, vocabulary, _topics(vocabulary.vectors(counts)), bool(unique < rows.sum() / 2))

    def extended(self, cells: pd.Series, where: str, notices: list[str]) -> Self:
        return self

    @property
    def outputs(self) -> Sequence[str]:
        return [*self.continuous, "empty", *self.levels_shown, *self.raw]

    @property
    def continuous(self) -> Sequence[str]:
        return [*self.score_names, *(f"topic {place + 1}" for place in range(len(self.topics.centres)))]

    @property
    def score_names(self) -> list[str]:
        return [f"score {place + 1}" for place in range(len(self.scores.centres))]

    @property
    def levels_shown(self) -> Sequence[str]:
        return ["known"] * self.are_codes

    @property
    def raw(self) -> Sequence[str]:
        return [f"{part} {slot}" for part in ("word", "weight") for slot in range(WORD_SLOTS)]

    def read(self, cells: pd.Series, where: str) -> Values:
        return _texts(cells, where)

    def vectors(self, texts: Values) -> Any:
        return self.vocabulary.vectors(_counted(texts))

    def transform(self, values: Values) -> NDArray[np.float32]:
        codes, texts = pd.factorize(values)
        return np.concatenate([self._encoded(some) for some in np.array_split(texts, len(texts) // _CHUNK_ROWS + 1)])[
            codes
        ]

    def profile(self, name: str, values: Values, most: int) -> Profile:
        topics = [f"topic {place + 1}" for place in range(len(self.topics.centres))] or ["any text"]
        return Profile.of_categories(name, self._nearest_topics(values), ["", *topics])

    def counted(self, profile: Profile, cells: pd.Series, where: str) -> Values:
        return self._nearest_topics(self.read(cells, where))

    def _encoded(self, texts: Values) -> NDArray[np.float32]:
        vectors = self.vocabulary.vectors(counts := _counted(texts))
        is_known = (vectors @ (self.vocabulary.terms // HASHES == WHOLE_CELL) > 0) | (texts == "")
        quantities = squashed(np.column_stack([self.scores(vectors), self.topics(vectors)]))
        parts = [quantities, texts == "", *[is_known] * self.are_codes, *self._words(counts)]
        return np.column_stack(parts).astype(np.float32)

    def _words(self, counts: Any) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """A long text keeps the words with the lowest hashes, so that two such texts keep the same ones."""
        counts.sort_indices()
        entries, (hashes, weights) = counts.tocoo(), np.zeros((2, counts.shape[0], WORD_SLOTS), np.float32)
        slots = np.arange(counts.nnz) - counts.indptr[entries.row]
        kept = (entries.col // HASHES == WORDS) & (slots < WORD_SLOTS)
        at, terms = (entries.row[kept], slots[kept]), entries.col[kept]
        hashes[at], weights[at] = terms, self.vocabulary.idf[self.vocabulary.places(terms)]
        return hashes, weights / np.linalg.norm(weights, axis=1, keepdims=True).clip(min=1)

    def _nearest_topics(self, texts: Values) -> NDArray[np.intp]:
        """Counted from 1, with 0 for an empty cell."""
        topics = self.topics(self.vectors(texts)) if self.topics.centres else np.zeros((len(texts), 1))
        return np.where(texts == "", 0, 1 + topics.argmax(1))


def squashed(standard: NDArray[Any]) -> NDArray[Any]:
    return LINEAR_UP_TO * np.arcsinh(standard / LINEAR_UP_TO)


def _texts(cells: pd.Series, where: str) -> Values:
    codes, spellings = as_codes(cells)
    if (too_long := np.array([len(text) > LONGEST_CELL for text in spellings], dtype=bool)[codes]).any():
        raise InputError(
            f"{where}, row {cells.index[too_long.argmax()] + 1}, column {cells.name!r}: the cell has "
            f"{len(spellings[codes[too_long.argmax()]]):,} characters, and the limit is {LONGEST_CELL:,}. Shorten it, "
            "and check that its quotes are closed."
        )
    return np.array(spellings, dtype=object)[codes]


def _counted(texts: Values) -> Any:
    """Each distinct text is split only once."""
    codes, distinct = pd.factorize(texts)
    return count_terms([*distinct, ""])[codes]


def _topics(vectors: Any) -> Projection:
    """Latent semantic analysis, on the commonest terms."""
    from sklearn.decomposition import TruncatedSVD

    vectors = vectors[:: vectors.shape[0] // _TOPIC_ROWS + 1]
    terms = np.sort(np.argsort(-np.bincount(vectors.indices, minlength=vectors.shape[1]), kind="stable")[:_TOPIC_TERMS])
    if (count := min(_TOPICS, vectors.shape[0] // _ROWS_A_TOPIC, len(terms) - 1)) < 1:
        return Projection()
    values = (analysis := TruncatedSVD(count, random_state=0)).fit_transform(vectors[:, terms])
    scales = _TOPIC_SIZE / values.std(0).clip(min=0.01)
    weights = (analysis.components_.T * scales).astype(np.float16)
    return Projection(terms.astype(np.int32), weights, tuple((values.mean(0) * scales).tolist()))
