"""A user's own images: decoding, layouts, archives and the cache."""

import base64
import io
import os
import shutil

import numpy as np
import pytest
from conftest import names, write_classes
from PIL import Image

from tfmeta.data import cache, files, folder, images
from tfmeta.data.images import Shape
from tfmeta.engine.plan import plan_run, plan_tests
from tfmeta.errors import InputError

GREY = np.random.default_rng(0).integers(0, 256, (30, 44), np.uint8)


def load(path, shape=Shape()):  # noqa: B008
    return folder.load(str(path), shape)


def classes_of(data):
    return {split: sorted(set(rows["label"])) for split, rows in data.index.groupby("split")}


def saved(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def turned_by_camera():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(Image.fromarray(np.rot90(GREY)), exif=exif)


@pytest.mark.parametrize(
    "content",
    [
        saved(Image.fromarray(GREY).convert("RGB"), "BMP"),
        saved(Image.fromarray(GREY).convert("RGB"), "PPM"),
        saved(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
        saved(Image.fromarray(GREY).convert("P")),
        saved(Image.fromarray(GREY), "WEBP", lossless=True),
        saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
        saved(Image.fromarray(np.dstack([np.zeros_like(GREY), 255 - GREY]))),
        turned_by_camera(),
    ],
    ids=["bmp", "ppm", "cmyk", "palette", "webp", "16-bit", "transparent", "exif"],
)
def test_a_picture_is_the_same_however_it_was_saved(content):
    plain, other = (images.decode(data, "x", Shape()) for data in (saved(Image.fromarray(GREY)), content))
    np.testing.assert_array_equal(other.pixels, plain.pixels)
    assert other.digest == plain.digest


def test_one_bit_images_are_antialiased():
    pixels = images.decode(saved(Image.fromarray(GREY > 128)), "x", Shape(16)).pixels
    assert len(np.unique(pixels)) > 20


# A red upper half and a blue left quarter, stored on its side.
HEIC = (
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAABxQABAAAAAAAAAIIAAgAAAAACRwABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNj"
    "b2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUA"
    "AAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAK5tZGF0AAAAfigBrwT4QTJp2//WV///+4BvZf3kYYYQf8FLG+/VeH//qGZWnC8x/PtOjfXcN/8z"
    "8IcpFt6qvMNngzy9/WjVPi/JVElHTM0/dMY6Gv7KHnyrUlvHc6siuBaqlyJDY55ZbcyIcYSM2u24r/TY2vBBekgvJNFzC9J/coL//H7/wAAAAAZF"
    "eGlmAABNTQAqAAAACAABARIAAwAAAAEABgAAAAAAAA=="
)


def test_a_phones_heic_is_turned_upright_once():
    pixels = images.decode(base64.b64decode(HEIC), "photo.heic", Shape(16, color=True)).pixels
    corners = [[200, 0, 200], [200, 0, 0], [0, 0, 200], [0, 0, 0]]
    np.testing.assert_allclose(pixels[[0, 0, -1, -1], [0, -1, 0, -1]], corners, atol=12)


def test_a_huge_image_is_refused_from_its_header():
    with pytest.raises(InputError, match=r"huge\.pgm.*exceeds limit"):
        images.decode(b"P5 20000 20000 255 ", "huge.pgm", Shape())


def test_size_and_colour_are_options(tmp_path):
    root = write_classes(tmp_path, names(3))
    grey, colour = load(root), load(root, Shape(40, color=True))
    assert (grey.pixels.shape, colour.pixels.shape) == ((12, 28, 28, 1), (12, 40, 40, 3))
    assert grey.fingerprint() == colour.fingerprint()


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_reads_as_its_folder(tmp_path, kind, wrapped):
    root = write_classes(tmp_path / "pictures", ["007", "NA", "größe 1", "猫"])
    archive = shutil.make_archive(tmp_path / "packed", kind, *((tmp_path, "pictures") if wrapped else (root,)))
    assert set(load(archive).index["label"]) == {"007", "NA", "größe 1", "猫"}
    assert load(archive).fingerprint() == load(root).fingerprint()


def test_clutter_copies_and_link_loops_change_nothing(tmp_path):
    root = write_classes(tmp_path, names(4))
    clean = load(root).fingerprint()
    write_classes(root, [".ipynb_checkpoints", "class00/.ipynb_checkpoints", "__MACOSX/class00"], seed=1)
    for name in ("class00/._0.png", "class00/Thumbs.db", ".DS_Store", "notes.txt", "class01/old.zip"):
        (root / name).write_text("not an image")
    shutil.copy(root / "class01/0.png", root / "class01/0 (copy).PNG")
    shutil.copy(root / "class01/0.png", root / "cover.png")
    (root / "class02/loop").symlink_to(root)
    assert load(root).fingerprint() == clean


def test_a_picture_filed_under_two_classes_is_dropped(tmp_path):
    root = write_classes(tmp_path, names(2))
    shutil.copy(root / "class00/0.png", root / "class01/copy.png")
    assert load(root).index["label"].value_counts().to_dict() == {"class01": 4, "class00": 3}


def test_a_class_is_the_topmost_folder_that_holds_images(tmp_path):
    write_classes(tmp_path, ["cat", "cat/more", "birds/owl", "birds/wren"])
    assert load(tmp_path).index["label"].value_counts().to_dict() == {"cat": 8, "birds/owl": 4, "birds/wren": 4}


def test_given_splits_are_kept_and_a_missing_one_comes_from_training(tmp_path):
    write_classes(tmp_path / "all", names(10, "Train/a") + names(3, "test/b"))
    classes = classes_of(load(tmp_path))
    assert classes["test"] == names(3, "b")
    assert (len(classes["val"]), sorted(classes["train"] + classes["val"])) == (5, names(10, "a"))


def test_splits_that_share_classes_are_divided_anew(tmp_path, caplog):
    write_classes(tmp_path, names(15, "train/a") + names(15, "val/a"))
    classes = classes_of(load(tmp_path))
    assert sorted(label for labels in classes.values() for label in labels) == names(15, "a")
    assert [len(labels) for labels in classes.values()] == [5, 5, 5]
    assert "share classes" in caplog.text


def test_a_folder_is_tested_on_the_classes_that_the_model_has_not_seen(tmp_path):
    root = write_classes(tmp_path / "first", names(15))
    plan = plan_run({"train": (f"folder:{root}",)}, tmp_path)
    held_out = classes_of(load(root))["test"]

    def tested(path):
        _, (sampler,) = plan_tests(plan.config, {"test": (f"folder:{path}",)}, tmp_path)
        return sorted(set(sampler.data.index["label"]))

    assert tested(root) == sorted(set(plan.tests[0].data.index["label"])) == held_out
    grown = write_classes(root.rename(tmp_path / "moved"), names(9, "new"), seed=1)
    assert tested(grown) == held_out + names(9, "new")
    assert tested(write_classes(tmp_path / "other", names(15), seed=2)) == names(15)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_a_cut_archive_is_named(tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "cut", kind, write_classes(tmp_path / "pictures", names(6)))
    os.truncate(archive, os.path.getsize(archive) // 2)
    with pytest.raises(InputError, match=r"cut\..* is damaged or incomplete"):
        load(archive)


def test_an_oversized_member_is_refused(tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "big", "zip", write_classes(tmp_path / "pictures", names(2)))
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="the limit for one file is 100"):
        load(archive)


def test_the_cache_is_used_until_a_source_changes(tmp_path, monkeypatch):
    root = write_classes(tmp_path, names(3))
    first = load(root)
    with monkeypatch.context() as patch:
        patch.delattr(images, "decode")
        np.testing.assert_array_equal(load(root).pixels, first.pixels)
    Image.fromarray(GREY).save(root / "class00/0.png")
    assert load(root).fingerprint() != first.fingerprint()
    (root / "class00/0.png").unlink()
    assert len(load(root).index) == 11


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, monkeypatch):
    root = write_classes(tmp_path / "pictures", names(3))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    expected = load(root).pixels
    (file,) = cache.cache_dir().iterdir()
    os.truncate(file, 5000)
    np.testing.assert_array_equal(load(root).pixels, expected)
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    np.testing.assert_array_equal(load(root).pixels, expected)
