"""Training's Lanczos resize, without its rounding to bytes, for `numpy` and for `keras.ops`.

An exported model cannot call Pillow. It uses the same weights as `predict` does, so that the two agree.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from tfmeta.data.corruptions.pixels import LUMA
from tfmeta.data.images import Shape

_LOBES = 3
_PIXELS_AT_ONCE = 2**16  # as floats, they stay in cache


def resize(rgb: Image.Image, shape: Shape) -> np.ndarray:
    """float32 [size, size, channels], from 0 to 255."""
    down, across = _known_weights(rgb.height, shape.size), _known_weights(rgb.width, shape.size)
    narrow, rows = np.empty((3, rgb.height, shape.size), np.float32), max(1, _PIXELS_AT_ONCE // rgb.width)
    for top in range(0, rgb.height, rows):
        strip = rgb.crop((0, top, rgb.width, min(top + rows, rgb.height))) if rows < rgb.height else rgb
        planes = np.frombuffer(b"".join(band.tobytes() for band in strip.split()), np.uint8)
        narrow[:, top : top + rows] = (planes.astype(np.float32).reshape(-1, rgb.width) @ across.T).reshape(
            3, -1, shape.size
        )
    return shorten(np, narrow, shape, down)


def shorten(xp: ModuleType, narrow: Any, shape: Shape, down: Any) -> Any:
    """The second half of a resize, from planes [3, H, size] whose rows have been resized."""
    if not shape.color:
        narrow = xp.sum(narrow * LUMA[:, None, None], 0, keepdims=True)
    return xp.transpose(xp.clip(down @ xp.clip(narrow, 0, 255), 0, 255), (1, 2, 0))


def weights(xp: ModuleType, length: Any, size: int) -> Any:
    """[size, length]: what each pixel of a side contributes to each resized one."""
    pixels, step = xp.cumsum(xp.ones([length], "float32")) - 0.5, xp.array(length, "float32") / size
    distances = (pixels - (np.arange(size, dtype=np.float32)[:, None] + 0.5) * step) / xp.maximum(step, 1.0)
    angles = np.pi * xp.clip(xp.abs(distances), 1e-6, _LOBES)
    kernel = xp.sin(angles) * xp.sin(angles / _LOBES) / (angles * angles)
    return kernel / xp.sum(kernel, 1, keepdims=True)


_known_weights: Callable[[int, int], np.ndarray] = functools.lru_cache(64)(functools.partial(weights, np))
