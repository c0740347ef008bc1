"""miniImageNet and Stanford Dogs, which are both cut from ImageNet."""

import io
import re
from pathlib import Path, PurePosixPath

import pandas as pd

from tfmeta.data.image_set import ImageSet, split_by_number
from tfmeta.data.images import IMAGE_FILE, Shape
from tfmeta.data.release import Download, Release
from tfmeta.errors import InputError

MINI_IMAGENET = Release(
    "mini_imagenet",
    rf"(?:^|/)(?P<split>train|val|test)/(?P<label>[^/]+)/[^/]+{IMAGE_FILE}"
    rf"|(?:^|/)images/[^/]+{IMAGE_FILE}|(?:^|/)(?:train|val|test)\.csv$",
    "train/, val/ and test/ with their class folders, or images/ with train.csv, val.csv and test.csv,",
)
DOGS = Release(
    "dogs",
    rf"(?:^|/)(?P<label>n\d{{8}})[^/]*/[^/]+{IMAGE_FILE}",
    "the images.tar of Stanford Dogs",
    (
        Download(
            "http://vision.stanford.edu/aditya86/ImageNetDogs/images.tar",
            793579520,
            "a443fc2f9a851aa1a7b8e4fa4af94b8459fce2c9f5a2f4dd4669cf9673a4ec58",
        ),
    ),
)
# The breeds that are miniImageNet classes too keep its split, so neither set trains on the other's test classes.
SHARED_BREEDS = {
    **dict.fromkeys(["n02089867", "n02091831", "n02101006", "n02105505", "n02108089"], "train"),
    **dict.fromkeys(["n02108551", "n02108915", "n02111277", "n02113712"], "train"),
    **dict.fromkeys(["n02099601", "n02110063", "n02116738"], "test"),
    "n02091244": "val",
}


def load_mini_imagenet(data_dir: Path, shape: Shape) -> ImageSet:
    pixels, index, lists = MINI_IMAGENET.read(data_dir, shape)
    if index["label"].notna().any():
        index = index.dropna(subset="label")
    elif lists:
        listed = pd.concat([_read_list(path, content) for path, content in lists.items()])
        index = index[["row", "digest"]].assign(filename=index["path"].str.rpartition("/")[2])
        if absent := sorted(set(listed["filename"]) - set(index["filename"])):
            raise InputError(f"mini_imagenet lists {len(absent):,} files that images/ lacks, such as {absent[0]}.")
        index = index.merge(listed, on="filename")
    else:
        raise InputError(f"mini_imagenet has images but no lists of them. {MINI_IMAGENET.advice(data_dir)}")
    splits_of = index.groupby("label")["split"].nunique()
    if splits_of.max() > 1:
        raise InputError(f"mini_imagenet has the class {splits_of.idxmax()} in two splits. Splits must share no class.")
    return ImageSet.of("mini_imagenet", pixels, index)


def load_dogs(data_dir: Path, shape: Shape) -> ImageSet:
    pixels, index, _ = DOGS.read(data_dir, shape)
    splits = {breed: split_by_number(position) for position, breed in enumerate(sorted(set(index["label"])))}
    return ImageSet.of("dogs", pixels, index.assign(split=index["label"].map(splits | SHARED_BREEDS)))


def load_mini_imagenet_dogs(data_dir: Path, shape: Shape) -> ImageSet:
    mini, dogs = load_mini_imagenet(data_dir, shape), load_dogs(data_dir, shape)
    # In a shared breed the two sets hold some of the same photographs, cropped differently. No hash finds
    # those, and one could be its own support, so such a breed has miniImageNet's pictures only.
    return ImageSet.union("mini_imagenet_dogs", [mini, dogs.where(~dogs.index["label"].isin(mini.index["label"]))])


def _read_list(path: str, content: bytes) -> pd.DataFrame:
    content = re.sub(rb"\A(?:\xef\xbb\xbf)?sep=.\r?\n", b"", content)  # a hint for Excel
    try:
        table = pd.read_csv(io.BytesIO(content), sep=r"\s*[,;\t]\s*", engine="python", dtype=str, encoding="utf-8-sig")
    except ValueError as error:
        raise InputError(f"Cannot read mini_imagenet's {path} as UTF-8 CSV: {error}") from None
    table = table.rename(columns=lambda name: name.strip('"').lower()).dropna(how="all")
    if not {"filename", "label"} <= set(table):
        raise InputError(f"mini_imagenet's {path} must start with the header filename,label.")
    table = table[["filename", "label"]].apply(lambda column: column.str.strip('"'))
    if table.isna().any(axis=None):
        raise InputError(f"mini_imagenet's {path} has a row without a filename or a label.")
    return table.assign(split=PurePosixPath(path).stem)
