"""Data sets by name."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tfmeta.data import (
    cifar10,
    femnist,
    folder,
    glyphs,
    imagenet,
    omniglot,
    rotated_mnist,
    tfds,
    tiny_imagenet,
    traffic,
)
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape
from tfmeta.errors import InputError, unknown_name

Loader = Callable[[Path, Shape], ImageSet]

BY_CLASS: dict[str, Loader] = {
    "glyphs": glyphs.load,
    "omniglot": omniglot.load,
    "omniglot_lake": omniglot.load_lakes_split,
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
    "cifar10_c": cifar10.load_corrupted,
    "tiny_imagenet_c": tiny_imagenet.load_corrupted,
}
BRIGHT_INK = ("glyphs", "omniglot", "omniglot_lake", "rotated_mnist", "femnist")
ARRAYS = "arrays"  # a set that the Python API was given
USERS_OWN = ("folder:", "tfds:", ARRAYS)  # sets without a published split
_LEARN = "add --learn_groups=12."


def load_all(
    names: Iterable[str], data_dir: Path, shape: Shape, by_group: bool = False, needs_groups: bool = True
) -> dict[str, ImageSet]:
    """The sets under the names asked for. A set's own name says what it holds: `traffic` may be `gtsrb`.

    `by_group` gives all splits the same classes. They hold out groups or, if there are none, images.
    """
    names = list(dict.fromkeys(names))
    for name in names:  # all of them first, because loading can take minutes
        _check(name, by_group, needs_groups)
    sets = {name: _load(name, data_dir, shape, by_group) for name in names}
    if by_group and needs_groups and (flat := [name for name, data in sets.items() if not data.has_groups]):
        raise InputError(f"{flat[0]} has no groups. Lay it out as group/class/image, or {_LEARN}")
    return sets


def _check(name: str, by_group: bool, needs_groups: bool) -> None:
    if name.startswith(ARRAYS):
        raise InputError(f"{name} stands for images that were given in Python. Name a data set or folder:PATH instead.")
    grouped, others = [*BY_GROUP, "folder:PATH"], [*BY_CLASS, "folder:PATH", "tfds:NAME"]
    valid = list(dict.fromkeys(grouped + others * (not needs_groups))) if by_group else others
    if name in valid or name.startswith("folder:" if by_group and needs_groups else USERS_OWN):
        return
    if name in BY_CLASS or name.startswith(USERS_OWN):
        raise InputError(f"{name} has no groups, which this model needs. Choose from {', '.join(valid)}, or {_LEARN}")
    if name in BY_GROUP:
        raise InputError(f"{name} has no unseen classes, which this model needs. Valid names: {', '.join(valid)}.")
    raise unknown_name("data set", name, valid)


def _load(name: str, data_dir: Path, shape: Shape, by_group: bool) -> ImageSet:
    kind, _, argument = name.partition(":")
    if kind == "folder":
        return folder.load(argument, shape, by_group)
    if by_group and name in BY_GROUP:
        return BY_GROUP[name](data_dir, shape)
    data = tfds.load(argument, data_dir, shape) if kind == "tfds" else BY_CLASS[name](data_dir, shape)
    return folder.complete_splits(data.with_index(data.index.assign(split="train")), "source") if by_group else data
