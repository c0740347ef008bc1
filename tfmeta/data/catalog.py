"""Data sets by name."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tfmeta.data import folder, glyphs, imagenet, omniglot, tfds, traffic
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape
from tfmeta.errors import unknown_name

NAMED: dict[str, Callable[[Path, Shape], ImageSet]] = {
    "glyphs": glyphs.load,
    "omniglot": omniglot.load,
    "gtsrb": traffic.load_gtsrb,
    "tsrd": traffic.load_tsrd,
    "traffic": traffic.load_traffic,
    "mini_imagenet": imagenet.load_mini_imagenet,
    "dogs": imagenet.load_dogs,
    "mini_imagenet_dogs": imagenet.load_mini_imagenet_dogs,
}
USERS_OWN = ("folder:", "tfds:")  # sets without a published split


def load_all(names: Iterable[str], data_dir: Path, shape: Shape) -> dict[str, ImageSet]:
    """The sets under the names asked for. A set's own name says what it holds: `traffic` may be `gtsrb`."""
    names = list(dict.fromkeys(names))
    for name in names:  # all of them first, because loading can take minutes
        if name not in NAMED and not name.startswith(USERS_OWN):
            raise unknown_name("data set", name, [*NAMED, "folder:PATH", "tfds:NAME"])
    return {name: _load(name, data_dir, shape) for name in names}


def _load(name: str, data_dir: Path, shape: Shape) -> ImageSet:
    kind, _, argument = name.partition(":")
    if kind == "folder":
        return folder.load(argument, shape)
    if kind == "tfds":
        return tfds.load(argument, data_dir, shape)
    return NAMED[name](data_dir, shape)
