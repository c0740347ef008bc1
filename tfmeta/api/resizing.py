"""Training's Lanczos resize, without its last rounding to bytes, for `numpy` and for `keras.ops`.

An exported model cannot call Pillow. It uses the same blocks and weights as `predict` does, so that the two agree.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tfmeta.data.corruptions.pixels import LUMA
from tfmeta.data.images import Shape

_LOBES = 3
# A large picture is first averaged in blocks. With powers of two, Pillow's rounding of the mean is exact.
_BLOCK_LENGTHS, _BLOCKS_PER_PIXEL = 2 ** np.arange(16, dtype=np.int32), 4


class _Side(NamedTuple):
    """How one side of a picture is resized."""

    block: Any  # pixels in each
    start: Any  # what fills no block is left out, half at each end
    stop: Any
    weights: Any  # [size, blocks]: what each block contributes to each resized pixel


def resize(rgb: Image.Image, shape: Shape) -> np.ndarray:
    """float32 [size, size, channels], from 0 to 255."""
    down, across = _known_side(rgb.height, shape.size), _known_side(rgb.width, shape.size)
    means = rgb.reduce((across.block, down.block), (across.start, down.start, across.stop, down.stop))
    planes = np.frombuffer(b"".join(band.tobytes() for band in means.split()), np.uint8)
    return _filter(np, planes.astype(np.float32).reshape(3, means.height, -1), shape, down, across)


def resize_in_graph(ops: ModuleType, rgb: Any, shape: Shape) -> Any:
    """The same, with `keras.ops`, for a uint8 tensor [H, W, 3] of unknown size."""
    down, across = (_side(ops, length, shape.size) for length in ops.shape(rgb)[:2])
    planes = ops.transpose(ops.cast(rgb, "float32"), (2, 0, 1))[:, down.start : down.stop, across.start : across.stop]
    blocks = ops.reshape(planes, (-1, down.block, ops.shape(across.weights)[1], across.block))
    means = ops.floor(ops.sum(blocks, (1, 3)) / ops.cast(down.block * across.block, "float32") + 0.5)
    return _filter(ops, ops.reshape(means, (3, ops.shape(down.weights)[1], -1)), shape, down, across)


def _filter(xp: ModuleType, planes: Any, shape: Shape, down: _Side, across: _Side) -> Any:
    narrow = planes @ xp.transpose(across.weights)
    if not shape.color:
        narrow = xp.sum(narrow * LUMA[:, None, None], 0, keepdims=True)
    return xp.transpose(xp.clip(down.weights @ xp.clip(narrow, 0, 255), 0, 255), (1, 2, 0))


def _side(xp: ModuleType, length: Any, size: int) -> _Side:
    block = xp.max(xp.where(_BLOCK_LENGTHS * _BLOCKS_PER_PIXEL * size <= length, _BLOCK_LENGTHS, 1))
    count, start = length // block, length % block // 2
    centres = (xp.cumsum(xp.ones([count], "float32")) - 0.5) * xp.array(block, "float32") + xp.array(start, "float32")
    step = xp.array(length, "float32") / size
    distances = (centres - (np.arange(size, dtype=np.float32)[:, None] + 0.5) * step) / xp.maximum(step, 1.0)
    angles = np.pi * xp.clip(xp.abs(distances), 1e-6, _LOBES)
    kernel = xp.sin(angles) * xp.sin(angles / _LOBES) / (angles * angles)
    return _Side(block, start, start + count * block, kernel / xp.sum(kernel, 1, keepdims=True))


_known_side: Callable[[int, int], _Side] = functools.lru_cache(64)(functools.partial(_side, np))
