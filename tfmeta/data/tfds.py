"""Any image-classification data set of TensorFlow Datasets, with its splits pooled and divided by class."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfmeta.data import images
from tfmeta.data.cache import Entry, cached
from tfmeta.data.folder import complete_splits
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape
from tfmeta.errors import InputError


def load(name: str, data_dir: Path, shape: Shape) -> ImageSet:
    raise NotImplementedError
