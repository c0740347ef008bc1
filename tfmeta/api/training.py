"""Training on a user's own arrays or folder."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfmeta.api import inputs
from tfmeta.api.classifier import Classifier, load
from tfmeta.data.catalog import ARRAYS
from tfmeta.data.folder import complete_splits
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape, fit
from tfmeta.data.release import default_data_dir
from tfmeta.engine.jobs import complete_run
from tfmeta.engine.plan import plan_run
from tfmeta.errors import InputError, unknown_name
from tfmeta.methods import METHODS, settings_for
from tfmeta.run_folder import RunFolder
from tfmeta.settings import FLAGS, Settings


def train(
    images: inputs.Images,
    labels: Sequence | None = None,
    groups: Sequence | None = None,
    *,
    backbone: Any = None,
    run_dir: str | os.PathLike | None = None,
    **settings: Any,
) -> Classifier:
    """Trains, validates and tests as `tfmeta.run` does, whose flags are the `settings`.

    `backbone` is a name, or a Keras 3 model, which is trained in place. With a `run_dir` the run can be resumed.
    """
    for name in settings.keys() - (FLAGS.keys() - {"train"}):
        raise unknown_name("setting", name, FLAGS)
    network = None if isinstance(backbone, str) else backbone
    is_folder = labels is None and inputs.is_path(images)
    given = settings | {"train": (f"folder:{images}" if is_folder else ARRAYS,)}
    if backbone is not None:
        given["backbone"] = backbone if network is None else "own"
    own = {} if is_folder else {ARRAYS: _image_set(inputs.labelled(images, labels), groups, settings_for(**given))}
    plan = plan_run(given, default_data_dir(), own)
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(run_dir or scratch).expanduser())
        complete_run(plan, folder, network=network)
        return load(folder.path, network)


def _image_set(examples: Sequence[tuple[inputs.Source, Any]], groups: Sequence | None, settings: Settings) -> ImageSet:
    by_group = METHODS[settings.model].by_group
    if groups is not None and len(groups) != len(examples):
        raise InputError(f"There are {len(examples)} images but {len(groups)} groups. Give one for each image.")
    if by_group and groups is None and not settings.learn_groups:
        raise InputError(f"{settings.model} needs a group for each image. Give groups, or learn_groups=12.")
    pictures = [fit(source.open(), Shape(settings.image_size, settings.color)) for source, _ in examples]
    index = pd.DataFrame({"digest": [p.digest for p in pictures], "label": [str(label) for _, label in examples]})
    index = index.assign(row=index.index, split="train", group="" if groups is None else np.asarray(groups, str))
    held_out = "label" if not by_group else "source" if groups is None else "group"
    return complete_splits(ImageSet.of(ARRAYS, np.stack([p.pixels for p in pictures]), index), held_out)
