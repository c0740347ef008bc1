"""The 19 common corruptions of Hendrycks and Dietterich (2019), for small images, a batch at a time."""

import pkgutil
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import loky
import numpy as np

from tfmeta.data.corruptions.constants import CORRUPTIONS
from tfmeta.data.corruptions.pixels import LUMA, to_bytes

SEVERITIES = (1, 2, 3, 4, 5)
_PIXELS_AT_ONCE = 250 * 32 * 32


def corrupt(images: np.ndarray, name: str, severity: int, seed: Sequence[int], workers: int = 0) -> np.ndarray:
    """uint8 [N, S, S, C] -> the same. Each chunk has its own seed, so the number of workers changes nothing.

    Images under 48 pixels get CIFAR-10-C's constants, and the others Tiny ImageNet-C's.
    """
    _, size, _, channels = images.shape
    module, small, large = CORRUPTIONS[name]
    function = pkgutil.resolve_name(f"{__name__}.{module}:{name}")
    constants = (small if size < 48 else large or small)[severity - 1]
    length = max(1, _PIXELS_AT_ONCE // size**2)

    def chunk(start: int) -> np.ndarray:
        random = np.random.default_rng([*seed, zlib.crc32(name.encode()), severity, start])
        x = images[start : start + length].repeat(3 // channels, -1) / np.float32(255)
        x = function(x, random, *(constants if isinstance(constants, tuple) else [constants])).clip(0, 1)
        x = x if channels == 3 else x @ LUMA[:, None]
        return to_bytes(x)

    with ThreadPoolExecutor(workers or loky.cpu_count()) as pool:
        return np.concatenate(list(pool.map(chunk, range(0, len(images), length))))
