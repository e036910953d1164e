"""What a model file and a report may show: no readable value that only a few rows share."""

import hashlib

FEWEST_SHARING = 5  # rows; the same number of them make a mean that may be shown
_HIDDEN = "\0"  # no cell starts so


def hidden(text: str) -> str:
    """A hash of 24 bits: enough to know the text again, and too few to read it back."""
    return _HIDDEN + hashlib.blake2b(text.encode(errors="replace"), digest_size=3).hexdigest()


def is_hidden(text: str) -> bool:
    return text.startswith(_HIDDEN)
