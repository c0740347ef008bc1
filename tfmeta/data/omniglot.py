"""Omniglot, with Vinyals's split of 1,028/172/423 characters and quarter turns as classes of their own."""

from pathlib import Path

import numpy as np
import pandas as pd

from tfmeta.data.image_set import ImageSet
from tfmeta.data.images import Shape
from tfmeta.data.release import Download, Release

_SITE = "https://github.com/brendenlake/omniglot/raw/master/python"
RELEASE = Release(
    "omniglot",
    r"(?P<alphabet>[^/]+)/character(?P<number>\d+)/(?P<drawing>[^/]+)\.png$",
    "images_background.zip and images_evaluation.zip",
    (
        Download(
            f"{_SITE}/images_background.zip",
            9464212,
            "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
        ),
        Download(
            f"{_SITE}/images_evaluation.zip",
            6462886,
            "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
        ),
    ),
)
_VAL = ("Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)")
_TEST = (
    *("Kannada", "Keble", "Malayalam", "Manipuri", "Mongolian", "Old_Church_Slavonic_(Cyrillic)"),
    *("Oriya", "Sylheti", "Syriac_(Serto)", "Tengwar", "Tibetan", "ULOG"),
)
_ALSO_IN_EVALUATION = (
    "Angelic",
    "Atemayar_Qelisayer",
    "Atlantean",
    "Aurek-Besh",
    "Avesta",
    "Ge_ez",
    "Glagolitic",
    "Gurmukhi",
)


def load_lakes_split(data_dir: Path, shape: Shape) -> ImageSet:
    """The test split is all 20 alphabets of images_evaluation."""
    data = load(data_dir, shape)
    is_test = data.index["label"].str.partition("/")[0].isin(_ALSO_IN_EVALUATION)
    return ImageSet("omniglot_lake", data.pixels, data.index.assign(split=data.index["split"].mask(is_test, "test")))


def load(data_dir: Path, shape: Shape) -> ImageSet:
    pixels, index, _ = RELEASE.read(data_dir, shape)
    alphabet, number = index["alphabet"], index["number"]
    is_test = alphabet.isin(_TEST) | ((alphabet == "Gurmukhi") & (number.astype(int) >= 42))
    split = np.select([is_test, alphabet.isin(_VAL)], ["test", "val"], "train")
    # Two people drew Braille's single dot on the same pixels. Both drawings stay, so that every class has 20.
    index["digest"] += index["drawing"]
    upright = ImageSet.of("omniglot", 255 - pixels, index.assign(label=alphabet + "/" + number, split=split))
    turned = [upright.index.assign(turns=n, label=upright.index["label"] + f"@{90 * n}") for n in range(4)]
    return upright.with_index(pd.concat(turned))
