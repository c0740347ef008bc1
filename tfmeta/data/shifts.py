"""Distribution shifts of the resized image: corruptions, and warps about its centre, filled with its background."""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tfmeta.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from tfmeta.errors import unknown_name


class Shift(NamedTuple):
    levels: tuple[float, ...]
    neutral: float  # the level that changes nothing
    inverse: Callable[[float], list[list[float]]]  # level -> the matrix from output to input (row, column)


SHIFTS = {
    "shear": Shift((-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1), 0, lambda angle: [[1, 0], [math.tan(angle), 1]]),
    "scale": Shift((0.5, 0.625, 0.8, 1, 1.25, 1.6, 2), 1, lambda factor: [[1 / factor, 0], [0, 1 / factor]]),
}


def check(names: Iterable[str]) -> None:
    for name in names:
        if name not in SHIFTS | CORRUPTIONS:
            raise unknown_name("--shift", name, [*SHIFTS, *CORRUPTIONS])
        shifted(np.zeros((1, 16, 16, 1), np.uint8), name, 1)  # so that a missing extra is named before training


def levels(shift: str) -> Sequence[float]:
    return SHIFTS[shift].levels if shift in SHIFTS else SEVERITIES


def shifted(images: np.ndarray, shift: str, level: float) -> np.ndarray:
    """uint8 [N, H, W, C] -> the same. A corruption is seeded by the images, so every method meets the same one."""
    if shift in SHIFTS:
        return _warped(images, shift, level)
    return corrupt(images, shift, int(level), [zlib.crc32(images.tobytes())], workers=1)


def backgrounds(images: np.ndarray) -> np.ndarray:
    """The median of each image's border: [N, H, W, C] -> [N, C]."""
    return np.median(np.hstack([images[:, 0], images[:, -1], images[:, 1:-1, 0], images[:, 1:-1, -1]]), 1)


def _warped(images: np.ndarray, shift: str, level: float) -> np.ndarray:
    """Warps bilinearly."""
    count, size, _, channels = images.shape
    centre = (size - 1) / 2
    where = np.array(SHIFTS[shift].inverse(level)) @ (np.indices((size, size)).reshape(2, -1) - centre) + centre
    low = np.floor(where).astype(int)
    # All the images share one warp, so put the batch last and move whole rows. The last row is the background.
    rows = np.hstack([images.reshape(count, -1, channels), backgrounds(images)[:, None]], dtype=np.float32)
    rows = np.ascontiguousarray(rows.transpose(1, 0, 2))
    warped = np.zeros_like(rows[:-1])
    for offset in np.ndindex(2, 2):
        corner = low + np.array(offset)[:, None]
        weight = (1 - np.abs(where - corner)).prod(0).astype(np.float32)
        inside = ((corner >= 0) & (corner < size)).all(0)
        warped += weight[:, None, None] * rows[np.where(inside, corner[0] * size + corner[1], -1)]
    return warped.round().astype(np.uint8).transpose(1, 0, 2).reshape(images.shape)
