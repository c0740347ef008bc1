"""All that a run needs in order to go on exactly, as one file of plain arrays."""

import dataclasses
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from tfmeta.atomic import replacing
from tfmeta.errors import InputError


@dataclasses.dataclass
class Progress:
    """Tasks and noise are functions of the step, so there is no random state to keep."""

    step: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_accuracy: float = -1.0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)


def save(path: Path, progress: Progress, variables: Sequence[keras.Variable]) -> None:
    with replacing(path) as partial:
        text = np.frombuffer(json.dumps(vars(progress)).encode(), np.uint8)
        np.savez(partial, *(variable.numpy() for variable in variables), progress=text)


def restore(path: Path, variables: Sequence[keras.Variable]) -> Progress:
    try:
        with path.open("rb") as stream, np.load(stream) as stored:
            for index, variable in enumerate(variables):
                variable.assign(stored[f"arr_{index}"])
            return Progress(**json.loads(stored["progress"].tobytes()))
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"The checkpoint {path} is damaged. Delete it to train this run from the start.") from error
