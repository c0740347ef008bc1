"""The failures that a command reports as one message, without a traceback."""

from collections.abc import Iterable


class InputError(Exception):
    """The settings or the files cannot be used. The message names the cause."""


class DivergedError(Exception):
    """A training step was not finite."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    return InputError(f"Unknown {kind} {name!r}. Valid names: {', '.join(valid)}.")
