"""Data sets by name."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tfmeta.data import femnist, folder, glyphs, imagenet, omniglot, rotated_mnist, tfds, traffic
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape
from tfmeta.errors import InputError, unknown_name

Loader = Callable[[Path, Shape], ImageSet]

BY_CLASS: dict[str, Loader] = {
    "glyphs": glyphs.load,
    "omniglot": omniglot.load,
    "gtsrb": traffic.load_gtsrb,
    "tsrd": traffic.load_tsrd,
    "traffic": traffic.load_traffic,
    "mini_imagenet": imagenet.load_mini_imagenet,
    "dogs": imagenet.load_dogs,
    "mini_imagenet_dogs": imagenet.load_mini_imagenet_dogs,
}
BY_GROUP: dict[str, Loader] = {
    "glyphs": glyphs.load_by_font,
    "rotated_mnist": rotated_mnist.load,
    "femnist": femnist.load,
}
USERS_OWN = ("folder:", "tfds:")  # sets without a published split


def load_all(names: Iterable[str], data_dir: Path, shape: Shape, by_group: bool = False) -> dict[str, ImageSet]:
    """The sets under the names asked for. A set's own name says what it holds: `traffic` may be `gtsrb`."""
    names = list(dict.fromkeys(names))
    for name in names:  # all of them first, because loading can take minutes
        _check(name, by_group)
    return {name: _load(name, data_dir, shape, by_group) for name in names}


def _check(name: str, by_group: bool) -> None:
    valid = [*BY_GROUP, "folder:PATH"] if by_group else [*BY_CLASS, "folder:PATH", "tfds:NAME"]
    if name in valid or name.startswith("folder:" if by_group else USERS_OWN):
        return
    if name in BY_CLASS or name.startswith(USERS_OWN):
        raise InputError(f"{name} has no groups, which this model needs. Valid names: {', '.join(valid)}.")
    if name in BY_GROUP:
        raise InputError(f"{name} has no unseen classes, which this model needs. Valid names: {', '.join(valid)}.")
    raise unknown_name("data set", name, valid)


def _load(name: str, data_dir: Path, shape: Shape, by_group: bool) -> ImageSet:
    kind, _, argument = name.partition(":")
    if kind == "folder":
        return folder.load(argument, shape, by_group)
    if kind == "tfds":
        return tfds.load(argument, data_dir, shape)
    return (BY_GROUP if by_group else BY_CLASS)[name](data_dir, shape)
