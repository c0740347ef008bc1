"""MNIST in 14 rotations, of which the large ones are rare in training (Zhang et al., appendix B.1)."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tfmeta.data.cache import Entry
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape, fit
from tfmeta.data.release import Download, Release
from tfmeta.errors import InputError

_FILES = {
    "train-images-idx3": (9912422, "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"),
    "train-labels-idx1": (28881, "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"),
    "t10k-images-idx3": (1648877, "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"),
    "t10k-labels-idx1": (4542, "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"),
}
RELEASE = Release(
    "mnist",
    r"(?:train|t10k)-(?:images|labels)[-.]idx\d-ubyte(?:\.gz)?$",
    "MNIST's four idx files",
    tuple(
        Download(f"https://storage.googleapis.com/cvdf-datasets/mnist/{name}-ubyte.gz", *check)
        for name, check in _FILES.items()
    ),
)
ANGLES = range(0, 140, 10)
TRAINING_COUNTS = [7560] * 3 + [2160] * 3 + [648] * 3 + [324] * 3 + [108] * 2
_HELD_OUT, _VAL_COUNT, _TEST_COUNT = 6000, 300, 3000


def load(data_dir: Path, shape: Shape) -> ImageSet:
    from scipy import ndimage

    pixels, index, _ = RELEASE.read(data_dir, shape, _digits)
    index["label"] = index["path"].str[-1]
    random = np.random.default_rng(0)
    held_out, pool = np.split(random.permutation(np.flatnonzero(index["path"].str.startswith("train"))), [_HELD_OUT])
    testing = np.flatnonzero(index["path"].str.startswith("t10k"))
    if len(pool) < sum(TRAINING_COUNTS) or len(testing) < _TEST_COUNT:
        raise InputError(f"mnist has only {len(index):,} images. {RELEASE.advice(data_dir)}")
    parts = []
    for angle, training in zip(ANGLES, np.split(pool, np.cumsum(TRAINING_COUNTS)), strict=False):
        chosen = {"train": training, "val": random.choice(held_out, _VAL_COUNT, replace=False)}
        chosen["test"] = random.choice(testing, _TEST_COUNT, replace=False)
        rows = pd.concat([index.iloc[rows].assign(split=split) for split, rows in chosen.items()], ignore_index=True)
        # Rotating the pixels' own numbers once says where each comes from; 0 is outside the image.
        origins = ndimage.rotate(np.arange(shape.size**2).reshape(shape.size, -1) + 1, angle, reshape=False, order=0)
        flat = pixels[rows["row"]].reshape(len(rows), shape.size**2, -1)
        rotated = np.pad(flat, ((0, 0), (1, 0), (0, 0)))[:, origins]
        rows = rows.assign(row=rows.index, group=f"{angle:03}", digest=rows["digest"] + f"@{angle}")
        parts.append(ImageSet.of("", rotated, rows))
    return ImageSet.union("rotated_mnist", parts)


def _digits(files: Iterable[tuple[str, bytes]], shape: Shape) -> Iterator[Entry]:
    try:
        found = {
            Path(p).name.partition("idx")[0][:-1]: gzip.decompress(c) if p.endswith(".gz") else c for p, c in files
        }
        for part in ("train", "t10k"):
            images = np.frombuffer(found[f"{part}-images"], np.uint8, offset=16).reshape(-1, 28, 28)
            for image, label in zip(images, found[f"{part}-labels"][8:], strict=True):
                yield f"{part}/{label}", fit(Image.fromarray(image), shape)
    except KeyError as error:
        raise InputError(f"mnist lacks its {error.args[0]} file.") from None
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"One of mnist's files is damaged or incomplete ({error}).") from None
