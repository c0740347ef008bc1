"""Training's Lanczos resize, without its rounding to bytes, for `numpy` and for `keras.ops`.

An exported model cannot call Pillow. It runs this same code as `predict` does, so that the two agree.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tfmeta.data.corruptions.pixels import LUMA
from tfmeta.data.images import Shape

_LOBES = 3


def resize(rgb: np.ndarray, shape: Shape) -> np.ndarray:
    """uint8 [H, W, 3] -> float32 [size, size, channels], from 0 to 255."""
    return resize_with(np, rgb, shape, *(_known_weights(length, shape.size) for length in rgb.shape[:2]))


def resize_with(xp: ModuleType, rgb: Any, shape: Shape, down: Any, across: Any) -> Any:
    x = xp.array(rgb, "float32")
    planes = xp.transpose(x, (2, 0, 1)) if shape.color else xp.transpose(x @ LUMA[:, None], (2, 0, 1))
    narrow = xp.clip(planes @ xp.transpose(across), 0, 255)
    return xp.transpose(xp.clip(down @ narrow, 0, 255), (1, 2, 0))


def weights(xp: ModuleType, length: Any, size: int) -> Any:
    """[size, length]: what each pixel of a side contributes to each resized one."""
    pixels, step = xp.cumsum(xp.ones([length], "float32")) - 0.5, xp.array(length, "float32") / size
    distances = (pixels - (np.arange(size, dtype=np.float32)[:, None] + 0.5) * step) / xp.maximum(step, 1.0)
    angles = np.pi * xp.clip(xp.abs(distances), 1e-6, _LOBES)
    kernel = xp.sin(angles) * xp.sin(angles / _LOBES) / (angles * angles)
    return kernel / xp.sum(kernel, 1, keepdims=True)


_known_weights: Callable[[int, int], np.ndarray] = functools.lru_cache(64)(functools.partial(weights, np))
