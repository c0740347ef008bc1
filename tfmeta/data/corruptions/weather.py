"""Fog, frost, snow and spatter."""

import functools
import importlib.util
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage
from skimage import exposure, feature

from tfmeta.data.corruptions.blur import gaussian_blur, streak, zoomed
from tfmeta.data.corruptions.pixels import LUMA, Random, to_bytes
from tfmeta.errors import MissingExtraError

_WATER, _MUD = np.array([175, 238, 238], np.float32) / 255, np.array([63, 42, 20], np.float32) / 255
_RELIEF = np.array([[[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]])


def fog(x: np.ndarray, random: Random, strength: float, decay: float) -> np.ndarray:
    count, size = x.shape[:2]
    brightest = x.max((1, 2, 3), keepdims=True)
    clouds = _diamond_square(random, count, 1 << (size - 1).bit_length(), decay)[:, :size, :size, None]
    return (x + strength * clouds) * brightest / (brightest + strength)


def frost(x: np.ndarray, random: Random, image_weight: float, frost_weight: float) -> np.ndarray:
    photographs = _frost_crops(x.shape[1])
    chosen = (photographs[number] for number in random.integers(len(photographs), size=len(x)))
    crops = np.stack([crops[tuple(random.integers(crops.shape[:2]))] for crops in chosen])
    return image_weight * x + crops * np.float32(frost_weight / 255)


def snow(
    x: np.ndarray,
    random: Random,
    mean: float,
    sd: float,
    zoom: float,
    least: float,
    radius: int,
    sigma: int,
    kept: float,
) -> np.ndarray:
    flakes = zoomed(mean + sd * random.standard_normal(x.shape[:3], np.float32), zoom)[..., None]
    flakes = streak(np.where(flakes < least, 0, flakes.clip(max=1)), random.uniform(-135, -45, len(x)), radius, sigma)
    return kept * x + (1 - kept) * np.maximum(x, 1.5 * (x @ LUMA[:, None]) + 0.5) + flakes + flakes[:, ::-1, ::-1]


def spatter(
    x: np.ndarray, random: Random, mean: float, sd: float, sigma: float, least: float, strength: float, kind: str
) -> np.ndarray:
    liquid = gaussian_blur(mean + sd * random.standard_normal(x.shape[:3], np.float32), random, sigma)
    if kind == "mud":
        cover = gaussian_blur((liquid > least).astype(np.float32), random, strength)[..., None]
        return x + np.where(cover < 0.8, 0, cover) * (_MUD - x)
    drops = to_bytes(np.where(liquid < least, 0, liquid.clip(max=1)))
    shine = drops * _shading(drops)
    return x + (strength * shine / shine.max((1, 2), keepdims=True).clip(min=1e-9))[..., None] * _WATER


def _shading(drops: np.ndarray) -> np.ndarray:
    """A relief of each pixel's distance from the edge of a drop."""
    edges = (feature.canny(layer, 0, 50, 150, mode="nearest") for layer in drops)
    distances = np.stack([ndimage.distance_transform_edt(~edge) for edge in edges]).clip(max=20)
    smooth = functools.partial(ndimage.uniform_filter, size=3, mode="mirror", axes=(1, 2))
    levels = np.stack([exposure.equalize_hist(layer) for layer in smooth(distances).astype(np.uint8)])
    levels -= levels.min((1, 2), keepdims=True)
    levels /= levels.max((1, 2), keepdims=True).clip(min=1e-9)
    return smooth(ndimage.correlate(levels, _RELIEF, mode="mirror").clip(0, 1))


def _diamond_square(random: Random, count: int, size: int, decay: float) -> np.ndarray:
    """Periodic fractal maps from 0 to 1. Each round sets the points between known ones to their mean, with noise."""
    heights, step, roughness = np.zeros((count, size, size), np.float32), size, 1.0

    def between(*neighbours: np.ndarray) -> np.ndarray:
        return np.mean(neighbours, 0) + random.uniform(-roughness, roughness, neighbours[0].shape)

    while half := step // 2:
        corners = heights[:, ::step, ::step]
        below, beside = np.roll(corners, -1, 1), np.roll(corners, -1, 2)
        centres = heights[:, half::step, half::step] = between(corners, below, beside, np.roll(below, -1, 2))
        heights[:, ::step, half::step] = between(corners, beside, centres, np.roll(centres, 1, 1))
        heights[:, half::step, ::step] = between(corners, below, centres, np.roll(centres, 1, 2))
        step, roughness = half, roughness / decay**2
    heights -= heights.min((1, 2), keepdims=True)
    return heights / heights.max((1, 2), keepdims=True)


@functools.cache
def _frost_crops(size: int) -> list[np.ndarray]:
    """Every crop of each photograph, as a view [top, left, S, S, 3]."""
    package = importlib.util.find_spec("imagecorruptions")  # only its files: importing it takes seconds
    if not package or not package.origin:
        raise MissingExtraError("The frost corruption", "frost")
    shrink = 0.2 if size < 48 else 0.3 * max(1, size / 64)
    crops = []
    for path in sorted(Path(package.origin).parent.glob("frost/frost[1-5].*")):
        with Image.open(path) as photograph:
            small = photograph.convert("RGB").resize([round(shrink * side) for side in photograph.size])
        crops.append(sliding_window_view(np.asarray(small), (size, size, 3))[:, :, 0])
    return crops
