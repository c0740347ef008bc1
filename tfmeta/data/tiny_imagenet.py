"""Tiny ImageNet (Le and Yang, 2015), and Tiny ImageNet-C. Its validation images are the test set here."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tfmeta.data import corrupted, files
from tfmeta.data.cache import read_pictures
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import IMAGE_FILE, Shape
from tfmeta.data.release import Release
from tfmeta.errors import InputError

RELEASE = Release(
    "tiny_imagenet",
    rf"(?:^|/)(?:train/(?P<label>[^/]+)/images|val/images)/(?P<filename>[^/]+{IMAGE_FILE})|val_annotations\.txt$",
    "tiny-imagenet-200.zip, from cs231n.stanford.edu,",
)
SHAPE = Shape(64, color=True)
_GROUPS = "|".join(f"{name}/{severity}" for name, severity in corrupted.GROUPS["test"])
_OFFICIAL = rf"(?:^|/)({_GROUPS})/([^/]+)/[^/]+{IMAGE_FILE}"


def load_clean(data_dir: Path, shape: Shape = SHAPE) -> ImageSet:
    pixels, index, lists = RELEASE.read(data_dir, shape)
    lines = (line.split() for content in lists.values() for line in content.decode("utf-8-sig", "replace").splitlines())
    listed = {fields[0]: fields[1] for fields in lines if len(fields) > 1}
    is_test = index["label"].isna()
    index["label"] = index["label"].fillna(index["filename"].map(listed))
    if is_test.nunique() < 2 or index["label"].isna().any():
        raise InputError(f"tiny_imagenet lacks train/, val/ or some of val_annotations.txt. {RELEASE.advice(data_dir)}")
    return ImageSet.of("tiny_imagenet", pixels, index.assign(split=is_test.map({False: "train", True: "test"})))


def load_corrupted(data_dir: Path, shape: Shape) -> ImageSet:
    root = data_dir / "tiny_imagenet_c"
    sources = files.find(root, f"{_OFFICIAL}|{files.ARCHIVE_FILE}")
    official = corrupted.Official(sources, lambda: _official(root, sources))
    return corrupted.load("tiny_imagenet_c", load_clean(data_dir), 2000, official, shape, jpeg_quality=85)


def _official(root: Path, sources: Sequence[Path]) -> Iterator[tuple[corrupted.Group, ImageSet]]:
    """They are laid out as corruption/severity/class/image."""
    if sources:
        pixels, index, _ = read_pictures(root, sources, _OFFICIAL, SHAPE)
        index[["group", "label"]] = index["path"].str.extract(_OFFICIAL)
        for group, rows in index.groupby("group"):
            yield (group[:-2], int(group[-1])), ImageSet.of(group, pixels, rows)
