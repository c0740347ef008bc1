"""Handwritten digits and letters, a group for each writer, from the JSON files of LEAF (Caldas et al., 2018)."""

import json
import string
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tfmeta.data.cache import Entry
from tfmeta.data.image_set import ImageSet, in_hash_order
from tfmeta.data.images import Shape, fit
from tfmeta.data.release import Release
from tfmeta.errors import InputError

RELEASE = Release(
    "femnist", r"\.json$", "the JSON files that LEAF's FEMNIST scripts make (github.com/TalwalkarLab/leaf)"
)
CHARACTERS = string.digits + string.ascii_uppercase + string.ascii_lowercase
WRITERS = {"test": 35, "val": 50, "train": 262}
MIN_IMAGES = 100


def load(data_dir: Path, shape: Shape) -> ImageSet:
    """With more writers than the appendix's 347, some are left out. With fewer, each split shrinks alike."""
    pixels, index, _ = RELEASE.read(data_dir, shape, _characters)
    index = index.assign(group=index["path"].str[:-2], label=index["path"].str[-1])
    sizes = index["group"].value_counts()
    writers = in_hash_order(sizes.index[sizes >= MIN_IMAGES])
    share = min(1, len(writers) / sum(WRITERS.values()))
    splits = np.repeat(list(WRITERS), [max(1, round(count * share)) for count in WRITERS.values()])
    index["split"] = index["group"].map(dict(zip(writers, splits, strict=False)))
    return ImageSet.of("femnist", pixels, index.dropna(subset="split"))


def _characters(files: Iterable[tuple[str, bytes]], shape: Shape) -> Iterator[Entry]:
    for path, content in files:
        try:
            for writer, examples in json.loads(content)["user_data"].items():
                ink = np.uint8(np.round(255 * (1 - np.array(examples["x"])))).reshape(-1, 28, 28)
                for image, label in zip(ink, examples["y"], strict=True):
                    yield f"{writer}/{CHARACTERS[label]}", fit(Image.fromarray(image), shape)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"femnist's {path} is damaged, or not one of LEAF's files ({error!r}).") from None
