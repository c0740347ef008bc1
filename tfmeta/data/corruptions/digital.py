"""Changes of colour, resolution, compression and geometry."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import color

from tfmeta.data.corruptions.pixels import Random, to_bytes


def contrast(x: np.ndarray, random: Random, factor: float) -> np.ndarray:
    means = x.mean((1, 2), np.float64, keepdims=True).astype(np.float32)
    return means + factor * (x - means)


def brightness(x: np.ndarray, random: Random, added: float) -> np.ndarray:
    return _in_hsv(x, 2, 1, added)


def saturate(x: np.ndarray, random: Random, factor: float, added: float) -> np.ndarray:
    return _in_hsv(x, 1, factor, added)


def jpeg_compression(x: np.ndarray, random: Random, quality: int) -> np.ndarray:
    return through_jpeg(to_bytes(x), quality) / np.float32(255)


def pixelate(x: np.ndarray, random: Random, scale: float) -> np.ndarray:
    small, box = (int(x.shape[1] * scale),) * 2, Image.Resampling.BOX
    return _each(to_bytes(x), lambda image: image.resize(small, box).resize(image.size, box)) / np.float32(255)


def elastic_transform(x: np.ndarray, random: Random, amplitude: float, sigma: float, jitter: float) -> np.ndarray:
    """An affine map that moves three points, then a smooth displacement. The constants are shares of the side."""
    count, size = x.shape[:2]
    points = size // 2 + size // 3 * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = points + size * random.uniform(-jitter, jitter, (count, 3, 2))
    backwards = np.linalg.solve(np.dstack([moved, np.ones((count, 3))]), points[None])
    grid = np.indices((size, size))
    x = _sample(x, np.einsum("nij,irc->njrc", backwards, np.vstack([grid, np.ones((1, size, size))])), "mirror")
    if not amplitude:
        return x
    field = ndimage.gaussian_filter(random.uniform(-1, 1, (count, *grid.shape)), size * sigma, truncate=3, axes=(2, 3))
    return _sample(x, grid + size * amplitude * field, "reflect")


def through_jpeg(images: np.ndarray, quality: int) -> np.ndarray:
    def reopened(image: Image.Image) -> Image.Image:
        image.save(stream := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(stream)

    return _each(images, reopened)


def _each(images: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    return np.stack([np.asarray(change(Image.fromarray(image))) for image in images])


def _in_hsv(x: np.ndarray, channel: int, factor: float, added: float) -> np.ndarray:
    hsv = color.rgb2hsv(x)
    hsv[..., channel] = (hsv[..., channel] * factor + added).clip(0, 1)
    return color.hsv2rgb(hsv)


def _sample(x: np.ndarray, places: np.ndarray, mode: str) -> np.ndarray:
    """Each image at its own places [N, 2, S, S], bilinearly."""
    sampled = np.empty_like(x)
    for image, channel in np.ndindex(len(x), 3):
        ndimage.map_coordinates(x[image, ..., channel], places[image], sampled[image, ..., channel], 1, mode)
    return sampled
