"""German (GTSRB) and Chinese (TSRD) traffic signs, alone and together."""

import logging
from pathlib import Path

from tfmeta.data.image_set import ImageSet, split_by_number
from tfmeta.data.images import IMAGE_FILE, Shape
from tfmeta.data.release import Download, MissingDataError, Release

GTSRB = Release(
    "gtsrb",
    rf"(?:^|/)(?P<number>\d{{5}})/(?P<track>\d{{5}})_\d{{5}}{IMAGE_FILE}",
    "GTSRB_Final_Training_Images.zip",
    (
        Download(
            "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/GTSRB_Final_Training_Images.zip",
            276294756,
            "d32ac4b5fa9a1cbd1994768413902e8193599d9434cf0a8eb9cfd00a6d3a290c",
        ),
    ),
)
TSRD = Release(
    "tsrd",
    rf"(?:^|/)(?P<number>\d{{3}})_[^/]*{IMAGE_FILE}",
    "TSRD's training and test images, from nlpr.ia.ac.cn/pal/trafficdata/recognition.html,",
)
# TSRD classes that show the same sign as a GTSRB class. Model-labelled, from one picture a class.
TWINS = {
    2: 1, 4: 2, 5: 3, 6: 4, 7: 5, 20: 36, 21: 35, 22: 34, 24: 33, 25: 39, 26: 38,
    27: 40, 33: 26, 34: 18, 35: 27, 36: 29, 37: 28, 48: 25, 53: 15, 55: 17, 56: 13,
}  # fmt: skip
MIN_IMAGES = 10
_log = logging.getLogger(__name__)


def load_gtsrb(data_dir: Path, shape: Shape) -> ImageSet:
    pixels, index, _ = GTSRB.read(data_dir, shape)
    number = index["number"].astype(int)
    # The frames of a track show one physical sign.
    index = index.assign(label=number.map("gtsrb/{:02}".format), source=index["track"])
    return ImageSet.of("gtsrb", pixels, index.assign(split=number.map(split_by_number)))


def load_tsrd(data_dir: Path, shape: Shape) -> ImageSet:
    return _without_small_classes(_all_of_tsrd(data_dir, shape))


def load_traffic(data_dir: Path, shape: Shape) -> ImageSet:
    gtsrb = load_gtsrb(data_dir, shape)
    try:
        tsrd = _all_of_tsrd(data_dir, shape)
    except MissingDataError:
        _log.warning("TSRD was not found, so traffic goes on as gtsrb. To add the rest: %s", TSRD.advice(data_dir))
        return gtsrb
    return _without_small_classes(ImageSet.union("traffic", [gtsrb, tsrd]))


def _all_of_tsrd(data_dir: Path, shape: Shape) -> ImageSet:
    """A twin takes its GTSRB name and split, so that no sign is trained on in one set and tested in the other."""
    pixels, index, _ = TSRD.read(data_dir, shape)
    number = index["number"].astype(int)
    label = number.map(lambda n: f"gtsrb/{TWINS[n]:02}" if n in TWINS else f"tsrd/{n:02}")
    split = number.map(TWINS).fillna(number).astype(int).map(split_by_number)
    return ImageSet.of("tsrd", pixels, index.assign(label=label, split=split))


def _without_small_classes(signs: ImageSet) -> ImageSet:
    return signs.where(signs.index.groupby("label")["row"].transform("size") >= MIN_IMAGES)
