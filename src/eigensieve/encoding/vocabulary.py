"""Texts as TF-IDF vectors of hashed terms. A model file holds the hashes, and so no words.

The terms are words, pairs of words, runs of 3 and 4 letters, and the whole cell. The last makes a ridge on these
vectors a shrunk mean for each category.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

WORDS, WHOLE_CELL = 0, 3  # two of the kinds of term
HASHES = 2**24  # of each kind; single precision holds such a whole number exactly
_MOST_TERMS = 2**17
# In scripts without spaces, such as Chinese and Thai, each character counts as a word. So does an emoji.
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff\U0001f300-\U0001faff"
_PUNCTUATION = r"\s!-/:-@\[-`{-~" + "\u00a1-\u00bf\u060c\u0964\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
_WORD = f"[{_UNSPACED}]|[^{_UNSPACED}{_PUNCTUATION}]+"
_KINDS: list[dict[str, Any]] = [
    {"token_pattern": _WORD},
    {"token_pattern": _WORD, "ngram_range": (2, 2)},
    {"analyzer": "char_wb", "ngram_range": (3, 4)},
    {"token_pattern": r"(?s).+"},
]


def count_terms(texts: Sequence[str]) -> Any:
    """A sparse matrix of (texts, kinds * HASHES)."""
    from sklearn.feature_extraction.text import HashingVectorizer  # only a model with text waits for the import

    shared = {"n_features": HASHES, "alternate_sign": False, "norm": None, "dtype": np.float32}
    return scipy.sparse.hstack([HashingVectorizer(**shared, **kind).transform(texts) for kind in _KINDS], format="csr")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    terms: NDArray[np.int32]  # ascending: the commonest of those that two rows or more have
    idf: NDArray[np.float16]  # of each, and last that of any other

    @classmethod
    def of(cls, counts: Any) -> Self:
        terms, rows = np.unique(counts.indices, return_counts=True)
        kept = np.sort(np.argsort(-rows, kind="stable")[: min((rows > 1).sum(), _MOST_TERMS)])
        idf = 1 + np.log((1 + counts.shape[0]) / (1 + np.r_[rows[kept], 1]))
        return cls(terms[kept].astype(np.int32), idf.astype(np.float16))

    def places(self, terms: NDArray[np.integer]) -> NDArray[np.intp]:
        """Among those that it holds, or -1."""
        places = self.terms.searchsorted(terms)
        return np.where(np.r_[self.terms, -1][places] == terms, places, -1)

    def vectors(self, counts: Any) -> Any:
        """A sparse matrix of (texts, terms). With its unknown terms, each kind of a text's terms has a length of 1."""
        entries = counts.tocoo()
        places, parts = self.places(entries.col), entries.row * len(_KINDS) + entries.col // HASHES
        values, known = (1 + np.log(entries.data)) * self.idf[places], places >= 0
        values /= np.sqrt(np.bincount(parts, values**2))[parts]
        shape = counts.shape[0], len(self.terms)
        return scipy.sparse.csr_array((values[known], (entries.row[known], places[known])), shape=shape)
