"""A user's class folders, unpacked or archived, perhaps inside group folders, perhaps inside train/val/test."""

import itertools
import logging
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import pandas as pd

from tfmeta.data import files
from tfmeta.data.cache import read_pictures
from tfmeta.data.image_set import SPLITS, ImageSet, in_hash_order
from tfmeta.data.images import IMAGE_FILE, Shape
from tfmeta.errors import InputError

_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"} | {s: s for s in SPLITS}
_USUAL_WAY = 5
_log = logging.getLogger(__name__)


def load(path: str, shape: Shape, by_group: bool = False) -> ImageSet:
    root = Path(path).expanduser()
    if not path or not root.exists():
        raise InputError(f"folder:{path} does not exist.")
    if root.is_file() and not files.is_archive(root):
        raise InputError(f"folder:{path} is neither a folder nor a .zip or .tar archive.")
    pixels, index, _ = read_pictures(root, files.find(root, IMAGE_FILE), IMAGE_FILE, shape)
    if index.empty:
        raise InputError(f"folder:{path} holds no images. It needs one folder of images for each class.")

    folder = index["path"].str.rpartition("/")[0]
    places = places_of(set(folder))
    if not places:
        raise InputError(f"folder:{path} has no class folders. It needs a folder of images for each of 2 or more.")
    placed = folder.isin(places)
    if not placed.all():
        _log.warning("Leaving out images that are in no class folder, such as %s", index["path"][~placed].iloc[0])
    index = index[placed].join(pd.DataFrame.from_dict(places, "index", columns=["split", "label"]), on=folder[placed])
    if by_group:
        group, _, label = (index["label"].str.rpartition("/")[part] for part in range(3))
        if (group == "").any() and (group != "").any():
            raise InputError(f"folder:{path} has the class {label[group == ''].iloc[0]} outside any group's folder.")
        data = ImageSet.of(f"folder:{path}", pixels, index.assign(group=group, label=label))
        return complete_splits(data, "group" if data.has_groups else "source")
    if index.groupby("label")["split"].nunique().max() > 1:
        _log.warning("The splits of folder:%s share classes. A test needs unseen ones, so they are split anew.", path)
        index["split"] = "train"
    return complete_splits(ImageSet.of(f"folder:{path}", pixels, index))


def complete_splits(data: ImageSet, held_out: str = "label") -> ImageSet:
    """Makes the missing one of val and test, or both, from the training classes, groups or sources.

    Each takes a fifth of them. It takes one group at least, or five classes, as long as training keeps as many.
    """
    index = data.index.copy()
    missing = [split for split in ("test", "val") if not (index["split"] == split).any()]
    is_training = index["split"] == "train"
    names = in_hash_order(index[held_out][is_training])
    share = max(len(names) // 5, min(_USUAL_WAY if held_out == "label" else 1, len(names) // (len(missing) + 1)))
    for position, split in enumerate(missing):
        index.loc[is_training & index[held_out].isin(names[position * share : (position + 1) * share]), "split"] = split
    return data.with_index(index)


def places_of(folders: set[str]) -> dict[str, tuple[str, str]]:
    """The split and class of each folder of images. A class is the topmost folder that holds images."""
    below = _below_common_folder(folders)
    named = {folder: _SPLIT_NAMES.get(parts[0].lower()) for folder, parts in below.items()}
    has_splits = all(named.values()) and any(len(parts) > 1 for parts in below.values())
    if has_splits:
        below = {folder: parts[1:] for folder, parts in below.items() if parts[1:]}
    holding = set(below.values())
    return {
        folder: (
            (has_splits and named[folder]) or "train",
            "/".join(next(parts[:n] for n in range(1, len(parts) + 1) if parts[:n] in holding)),
        )
        for folder, parts in below.items()
    }


def _below_common_folder(folders: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Each folder's path from where they first branch, as archives often wrap everything in one folder."""
    parts = {folder: PurePosixPath(folder).parts for folder in folders}
    while len(parts) > 1:
        depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, zip(*parts.values(), strict=False))))
        parts = {folder: path[depth:] for folder, path in parts.items() if path[depth:]}
        if len({path[0] for path in parts.values()}) > 1:
            return parts
    return {}
