"""From a picture, however it was saved, to the array that a network sees."""

import hashlib
import io
import warnings
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pi_heif
from PIL import Image, ImageOps

from tfmeta.errors import InputError

pi_heif.register_heif_opener()
IMAGE_FILE = r"(?i:\.(?:png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgpn]m|hei[cf]))$"
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF")


class Shape(NamedTuple):
    size: int = 28
    color: bool = False


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 [size, size, channels]
    digest: str  # of the picture at its own size


def decode(content: bytes, name: str, shape: Shape) -> Picture:
    return fit(open_image(io.BytesIO(content), name), shape)


def open_image(file: Path | IO[bytes], name: str) -> Image.Image:
    """Upright, and in RGB."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(file, formats=_FORMATS)
        with image:
            ImageOps.exif_transpose(image, in_place=True)  # loads it too
            return as_rgb(image)
    except Image.UnidentifiedImageError:
        raise InputError(f"Cannot read the image {name}: it is damaged, or not one of {', '.join(_FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {name}: {error}") from None


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # more than 8 bits, which `convert` would clip
        values = np.asarray(image)
        levels = values // 257 if image.mode[0] == "I" else values * (255 if values.max() <= 1 else 1) + 0.5
        image = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def fit(image: Image.Image, shape: Shape) -> Picture:
    image = as_rgb(image)  # before resizing: one-bit and palette images are not antialiased
    digest = hashlib.sha256(b"%d " % image.width + image.tobytes()).hexdigest()[:24]
    resized = (image if shape.color else image.convert("L")).resize((shape.size,) * 2, Image.Resampling.LANCZOS)
    return Picture(np.atleast_3d(np.asarray(resized)), digest)
