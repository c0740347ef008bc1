"""Blurs."""

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from tfmeta.data.corruptions.pixels import Random, to_bytes


def gaussian_blur(x: np.ndarray, random: Random, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(x, sigma, mode="nearest", axes=(1, 2))


def glass_blur(x: np.ndarray, random: Random, sigma: float, reach: int, passes: int) -> np.ndarray:
    """Each pixel in turn copies a neighbour. The original means to swap them, but on colour images it copies."""
    count, size = x.shape[:2]
    pixels, each, sweep = to_bytes(gaussian_blur(x, random, sigma)), np.arange(count), range(size - reach, reach, -1)
    for _, row in itertools.product(range(passes), sweep):
        for column, (down, right) in zip(sweep, random.integers(-reach, reach, (len(sweep), 2, count)), strict=True):
            pixels[:, row, column] = pixels[each, row + down, column + right]
    return gaussian_blur(pixels / np.float32(255), random, sigma)


def defocus_blur(x: np.ndarray, random: Random, radius: float, sigma: float) -> np.ndarray:
    offsets = np.arange(-int(radius) - 1, int(radius) + 2)
    disk = np.hypot(offsets, offsets[:, None]) <= radius
    kernel = ndimage.gaussian_filter(disk / disk.sum(), sigma, mode="constant", radius=1)
    return ndimage.correlate(x, kernel[None, :, :, None], mode="mirror")


def motion_blur(x: np.ndarray, random: Random, radius: int, sigma: float) -> np.ndarray:
    return streak(x, random.uniform(-45, 45, len(x)), radius, sigma)


def zoom_blur(x: np.ndarray, random: Random, stop: float) -> np.ndarray:
    factors = np.arange(1, stop, 0.01)  # in floating point, as in the original, so it may include the stop
    planes = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    return (sum((zoomed(planes, factor) for factor in factors), planes) / (len(factors) + 1)).transpose(0, 2, 3, 1)


def streak(x: np.ndarray, degrees: np.ndarray, radius: int, sigma: float) -> np.ndarray:
    """ImageMagick's one-sided motion blur, at each image's own angle."""
    count, size = x.shape[:2]
    weights = np.exp(-0.5 * (np.arange(2 * radius + 1, dtype=np.float32) / sigma) ** 2)
    weights = weights[weights > 1e-4] / weights.sum()
    reach, directions = len(weights), np.stack([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)], "edge")
    windows = np.moveaxis(sliding_window_view(padded, (size, size), (1, 2)), 3, -1)
    total = np.zeros_like(x)
    for distance, weight in enumerate(weights):
        top, left = reach + np.ceil(distance * directions - 0.5).astype(int)
        total += weight * windows[np.arange(count), top, left]
    return total


def zoomed(planes: np.ndarray, factor: float) -> np.ndarray:
    """The centres of [..., S, S], enlarged bilinearly. That is one matrix, applied to rows and to columns."""
    size = planes.shape[-1]
    kept = math.ceil(size / factor)
    matrix = ndimage.zoom(np.eye(kept, size, (size - kept) // 2, np.float32), (factor, 1), order=1)
    matrix = matrix[(len(matrix) - size) // 2 :][:size]
    return matrix @ planes @ matrix.T
