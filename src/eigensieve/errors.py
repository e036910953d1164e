"""The error for a mistake that the user can put right."""


class InputError(ValueError):
    """Data, a file or an argument cannot be used. The message says what was seen and what to change."""


class PeerError(InputError):
    """Another process of the same job met an error, and reports it itself."""
