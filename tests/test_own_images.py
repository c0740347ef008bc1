"""Labelling a user's images: the Python API and the predict command."""

import csv
import io
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import call
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from skimage import data as photographs

import tfmeta
from tfmeta.api.resizing import resize, resize_in_graph
from tfmeta.data.images import Shape, fit
from tfmeta.engine.jobs import complete_run
from tfmeta.engine.plan import plan_run
from tfmeta.methods import build_learner, settings_for
from tfmeta.run_folder import BUNDLED, Config, RunFolder

NAMES = ["=1+1", "猫 & <b>", "007", "-5"]


@pytest.fixture(scope="module")
def bundled():
    return tfmeta.load()


@pytest.fixture(scope="module")
def drawings(glyphs):
    """[class, font, H, W], bright on black."""
    index = glyphs.split("test").index.drop_duplicates(["label", "group"])
    return glyphs.pixels[index["row"]].reshape(-1, 16, 28, 28)


def support_of(drawings, sizes=(1, 2, 3, 5)):
    return np.concatenate([drawings[k, :size] for k, size in enumerate(sizes)]), np.repeat(NAMES, sizes)


def write(root, images, folders):
    for number, (image, folder) in enumerate(zip(images, folders, strict=True)):
        (root / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(255 - image).resize((90, 70)).save(root / folder / f"{number}.png")
    return root


def test_the_bundled_model_is_small_and_beats_pixels_on_a_set_that_it_never_saw(bundled, drawings):
    assert sum(file.stat().st_size for file in BUNDLED.iterdir()) < 2e6
    assert "glyphs" not in bundled.settings.train
    support, queries = drawings[:, 0], drawings[:, 1:].reshape(-1, 28, 28)
    truth = np.arange(len(support)).repeat(15)
    nearest = np.square(np.float32(queries)[:, None] - support).sum((2, 3)).argmin(1)
    labels = bundled.adapt(support, range(len(support))).predict(queries)["label"]
    assert (labels == truth).mean() > (nearest == truth).mean() + 0.2


@given(st.integers(5, 200), st.integers(5, 200), st.booleans())
def test_resizing_is_trainings_before_rounding(height, width, color):
    rgb = np.random.default_rng(height).integers(80, 176, (height, width, 3), np.uint8)  # Lanczos overshoots
    np.testing.assert_allclose(
        resize(Image.fromarray(rgb), Shape(28, color)), fit(Image.fromarray(rgb), Shape(28, color)).pixels, atol=2
    )


@pytest.mark.parametrize("size", [(223, 225), (641, 479), (2039, 57), (4031, 3023)])
def test_a_large_photograph_is_resized_as_in_training_and_as_in_an_exported_model(size):
    photo, shape = Image.fromarray(photographs.coffee()).resize(size), Shape(28, True)
    resized = resize(photo, shape)
    np.testing.assert_allclose(resized, resize_in_graph(keras.ops, np.asarray(photo), shape).numpy(), atol=1e-3)
    errors = np.abs(resized - fit(photo, shape).pixels)
    assert errors[2:-2, 2:-2].max() < 2
    assert errors.max() < 8  # at the edges, which lose what fills no block


def test_a_picture_gets_the_same_label_however_it_was_saved(bundled, drawings, tmp_path):
    support, labels = support_of(drawings)
    bundled.adapt(255 - support, labels)
    picture = Image.fromarray(255 - drawings[2, 4]).resize((112, 112))
    ink = Image.new("RGBA", picture.size)
    ink.putalpha(ImageOps.invert(picture))
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=exif, quality=95)
    forms = {
        "plain.png": picture,
        "clear.png": ink,
        "deep.png": Image.fromarray(np.uint16(picture) * 257),
        "floats.tif": Image.fromarray(np.float32(picture) / 255),
        "print.JPG": picture.convert("CMYK"),
        "palette.gif": picture.convert("P"),
        "large.webp": picture.resize((1500, 1100)),
        "bits.bmp": picture.convert("1", dither=Image.Dither.NONE),
        "new.avif": picture,
    }
    for name, form in forms.items():
        form.save(tmp_path / name)
    table = bundled.probabilities(tmp_path)
    assert set(table.idxmax(axis=1)) == {"007"}
    assert len(table) == 10
    for same in ("clear.png", "deep.png", "floats.tif"):
        np.testing.assert_allclose(table.loc[same], table.loc["plain.png"], atol=1e-5)
    arrays = [np.asarray(picture), np.asarray(picture) / 255, picture, tmp_path / "plain.png"]
    np.testing.assert_allclose(bundled.probabilities(arrays), table.loc[["plain.png"] * 4], atol=1e-5)


def test_leave_one_out_is_what_adapting_to_the_others_gives(bundled, drawings):
    images, labels = support_of(drawings[::-1, ::-3], (1, 3, 4, 4))
    labels[-1] = NAMES[1]  # a wrong label
    others = [np.delete(np.arange(12), position) for position in range(1, 12)]
    guesses = [bundled.adapt(images[o], labels[o]).predict(images[[p]])["label"][0] for p, o in enumerate(others, 1)]
    check = bundled.adapt([*images, images[-1]], [*labels, labels[-1]]).leave_one_out  # a copy counts once
    assert (check.right, check.trials) == (sum(guesses == labels[1:]), 11)
    assert check.right < 11
    assert bundled.adapt(images[:2], labels[:2]).leave_one_out is None


def test_thousands_of_classes_need_no_table_of_examples_by_classes(monkeypatch):
    settings = settings_for(model="knn", image_size=16)
    pixels = tfmeta.Classifier(build_learner(settings), Config(settings, {}, {}, []))
    patterns = np.random.default_rng(0).integers(0, 250, (1500, 16, 16), np.uint8)
    monkeypatch.delattr(tf, "one_hot")
    check = pixels.adapt([*patterns, *patterns + 5], [*range(1500)] * 2).leave_one_out
    assert (check.right, check.trials) == (200, 200)  # no class was left without an example
    assert pixels.predict(patterns[::100] + 2)["label"].tolist() == [*range(0, 1500, 100)]


def test_a_saved_classifier_predicts_the_same_and_reset_forgets(bundled, drawings, tmp_path):
    bundled.adapt(*support_of(drawings)).save(tmp_path / "saved")
    loaded = tfmeta.load(tmp_path / "saved")
    pd.testing.assert_frame_equal(loaded.probabilities(drawings[0]), bundled.probabilities(drawings[0]))
    with pytest.raises(tfmeta.InputError, match="needs examples"):
        loaded.reset().predict(drawings[0])
    with pytest.raises(tfmeta.InputError, match="neither empty nor a saved"):
        bundled.save(tmp_path)
    (tmp_path / "saved/adapted.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(tfmeta.InputError, match="damaged"):
        tfmeta.load(tmp_path / "saved")


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (np.zeros((28, 28, 3), np.uint8), [0] * 28, r"pass \[image\]"),
        (np.zeros((2, 3, 28, 28), np.uint8), [0, 1], "channels last"),
        (np.full((2, 28, 28), 200.0), [0, 1], "floats from 0 to 1"),
        (np.full((2, 28, 28), np.nan), [0, 1], "floats from 0 to 1"),
        (np.zeros((2, 28, 28), np.uint8), [0], "2 labels"),
        (np.zeros((2, 28, 28), np.uint8), [0, 0], "2 or more classes"),
        (np.zeros((2, 28, 28), np.uint8), None, "Give labels"),
        (["absent.png", "too.png"], [0, 1], "absent.png"),
    ],
)
def test_a_bad_support_set_is_explained(bundled, images, labels, message):
    with pytest.raises(tfmeta.InputError, match=message):
        bundled.adapt(images, labels)


def test_predict_labels_what_it_can_read_and_names_the_rest(bundled, drawings, tmp_path):
    write(tmp_path / "support", *support_of(drawings))
    images = write(tmp_path / "images", drawings[:4, 0], ["", 'é, "x"', "", ""])
    (images / "0.png").rename(images / "@sum.png")
    (images / ".ipynb_checkpoints").mkdir()
    for clutter in (".ipynb_checkpoints/2.png", "._2.png", "Thumbs.db"):
        shutil.copy(images / "2.png", images / clutter)
    Image.new("L", (30, 30), 128).save(images / "blank.png")
    (images / "cut.png").write_bytes((images / "2.png").read_bytes()[:200])
    (images / "huge.pgm").write_bytes(b"P5 60000 60000 255\n")
    (images / "gone.png").symlink_to("nowhere.png")
    blank = bundled.adapt(tmp_path / "support").predict(images / "blank.png")["probability"][0]
    flags = ["--support=support", "--images=images", "--out=labels.csv", "--sheet=sheet.html"]
    flags.append(f"--threshold={blank + 1e-3}")
    _, err = call("predict", *flags, cwd=tmp_path, succeeds=False)
    assert all(part in err for part in ("cut.png", "huge.pgm", "gone.png", "3 of the images", "of 10 support images"))
    header, *rows = csv.reader(io.StringIO((tmp_path / "labels.csv").read_text(encoding="utf-8")))
    assert header == ["path", "label", "probability"]
    expected = {"'@sum.png": "'=1+1", 'é, "x"/1.png': "猫 & <b>", "2.png": "007", "3.png": "-5", "blank.png": ""}
    assert {path: label for path, label, _ in rows} == expected
    sheet = (tmp_path / "sheet.html").read_text(encoding="utf-8")
    assert ("猫 &amp; &lt;b&gt;" in sheet, sheet.count("<img")) == (True, 5)
    assert (
        "must name a .csv" in call("predict", "--images=images", "--out=images/2.png", cwd=tmp_path, succeeds=False)[1]
    )


def test_dark_ink_on_white_works_with_a_model_of_bright_ink(drawings, tmp_path):
    plan = plan_run({"steps": 10, "eval_every": 0, "episodes": 2, "filters": 8}, tmp_path)
    complete_run(plan, RunFolder(tmp_path / "run"), show_progress=False)
    model, (support, labels) = tfmeta.load(tmp_path / "run"), support_of(drawings)
    bright, dark = (model.adapt(ink(support), labels).probabilities(ink(drawings[0])) for ink in (np.copy, np.invert))
    np.testing.assert_allclose(dark, bright, atol=1e-3)


def test_maml_trains_on_arrays_with_a_users_own_backbone(drawings, tmp_path):
    def backbone():
        keras.utils.set_random_seed(0)
        convolution = keras.layers.Conv2D(6, 5, 3, activation="relu")
        return keras.Sequential([convolution, keras.layers.BatchNormalization(), keras.layers.Flatten()])

    budget = {"way": 4, "steps": 20, "tasks": 2, "inner_steps": 1, "eval_every": 0, "episodes": 30}
    images, labels = drawings.reshape(-1, 28, 28), np.arange(len(drawings)).repeat(16)
    model = tfmeta.train(images, labels, model="maml", backbone=backbone(), **budget)
    assert model.metrics["accuracy"][0] > 0.4
    model.adapt(*support_of(drawings)).save(tmp_path / "saved")
    loaded = tfmeta.load(tmp_path / "saved", backbone()).adapt(*support_of(drawings))
    np.testing.assert_allclose(loaded.probabilities(drawings[0]), model.probabilities(drawings[0]), atol=1e-6)
    with pytest.raises(tfmeta.InputError, match="your own backbone"):
        tfmeta.load(tmp_path / "saved")
    with pytest.raises(tfmeta.InputError, match="tells 4 classes apart"):
        model.adapt(drawings[:3, 0], ["a", "b", "c"])


def test_an_arm_model_streams_across_calls_and_labels_a_folder_without_support(drawings, tmp_path):
    images, (labels, fonts) = drawings[:4].reshape(-1, 28, 28), np.indices((4, 16)).reshape(2, -1)
    budget = {"backbone": "convnet_small", "filters": 8, "steps": 60, "eval_every": 0, "batch_size": 8, "tasks": 2}
    model = tfmeta.train(
        images, labels, fonts % 4, model="arm_bn", run_dir=tmp_path / "run", learning_rate=0.02, **budget
    )
    unadapted, whole = model.probabilities(images[::4]), model.stream(images[::4])
    assert not np.allclose(model.probabilities(images[::4]), unadapted)
    pd.testing.assert_frame_equal(model.reset().probabilities(images[::4]), unadapted)
    model.stream(images[:32:4])
    model.save(tmp_path / "saved")
    np.testing.assert_allclose(
        tfmeta.load(tmp_path / "saved").stream(images[32::4])["probability"], whole["probability"][8:]
    )

    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number:02}.png")
    call("predict", "--run_dir=run", "--images=.", "--out=labels.csv", cwd=tmp_path)
    assert (pd.read_csv(tmp_path / "labels.csv")["label"] == labels).mean() > 0.8


def test_resizing_a_large_picture_of_pure_black_and_white_is_trainings_too():
    image = Image.fromarray(
        np.uint8(np.random.default_rng(0).integers(0, 2, (20, 30, 3)) * 255).repeat(20, 0).repeat(20, 1)
    )
    np.testing.assert_allclose(resize(image, Shape(28, True)), fit(image, Shape(28, True)).pixels, atol=2)
