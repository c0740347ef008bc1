"""The failures that a command reports as one message, without a traceback."""

from collections.abc import Iterable


class InputError(Exception):
    """The settings or the files cannot be used. The message names the cause."""


class MissingExtraError(InputError):
    """An optional dependency is not installed."""

    def __init__(self, what: str, extra: str) -> None:
        super().__init__(what, extra)

    def __str__(self) -> str:
        return "{} needs an optional part of tfmeta. In its clone, run: pip install '.[{}]'".format(*self.args)


class DivergedError(Exception):
    """A training step was not finite."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    return InputError(f"Unknown {kind} {name!r}. Valid names: {', '.join(valid)}.")
