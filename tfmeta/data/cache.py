"""Decoded pictures, kept as uint8 in the user's cache folder until their source files change."""

import contextlib
import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd
import platformdirs
from tqdm import tqdm

from tfmeta.arrays import read_arrays, write_arrays
from tfmeta.atomic import remove_leftovers
from tfmeta.data import files, images
from tfmeta.data.images import Picture, Shape
from tfmeta.data.threads import map_ahead
from tfmeta.errors import InputError

_VERSION = 1  # raise it when decoding changes
_FILES_AHEAD = 128
_LONGEST_WRITE = 3600  # seconds
_log = logging.getLogger(__name__)

Entry = tuple[str, Picture | bytes]  # a path with its picture or, for a file of labels, its content
Decoder = Callable[[Iterable[tuple[str, bytes]], Shape], Iterable[Entry]]  # from paths and their content


class Pictures(NamedTuple):
    pixels: np.ndarray
    index: pd.DataFrame  # row, path, digest
    others: dict[str, bytes]  # the files that are not images


def cache_dir() -> Path:
    return platformdirs.user_cache_path("tfmeta")


def image_files(contents: Iterable[tuple[str, bytes]], shape: Shape) -> Iterator[Entry]:
    def entry(file: tuple[str, bytes]) -> Entry:
        path, content = file
        is_image = re.search(images.IMAGE_FILE, path)
        return PurePosixPath(path).as_posix(), images.decode(content, path, shape) if is_image else content

    return map_ahead(entry, contents, _FILES_AHEAD)


def read_pictures(
    root: Path, sources: Sequence[Path], pattern: str, shape: Shape, decoder: Decoder = image_files
) -> Pictures:
    """Decodes `sources`, which are files below `root`. Of an archive, the members that match are read."""
    try:
        key = [str(root.resolve()), pattern]
        return cached(root.name, key, sources, shape, lambda: decoder(files.read(root, sources, pattern), shape))
    except InputError as error:
        raise InputError(f"In {root}: {error}") from None


def cached(
    title: str, key: Sequence[object], sources: Sequence[Path], shape: Shape, produce: Callable[[], Iterable[Entry]]
) -> Pictures:
    """What `produce` yields, which must depend only on `key`, `shape` and the content of `sources`."""
    file = cache_dir() / f"{_hash([key, shape])}.pictures.npz"
    stats = ((os.path.abspath(source), source.stat()) for source in sources)
    stamp = _hash([_VERSION, [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]])
    with contextlib.suppress(OSError, ValueError):  # absent or damaged
        (pixels,), listing = read_arrays(file, "listing")
        if listing["stamp"] == stamp:
            return _unpack(pixels, listing)
        del pixels

    entries = tqdm(produce(), f"Reading {title}", unit=" files", delay=1, leave=False, disable=None)
    pixels, listing = _pack(entries, shape)
    try:
        remove_leftovers(file.parent, older_than=_LONGEST_WRITE)
        write_arrays(file, [pixels], listing=listing | {"stamp": stamp})
    except OSError as error:
        _log.warning("Going on without caching %s: %s", title, error)
    return _unpack(pixels, listing)


def _pack(entries: Iterable[Entry], shape: Shape) -> tuple[np.ndarray, dict]:
    pixels = bytearray()
    listing: dict = {"path": [], "digest": [], "others": {}}
    for path, item in entries:
        if isinstance(item, Picture):
            pixels += item.pixels.tobytes()
            listing["path"].append(path)
            listing["digest"].append(item.digest)
        else:
            listing["others"][path] = item.decode("latin-1")  # one character a byte, for JSON
    return np.frombuffer(pixels, np.uint8).reshape(-1, shape.size, shape.size, 3 if shape.color else 1), listing


def _unpack(pixels: np.ndarray, listing: dict) -> Pictures:
    index = pd.DataFrame({"path": listing["path"], "digest": listing["digest"]}, dtype=str)
    others = {path: text.encode("latin-1") for path, text in listing["others"].items()}
    return Pictures(pixels, index.assign(row=index.index), others)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
