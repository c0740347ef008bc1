"""The named data sets: their splits and leak fixes. Most of these tests need the real data."""

import functools
import shutil

import numpy as np
import pytest
from conftest import write_classes

from tfmeta.data import imagenet
from tfmeta.data.catalog import BY_CLASS
from tfmeta.data.image_set import SPLITS
from tfmeta.data.images import Shape
from tfmeta.engine.plan import plan_run
from tfmeta.errors import InputError


@pytest.fixture(scope="module")
def real(real_data):
    return functools.cache(lambda name: BY_CLASS[name](real_data, Shape()))


def class_counts(data):
    return [data.split(split).counts()["classes"] for split in SPLITS]


def splits_of(data):
    return dict(zip(data.index["label"], data.index["split"], strict=True))


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("omniglot", [4 * 1028, 4 * 172, 4 * 423]),
        ("gtsrb", [26, 8, 9]),
        ("traffic", [43, 14, 15]),
        ("mini_imagenet", [64, 16, 20]),
    ],
)
def test_published_splits(real, name, classes):
    assert class_counts(real(name)) == classes


@pytest.mark.parametrize("name", BY_CLASS)
def test_splits_share_no_class_and_no_picture(real, name):
    index = real(name).index
    assert index.groupby("label")["split"].nunique().max() == 1
    assert not index.duplicated(["digest", "turns"]).any()


@pytest.mark.parametrize(
    ("parts", "whole"), [(("gtsrb", "tsrd"), "traffic"), (("mini_imagenet", "dogs"), "mini_imagenet_dogs")]
)
def test_a_class_has_one_split_in_every_set_that_holds_it(real, parts, whole):
    first, second = (splits_of(real(name)) for name in parts)
    assert len(first.keys() & second.keys()) >= 13
    assert first.items() | second.items() == splits_of(real(whole)).items()


def test_tsrd_has_no_copies_and_gtsrb_tracks_are_sources(real):
    assert real("tsrd").counts()["classes"] == 46
    assert real("gtsrb").index.groupby(["label", "source"]).ngroups == 1307


def test_omniglot_has_bright_antialiased_ink_and_turns_as_classes(real):
    data = real("omniglot")
    assert set(data.index["label"].value_counts()) == {20}
    assert np.median(data.pixels[0]) == 0
    assert len(np.unique(data.pixels[0])) > 20
    positions = np.flatnonzero(data.index["row"] == 0)
    upright, *turned = data.images(positions)
    np.testing.assert_array_equal(turned, [np.rot90(upright, count) for count in (1, 2, 3)])
    assert data.index.loc[positions, "label"].nunique() == 4


def test_glyphs_have_a_group_for_each_font_and_no_blank_or_twin(glyphs):
    labels = set(glyphs.index["label"])
    assert min(class_counts(glyphs)) >= 20
    assert glyphs.index.groupby("label")["group"].nunique().min() == glyphs.index["group"].nunique() >= 12
    assert glyphs.pixels.max((1, 2, 3)).min() > 100
    assert "U+0041" in labels
    assert not {"U+0391", "U+0410", "U+0020"} & labels  # Greek and Cyrillic A, and the space


def test_traffic_without_tsrd_is_called_gtsrb(tmp_path, caplog):
    for folder in write_classes(tmp_path / "gtsrb", [f"{number:05}" for number in range(30)]).iterdir():
        for track, file in enumerate(sorted(folder.iterdir())):
            file.rename(folder / f"{track:05}_00000.png")
    plan = plan_run({"train": ("traffic",)}, tmp_path)
    assert plan.config.settings.train == plan.config.settings.test == tuple(plan.config.data) == ("gtsrb",)
    assert str(tmp_path / "tsrd") in caplog.text


@pytest.fixture
def mini_imagenet(tmp_path):
    """The same pictures as class folders, and as one folder that still lacks its lists."""
    folders = ["train/n01", "train/n02", "val/n03", "test/n04"]
    nested = write_classes(tmp_path / "nested/mini_imagenet", folders)
    flat = tmp_path / "flat/mini_imagenet"
    (flat / "images").mkdir(parents=True)
    rows = {split: [("filename", "label")] for split in SPLITS}
    for file in sorted(nested.glob("*/*/*")):
        shutil.copy(file, flat / "images" / (file.parent.name + file.name))
        rows[file.parts[-3]].append((file.parent.name + file.name, file.parent.name))
    return nested, flat, rows


@pytest.mark.parametrize(
    ("line", "encoding"),
    [("{},{}\n", "utf-8"), ("{};{}\r\n", "utf-8-sig"), ('"{}", "{}"\r\n,\r\n', "utf-8"), ("{}\t{}\t\n", "utf-8")],
)
def test_mini_imagenet_lists_give_the_same_set_as_folders(mini_imagenet, line, encoding):
    nested, flat, rows = mini_imagenet
    for split in SPLITS:
        hint = "sep=;\r\n" * (";" in line and split == "val")
        (flat / f"{split}.csv").write_bytes((hint + "".join(line.format(*row) for row in rows[split])).encode(encoding))
    loaded = [imagenet.load_mini_imagenet(root.parent, Shape()).fingerprint() for root in (nested, flat)]
    assert loaded[0] == loaded[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [("filename,label\ngone.png,n01", "lacks, such as gone.png"), ("n010.png,n01", "header"), ("", "Cannot read")],
)
def test_a_bad_mini_imagenet_list_is_explained(mini_imagenet, text, message):
    _, flat, _ = mini_imagenet
    (flat / "train.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        imagenet.load_mini_imagenet(flat.parent, Shape())
