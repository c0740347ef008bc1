"""A data set under the corruptions of ARM's appendix B.3. A group is one corruption at one severity."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfmeta.data import corruptions
from tfmeta.data.cache import Entry, cached
from tfmeta.data.image_set import SPLITS, ImageSet
from tfmeta.data.images import Picture, Shape, fit

_log = logging.getLogger(__name__)
Group = tuple[str, int]


def _groups(names: str, *others: Group) -> list[Group]:
    return [*((name, severity) for name in names.split() for severity in corruptions.SEVERITIES), *others]


GROUPS = {
    "train": _groups(
        "gaussian_noise shot_noise defocus_blur glass_blur zoom_blur snow frost brightness contrast pixelate",
        *((name, severity) for name in ("spatter", "jpeg_compression") for severity in (1, 2, 3)),
    ),
    "val": _groups("speckle_noise gaussian_blur saturate", ("spatter", 4), ("jpeg_compression", 5)),
    "test": _groups("impulse_noise motion_blur fog elastic_transform", ("spatter", 5), ("jpeg_compression", 4)),
}
TEST_IMAGES = 3000  # a group


class Official(NamedTuple):
    """The published test images, of which a user may have all, some or none."""

    sources: Sequence[Path]
    read: Callable[[], Iterator[tuple[Group, ImageSet]]]


def load(
    name: str, clean: ImageSet, images_per_group: int, official: Official, shape: Shape, jpeg_quality: int = 0
) -> ImageSet:
    """`clean` is at its own size, in colour. Validation takes a tenth of its training images."""
    counts = {"train": images_per_group, "val": images_per_group, "test": TEST_IMAGES}

    def generated(split: str, pool: ImageSet, group: Group) -> Iterator[Entry]:
        from tfmeta.data.corruptions.digital import through_jpeg

        seed = [list(SPLITS).index(split), GROUPS[split].index(group)]
        chosen = _choose(pool, counts[split], seed)
        images = corruptions.corrupt(pool.images(chosen), *group, seed)
        return entries(
            split, group, "generated", pool, chosen, through_jpeg(images, jpeg_quality) if jpeg_quality else images
        )

    def entries(
        split: str, group: Group, origin: str, pool: ImageSet, chosen: np.ndarray, images: np.ndarray
    ) -> Iterator[Entry]:
        group_name, is_native = "{}_{}".format(*group), shape == (images.shape[1], True)
        for row, image in zip(pool.index.iloc[chosen].itertuples(), images, strict=True):
            pixels = image if is_native else fit(Image.fromarray(image), shape).pixels
            yield f"{split}/{group_name}/{origin}/{row.label}", Picture(pixels, f"{row.digest}@{group_name}")

    def produce() -> Iterator[Entry]:
        found = set()
        for group, pool in official.read():
            found.add(group)
            chosen = _choose(pool, TEST_IMAGES, [GROUPS["test"].index(group)])
            yield from entries("test", group, "official", pool, chosen, pool.images(chosen))
        for split, pool in _pools(clean).items():
            for group in GROUPS[split]:
                yield from () if group in found else generated(split, pool, group)

    sources = [*official.sources, Path(__file__), *sorted(Path(corruptions.__file__).parent.glob("*.py"))]
    key = [name, clean.fingerprint(), images_per_group, [str(source.resolve()) for source in official.sources]]
    pixels, index, _ = cached(name, key, sources, shape, produce)
    index[["split", "group", "origin", "label"]] = index["path"].str.split("/", n=3, expand=True)
    for split, size in index.groupby(["split", "group"]).size().groupby("split").min().items():
        if size < counts[split]:
            _log.warning(
                "%s has %d images a group for %s, not the appendix's %d.", name, size, SPLITS[split], counts[split]
            )
    return ImageSet.of(name, pixels, index)


def _pools(clean: ImageSet) -> Mapping[str, ImageSet]:
    training = clean.split("train")
    is_held_out = training.index.groupby("label").cumcount() % 10 == 9
    return {"train": training.where(~is_held_out), "val": training.where(is_held_out), "test": clean.split("test")}


def _choose(pool: ImageSet, count: int, seed: Sequence[int]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(pool.index))[:count]
