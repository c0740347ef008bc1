"""Data sets with groups, their samplers, and testing by group."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import call, names, write_classes
from PIL import Image
from scipy import ndimage

from tfmeta.data import femnist, folder, rotated_mnist
from tfmeta.data.catalog import BY_GROUP
from tfmeta.data.groups import Grouped, GroupSampler
from tfmeta.data.image_set import SPLITS, ImageSet
from tfmeta.data.images import Shape
from tfmeta.engine.jobs import complete_run, evaluate_run
from tfmeta.engine.learned_groups import learn_groups
from tfmeta.engine.plan import plan_run
from tfmeta.errors import InputError
from tfmeta.run_folder import RunFolder


def grouped(sizes):
    """Each image's one pixel is its own number."""
    count = sum(sizes)
    columns = {"digest": range(count), "label": np.arange(count) % 2, "group": np.repeat(range(len(sizes)), sizes)}
    index = pd.DataFrame(columns).astype(str).assign(row=range(count))
    return Grouped(ImageSet.of("made_up", np.uint8(range(count)).reshape(-1, 1, 1, 1), index), ["0", "1"], seed=0)


def draw(rule, steps):
    batches = [GroupSampler(grouped([90, 10]), rule, 4, 5, seed=0).batch(step) for step in steps]
    numbers, groups = np.stack([b.images[b.tasks.query][..., 0, 0, 0] for b in batches]), [b.groups for b in batches]
    np.testing.assert_array_equal(groups, numbers >= 90)
    np.testing.assert_array_equal([b.tasks.query_labels.argmax(-1) for b in batches], numbers % 2)
    return numbers


@pytest.mark.parametrize(("rule", "mixes"), [("groups", False), ("upweighted", True)])
def test_groups_are_equally_likely_whatever_their_size(rule, mixes):
    is_rare = draw(rule, range(100)) >= 90
    assert is_rare.mean() == pytest.approx(0.5, abs=0.06)
    assert (is_rare.any(-1) != is_rare.all(-1)).any() == mixes


def test_shuffled_batches_cover_each_epoch_once():
    first, second = draw("shuffled", range(10)).reshape(2, 100)
    assert sorted(first) == sorted(second) == list(range(100))
    assert (first != second).any()


def test_test_batches_are_of_one_group_and_keep_the_short_ones():
    test = grouped([7, 3, 10])
    batches = test.test_batches(5)
    assert [(len(batch), *set(test.groups[batch])) for batch in batches] == [(5, 0), (2, 0), (3, 1), (5, 2), (5, 2)]
    assert sorted(np.concatenate(batches)) == list(range(20))


def test_rotated_mnist_has_the_appendixs_counts_and_no_digit_in_two_splits(real_data):
    data = rotated_mnist.load(real_data, Shape())
    counts = {split: data.split(split).index.groupby("group").size().tolist() for split in SPLITS}
    assert counts == {"train": rotated_mnist.TRAINING_COUNTS, "val": [300] * 14, "test": [3000] * 14}
    assert sum(counts["train"]) == 32292
    index = data.index.assign(digit=data.index["digest"].str.partition("@")[0])
    assert index.groupby("digit")["split"].nunique().max() == 1
    pair = index.query("group in ('000', '040')").groupby("digit").filter(lambda rows: len(rows) == 2)
    upright, turned = data.images(pair.sort_values(["digit", "group"]).index[:2])[..., 0]
    np.testing.assert_array_equal(turned, ndimage.rotate(upright, 40, reshape=False, order=0))


@pytest.mark.parametrize(("name", "counts"), [("femnist", [262, 50, 35]), ("glyphs", [10, 3, 3])])
def test_writers_and_fonts_are_held_out_whole(real_data, name, counts):
    data = BY_GROUP[name](real_data, Shape())
    assert [data.split(split).index["group"].nunique() for split in SPLITS] == counts
    assert data.index["group"].nunique() == sum(counts)
    assert np.median(data.pixels[:100]) == 0


def test_a_file_that_is_not_leafs_is_named(tmp_path):
    (tmp_path / "femnist").mkdir()
    (tmp_path / "femnist/all_data_0.json").write_text('{"users": [')
    with pytest.raises(InputError, match=r"all_data_0\.json is damaged"):
        femnist.load(tmp_path, Shape())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"train": ("omniglot",)}, "omniglot has no groups"),
        ({"train": ("folder:flat",)}, "folder:flat has no groups.*--learn_groups"),
        ({"train": ("folder:two",)}, "at least 3 groups"),
        ({"test": ("folder:two",)}, "classes that the model was not trained on: class00"),
        ({"train": ("glyphs", "folder:two")}, "one data set"),
        ({"shift": ("shear",)}, "for few-shot models"),
        ({"backbone": "conv4"}, "convnet, convnet_small"),
        ({"model": "protonet", "train": ("femnist",)}, "no unseen classes"),
    ],
)
def test_unsuitable_data_is_explained(tmp_path, monkeypatch, given, message):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "flat", names(3))
    write_classes(tmp_path / "two", names(2, "a/class") + names(2, "b/class"))
    with pytest.raises(InputError, match=message):
        plan_run({"model": "arm_bn"} | given, tmp_path)


def test_a_users_groups_from_training_to_streaming(tmp_path):
    groups = ["=lab", "NA", "007", "north", "south"]
    write_classes(tmp_path / "sites", [f"{group}/{kind}" for group in groups for kind in ("a", "b")], images=6)
    small = ("--filters=4", "--steps=6", "--eval_every=2", "--batch_size=5", "--episodes=9")
    out, _ = call("run", "--model=arm_cml", "--train=folder:sites", "--run_dir=run", *small, cwd=tmp_path)
    held_out = set(folder.load(str(tmp_path / "sites"), Shape(), by_group=True).split("test").index["group"])
    assert len(held_out) == 1
    assert "unadapted" in out
    history = pd.read_csv(tmp_path / "run/history.csv").set_index("step")["val/worst_group"]
    assert history[json.loads((tmp_path / "run/training.json").read_text())["selected_step"]] == history.max()

    write_classes(tmp_path / "new", [f"{group}/{kind}" for group in groups[:3] for kind in "ab"], images=6, seed=1)
    out, _ = call("evaluate", "--run_dir=run", "--test=folder:new", "--out=new.csv", cwd=tmp_path)
    scores = pd.read_csv(tmp_path / "new.csv", keep_default_na=False).set_index("group")
    assert list(scores.index) == ["all", "worst", "007", "'=lab", "NA"]
    each = scores["accuracy"][2:]
    assert scores["accuracy"][:2].tolist() == pytest.approx([each.mean(), each.min()], abs=1e-5)
    streaming = pd.read_csv(tmp_path / "new_streaming.csv")
    assert (streaming["seen"].tolist(), streaming["images"].tolist()) == ([1, 2, 3, 4, 5], [9, 9, 6, 6, 6])
    assert "examples seen" in out


def test_a_vae_finds_the_groups_of_a_folder_that_has_none(tmp_path):
    """Each class is a pattern, on a dark or a bright ground."""
    random = np.random.default_rng(0)
    for name in names(3):
        (tmp_path / "flat" / name).mkdir(parents=True)
        pattern = random.integers(0, 60, (28, 28))
        for number in range(30):
            pixels = pattern + random.integers(0, 20, (28, 28)) + 170 * (number % 2)
            Image.fromarray(np.uint8(pixels)).save(tmp_path / "flat" / name / f"{number}.png")
    given = {"model": "arm_cml", "train": (f"folder:{tmp_path / 'flat'}",), "learn_groups": 2}
    plan = plan_run(given | {"filters": 4, "steps": 20, "eval_every": 10, "batch_size": 5}, tmp_path)
    run = RunFolder(tmp_path / "run")
    complete_run(plan, run, show_progress=False)
    pd.testing.assert_frame_equal(evaluate_run(run, {}, tmp_path)["metrics"], pd.read_csv(run.metrics), atol=1e-5)

    learned = learn_groups(plan, run)
    for data in (learned.training.grouped.data, learned.tests[0].data):
        is_bright = data.images(np.arange(len(data.index))).mean((1, 2, 3)) > 128
        assert sorted(data.index.assign(bright=is_bright).groupby("group")["bright"].mean()) == [0, 1]
    assert not set(learned.training.grouped.data.index["digest"]) & set(learned.tests[0].data.index["digest"])
