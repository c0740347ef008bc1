"""Any image-classification set of TensorFlow Datasets, with its splits pooled and then divided by class."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from tfmeta.data.cache import Entry, cache_dir, cached
from tfmeta.data.folder import complete_splits
from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape, fit
from tfmeta.data.release import MissingDataError, check_reachable, failure
from tfmeta.errors import InputError
from tfmeta.process import load_tensorflow


def load(name: str, data_dir: Path, shape: Shape) -> ImageSet:
    load_tensorflow()
    builder = _builder(name, data_dir)
    if not builder.is_prepared():
        builder = _builder(name, cache_dir() / "tfds")  # the data folder may be read-only
    keys = _image_and_label(builder, name)
    if not builder.is_prepared():
        _prepare(builder, data_dir / builder.name)
    sources = sorted(Path(builder.data_dir).iterdir())
    pixels, index, _ = cached(name, [str(builder.data_dir)], sources, shape, lambda: _pictures(builder, keys, shape))
    return complete_splits(ImageSet.of(f"tfds:{name}", pixels, index.assign(label=index["path"], split="train")))


def _builder(name: str, data_dir: Path) -> Any:
    import tensorflow_datasets as tfds

    try:
        return tfds.builder(name, data_dir=data_dir)
    except tfds.core.registered.DatasetNotFoundError:
        close = difflib.get_close_matches(name, tfds.list_builders(with_community_datasets=False), 5, 0)
        raise InputError(f"TFDS has no data set {name!r}. The closest names: {', '.join(close)}.") from None
    except (ValueError, AssertionError) as error:  # an unknown configuration or version
        raise InputError(f"Cannot open tfds:{name}: {failure(error)}") from None


def _image_and_label(builder: Any, name: str) -> tuple[str, str]:
    from tensorflow_datasets.core import features

    described = builder.info.features
    for image, label in (builder.info.supervised_keys or (None, None), ("image", "label")):
        kinds = [type(described[key]) if isinstance(key, str) and key in described else None for key in (image, label)]
        if kinds == [features.Image, features.ClassLabel]:
            return str(image), str(label)
    raise InputError(f"tfds:{name} is not an image-classification set: it needs one image and one label an example.")


def _prepare(builder: Any, manual_dir: Path) -> None:
    from tensorflow_datasets.core.download import DownloadConfig

    infos = (builder.url_infos or {}).items()
    absent = [url for url, info in infos if not (info.filename and (manual_dir / info.filename).exists())]
    try:
        if absent and len(absent) == len(infos):  # one configuration may need only some of the files
            check_reachable(absent[0])
        builder.download_and_prepare(download_config=DownloadConfig(manual_dir=manual_dir, try_download_gcs=False))
    except Exception as error:  # each builder fails in its own way
        addresses = "".join(f"\n  {url}" for url in absent[:10])
        message = f"Cannot prepare tfds:{builder.name} ({failure(error)}). Put its files in {manual_dir}.{addresses}"
        raise MissingDataError(message) from error


def _pictures(builder: Any, keys: tuple[str, str], shape: Shape) -> Iterator[Entry]:
    names = builder.info.features[keys[1]].names
    for example in builder.as_dataset(split="all").as_numpy_iterator():
        pixels, label = (example[key] for key in keys)
        if label >= 0:  # some test splits hide their labels
            image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
            yield names[label] if names else str(label), fit(image, shape)
