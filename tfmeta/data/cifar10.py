"""CIFAR-10 (Krizhevsky, 2009) from its binary format, and CIFAR-10-C."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from PIL import Image

from tfmeta.data import corrupted, files
from tfmeta.data.cache import Entry
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape, fit
from tfmeta.data.release import Download, Release
from tfmeta.errors import InputError

RELEASE = Release(
    "cifar10",
    r"(?:data_batch_\d|test_batch)\.bin$",
    "cifar-10-binary.tar.gz",
    (
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
            170052171,
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ),
    ),
)
CLASSES = np.array(["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"])
SHAPE = Shape(32, color=True)
_OFFICIAL = rf"(?:^|/)(?:labels|{'|'.join(name for name, _ in corrupted.GROUPS['test'])})\.npy$"


def load_clean(data_dir: Path, shape: Shape = SHAPE) -> ImageSet:
    pixels, index, _ = RELEASE.read(data_dir, shape, _records)
    index[["split", "label"]] = index["path"].str.split("/", expand=True)
    if index["split"].nunique() < 2:
        raise InputError(f"cifar10 needs its data batches and its test batch. {RELEASE.advice(data_dir)}")
    return ImageSet.of("cifar10", pixels, index)


def load_corrupted(data_dir: Path, shape: Shape) -> ImageSet:
    root = data_dir / "cifar10_c"
    sources = files.find(root, f"{_OFFICIAL}|{files.ARCHIVE_FILE}")
    official = corrupted.Official(sources, lambda: _official(files.read(root, sources, _OFFICIAL)))
    return corrupted.load("cifar10_c", load_clean(data_dir), 1000, official, shape)


def _records(contents: Iterable[tuple[str, bytes]], shape: Shape) -> Iterator[Entry]:
    for path, content in contents:
        try:
            records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
            labels = CLASSES[records[:, 0]]
        except (ValueError, IndexError):
            raise InputError(f"{path} is damaged, or not in CIFAR-10's binary format.") from None
        split = "test" if path.endswith("test_batch.bin") else "train"
        for label, image in zip(labels, records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), strict=True):
            yield f"{split}/{label}", fit(Image.fromarray(image), shape)


def _official(contents: Iterable[tuple[str, bytes]]) -> Iterator[tuple[corrupted.Group, ImageSet]]:
    """A corruption's file holds the test set at severity 1, then at 2, and so on."""
    try:
        arrays = {PurePosixPath(path).stem: np.load(io.BytesIO(content)) for path, content in contents}
        for name, severity in corrupted.GROUPS["test"]:
            if name in arrays:
                labels = CLASSES[arrays["labels"]].reshape(5, -1)[severity - 1]
                images = arrays[name].astype(np.uint8, casting="safe", copy=False).reshape(5, len(labels), 32, 32, 3)
                digests = [fit(Image.fromarray(image), SHAPE).digest for image in images[severity - 1]]
                index = pd.DataFrame({"row": range(len(labels)), "digest": digests, "label": labels})
                yield (name, severity), ImageSet.of(name, images[severity - 1], index)
    except (ValueError, LookupError, TypeError, EOFError) as error:
        raise InputError(f"cifar10_c's official files are damaged, or lack labels.npy ({error!r}).") from None
