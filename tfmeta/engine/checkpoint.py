"""All that a run needs in order to go on exactly, as one file of plain arrays."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import keras

from tfmeta.arrays import read_arrays, write_arrays
from tfmeta.errors import InputError


@dataclasses.dataclass
class Progress:
    """Tasks and noise are functions of the step, so there is no random state to keep."""

    step: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_accuracy: float = -1.0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    unlogged: list[dict[str, float]] = dataclasses.field(default_factory=list)  # the steps since the last row


def save(path: Path, progress: Progress, variables: Sequence[keras.Variable]) -> None:
    write_arrays(path, [variable.numpy() for variable in variables], progress=vars(progress))


def restore(path: Path, variables: Sequence[keras.Variable]) -> Progress:
    try:
        arrays, progress = read_arrays(path, "progress")
        for variable, array in zip(variables, arrays, strict=True):
            variable.assign(array)
        return Progress(**progress)
    except (ValueError, TypeError) as error:
        raise InputError(f"The checkpoint {path} is damaged. Delete it to train this run from the start.") from error
