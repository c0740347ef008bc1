"""From a picture, however it was saved, to the array that a network sees."""

import hashlib
import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from tfmeta.errors import InputError

# HEIC cannot be decoded. It is listed so that such a photograph is reported instead of passed over.
IMAGE_FILE = r"(?i:\.(?:png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgpn]m|heic))$"
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")


class Shape(NamedTuple):
    size: int = 28
    color: bool = False


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 [size, size, channels]
    digest: str  # of the picture at its own size


def decode(content: bytes, name: str, shape: Shape) -> Picture:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
        ImageOps.exif_transpose(image, in_place=True)
        return fit(image, shape)
    except Image.UnidentifiedImageError:
        raise InputError(f"Cannot read the image {name}: it is damaged, or not one of {', '.join(_FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {name}: {error}") from None


def fit(image: Image.Image, shape: Shape) -> Picture:
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")  # before resizing: one-bit and palette images are not antialiased
    digest = hashlib.sha256(b"%d " % image.width + image.tobytes()).hexdigest()[:24]
    resized = (image if shape.color else image.convert("L")).resize((shape.size,) * 2, Image.Resampling.LANCZOS)
    return Picture(np.atleast_3d(np.asarray(resized)), digest)
