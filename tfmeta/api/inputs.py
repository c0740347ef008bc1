"""A user's images, as a folder, files or arrays. They are decoded a batch at a time, however many there are."""

import functools
import io
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from tfmeta.api.resizing import resize
from tfmeta.data import files
from tfmeta.data.folder import places_of
from tfmeta.data.images import IMAGE_FILE, Shape, as_rgb, open_image
from tfmeta.data.threads import map_ahead
from tfmeta.errors import InputError

_log = logging.getLogger(__name__)
Images = Any  # a folder, an archive or a file; or a sequence of paths, arrays or Pillow images
OnError = Callable[[InputError], None] | None  # told of each unreadable image, which is then left out; None raises


class Source(NamedTuple):
    name: str | int  # a path, below the folder if one was given, or else a position
    image: Any

    def open(self) -> Image.Image:
        """In RGB."""
        if isinstance(self.image, Path | bytes):
            return open_image(io.BytesIO(self.image) if isinstance(self.image, bytes) else self.image, str(self.name))
        if isinstance(self.image, Image.Image):
            return as_rgb(ImageOps.exif_transpose(self.image))
        return as_rgb(_from_array(np.asarray(self.image), self.name))


def is_path(images: Images) -> bool:
    return isinstance(images, str | os.PathLike)


def sources_of(images: Images) -> list[Source]:
    if is_path(images):
        return _below(Path(images).expanduser())
    shape: Sequence[int] = getattr(images, "shape", ())
    if isinstance(images, Image.Image) or len(shape) == 2 or (len(shape) == 3 and shape[-1] <= 4):
        raise InputError("Give a batch of images, [N, H, W] or [N, H, W, C]. For one image, pass [image].")
    return [
        Source(os.fspath(item), Path(item).expanduser()) if is_path(item) else Source(position, item)
        for position, item in enumerate(images)
    ]


def labelled(images: Images, labels: Sequence | None) -> list[tuple[Source, Any]]:
    """Without labels, `images` is a folder of class folders."""
    sources = sources_of(images)
    if labels is not None:
        if len(labels) != len(sources) or np.ndim(labels) != 1:
            raise InputError(f"There are {len(sources)} images, so give a flat list of {len(sources)} labels.")
        return list(zip(sources, np.asarray(labels).tolist(), strict=True))
    if not is_path(images):
        raise InputError("Give labels for these images, or a folder with a folder of images for each class.")
    folders = [str(source.name).rpartition("/")[0] for source in sources]
    places = places_of(set(folders))
    if not places:
        raise InputError(f"{images} has no class folders. It needs a folder of images for each of 2 or more.")
    if stray := [source.name for source, folder in zip(sources, folders, strict=True) if folder not in places]:
        _log.warning("Leaving out images that are in no class folder, such as %s", stray[0])
    return [(source, places[folder][1]) for source, folder in zip(sources, folders, strict=True) if folder in places]


def batches(
    sources: Sequence[Source], shape: Shape, size: int, on_error: OnError
) -> Iterator[tuple[list[int], np.ndarray]]:
    """The positions and pixels of those that can be read. The next batch is read while the caller uses this one."""
    results = enumerate(map_ahead(functools.partial(_read, shape), sources, size))
    while batch := list(itertools.islice(results, size)):
        read: dict[int, np.ndarray] = {}
        for position, result in batch:
            if not isinstance(result, InputError):
                read[position] = result
            elif on_error:
                on_error(result)
            else:
                raise result
        if read:
            yield list(read), np.stack(list(read.values()))


def _read(shape: Shape, source: Source) -> np.ndarray | InputError:
    try:
        return resize(source.open(), shape)
    except InputError as error:
        return error


def _below(root: Path) -> list[Source]:
    if not root.exists():
        raise InputError(f"{root} does not exist.")
    if not root.is_file():
        found = [Source(files.printable(p.relative_to(root).as_posix()), p) for p in files.find(root, IMAGE_FILE)]
    elif files.is_archive(root):
        found = [Source(*member) for member in sorted(files.read(root, [root], IMAGE_FILE))]
    else:
        found = [Source(files.printable(root.name), root)]
    if not found:
        raise InputError(f"{root} holds no images.")
    return found


def _from_array(array: np.ndarray, name: str | int) -> Image.Image:
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise InputError(f"Image {name} has the shape {array.shape}. It must be [H, W] or [H, W, C], channels last.")
    white = 1 if array.dtype.kind in "fb" else 65535 if array.dtype == np.uint16 else 255
    if array.dtype.kind not in "fbiu" or not 0 <= array.min() <= array.max() <= white:
        raise InputError(f"Image {name} must hold floats from 0 to 1, or integers from 0 to 255.")
    levels = array if array.dtype == np.uint8 else np.round(array * (255 / white)).astype(np.uint8)
    return Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)
