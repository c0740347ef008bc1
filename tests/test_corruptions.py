"""The corruption generator against the original formulas, one image at a time, and the sets made with it."""

import io
import tarfile

import numpy as np
import pandas as pd
import pytest
from conftest import call
from PIL import Image
from scipy import ndimage
from skimage import data as photographs

from tfmeta.data import cifar10, corrupted, corruptions, tiny_imagenet
from tfmeta.data.corruptions import CORRUPTIONS, blur, corrupt, digital
from tfmeta.data.image_set import SPLITS
from tfmeta.data.images import Shape
from tfmeta.engine.jobs import complete_run
from tfmeta.engine.plan import plan_run
from tfmeta.errors import InputError
from tfmeta.run_folder import RunFolder

CAT = np.asarray(Image.fromarray(photographs.chelsea()).resize((32, 32)))
CATS = np.stack([np.roll(CAT, shift, 0) for shift in range(24)])
GREY = np.full((40, 32, 32, 3), 128, np.uint8)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_the_seed_decides_the_images_and_the_workers_do_not(name, monkeypatch):
    monkeypatch.setattr(corruptions, "_PIXELS_AT_ONCE", 5 * 32 * 32)
    before = CATS.copy()
    mild, harsh = (corrupt(CATS, name, severity, [0], workers=1) for severity in (1, 5))
    np.testing.assert_array_equal(harsh, corrupt(CATS, name, 5, [0], workers=3))
    np.testing.assert_array_equal(CATS, before)
    mild_error, harsh_error = (np.abs(images - np.float32(CATS)).mean() for images in (mild, harsh))
    assert 0 < mild_error < 30
    assert harsh_error > mild_error or name in ("elastic_transform", "glass_blur", "frost")  # not monotonic in pixels
    for size, channels in ((28, 1), (64, 3)):
        images = np.resize(CATS, (2, size, size, channels))
        assert corrupt(images, name, 3, [0]).shape == images.shape


@pytest.mark.parametrize(
    ("name", "sd"), [("gaussian_noise", 0.10), ("speckle_noise", 0.2 * 0.502), ("shot_noise", (0.502 / 50) ** 0.5)]
)
def test_noise_has_the_published_spread(name, sd):
    assert corrupt(GREY, name, 5, [0]).std() / 255 == pytest.approx(sd, rel=0.02)
    assert (corrupt(GREY, name, 5, [0]) != corrupt(GREY, name, 5, [1])).any()


def test_impulse_noise_sets_a_share_of_values_to_black_and_white():
    noisy = corrupt(GREY, "impulse_noise", 5, [0])
    assert [(noisy == value).mean() for value in (0, 128, 255)] == pytest.approx([0.035, 0.93, 0.035], abs=0.003)


@pytest.mark.parametrize(
    ("name", "original_constants"),
    [("contrast", (0.05,)), ("brightness", (0.5,)), ("saturate", (20, 0.2)), ("jpeg_compression", (7,))],
)
def test_colour_and_compression_match_imagecorruptions_at_its_constants(name, original_constants):
    peer = pytest.importorskip("imagecorruptions")
    ours = getattr(digital, name)(CAT[None] / np.float32(255), None, *original_constants)[0]
    np.testing.assert_allclose(ours.clip(0, 1) * 255, peer.corrupt(CAT, 5, name), atol=1.01)


def test_defocus_matches_imagecorruptions_at_its_constants():
    peer = pytest.importorskip("imagecorruptions")
    ours = blur.defocus_blur(CAT[None] / np.float32(255), None, 4, 0.5)[0]
    np.testing.assert_allclose(ours * 255, peer.corrupt(CAT, 2, "defocus_blur"), atol=1.01)


def test_zoom_blur_is_the_mean_of_centre_zooms():
    zooms = [CAT.astype(float)]
    for factor in np.arange(1, 1.16, 0.01):
        side = int(np.ceil(32 / factor))
        top = (32 - side) // 2
        large = ndimage.zoom(zooms[0][top : top + side, top : top + side], (factor, factor, 1), order=1)
        trim = (len(large) - 32) // 2
        zooms.append(large[trim : trim + 32, trim : trim + 32])
    np.testing.assert_allclose(corrupt(CAT[None], "zoom_blur", 3, [0])[0], np.mean(zooms, 0), atol=1.01)


def test_motion_blur_draws_a_one_sided_gaussian_streak():
    dots = np.zeros((2, 16, 16, 1), np.float32)
    dots[:, 10, 10] = 1
    across, down = blur.streak(dots, np.array([0, 90]), 2, 2)[..., 0]
    weights = np.exp(-(np.arange(5) ** 2) / 8)
    np.testing.assert_allclose(across[10, 10:5:-1], weights / weights.sum(), rtol=1e-5)
    np.testing.assert_allclose(down, across.T)


def test_an_elastic_transform_of_a_ramp_is_a_ramp_until_it_is_displaced():
    ramp = np.broadcast_to(np.linspace(0, 1, 32, dtype=np.float32)[:, None], (4, 32, 32, 3))
    affine, displaced = (digital.elastic_transform(ramp, np.random.default_rng(0), a, 0.03, 0.05) for a in (0, 0.1))
    bends = [np.abs(np.diff(images[:, 8:24, 8:24], 2, 2)).max() for images in (affine, displaced)]
    assert bends[0] < 1e-5 < 1e-2 < bends[1]
    assert np.abs(affine - ramp).max() > 0.02


@pytest.fixture
def data_dir(tmp_path):
    """CIFAR-10 with 40 training and 10 test records."""
    (tmp_path / "cifar10").mkdir()
    random = np.random.default_rng(0)
    for name, count in (("data_batch_1", 40), ("test_batch", 10)):
        records = np.column_stack([np.arange(count) % 2, random.integers(256, size=(count, 3072))])
        records[0, 1:] = np.roll(CAT, count).transpose(2, 0, 1).ravel()
        np.uint8(records).tofile(tmp_path / f"cifar10/{name}.bin")
    return tmp_path


def test_cifar10_c_has_the_appendixs_groups_and_no_photograph_in_two_splits(data_dir, caplog):
    assert (cifar10.load_clean(data_dir).pixels[0] == np.roll(CAT, 40)).all()
    index = cifar10.load_corrupted(data_dir, cifar10.SHAPE).index
    sizes = index.groupby(["split", "group"]).size()
    assert [sizes[split].tolist() for split in SPLITS] == [[36] * 56, [4] * 17, [10] * 22]
    assert index["group"].nunique() == 19 * 5
    assert index.groupby(index["digest"].str.partition("@")[0])["split"].nunique().max() == 1
    assert "36 images a group for training, not the appendix's 1000" in caplog.text
    assert set(index["origin"]) == {"generated"}


def test_official_test_images_are_used_where_there_are_any_and_the_records_say_so(data_dir):
    official = np.random.default_rng(1).integers(0, 256, (15, 32, 32, 3), np.uint8)
    (data_dir / "cifar10_c").mkdir()
    with tarfile.open(data_dir / "cifar10_c/CIFAR-10-C.tar", "w") as archive:
        for name, array in (("fog", official), ("labels", np.tile([1, 0, 0], 5))):
            np.save(data_dir / "array.npy", array)
            archive.add(data_dir / "array.npy", f"CIFAR-10-C/{name}.npy")
    data = cifar10.load_corrupted(data_dir, cifar10.SHAPE)
    (position,) = data.index.query("group == 'fog_2' and label == 'automobile'").index
    np.testing.assert_array_equal(data.images(np.array([position]))[0], official[3])

    small = {"backbone": "convnet_small", "filters": 4, "steps": 2, "eval_every": 0, "batch_size": 5}
    plan = plan_run({"model": "erm", "train": ("cifar10_c",), **small}, data_dir)
    complete_run(plan, RunFolder(data_dir / "run"), show_progress=False)
    origins = pd.read_csv(data_dir / "run/metrics.csv").set_index("group")["origin"]
    assert origins[["fog_2", "spatter_5", "all"]].tolist() == ["official", "generated", "generated and official"]


def test_damaged_cifar_files_are_named(data_dir):
    (data_dir / "cifar10_c").mkdir()
    np.save(data_dir / "cifar10_c/fog.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(InputError, match="official files are damaged"):
        cifar10.load_corrupted(data_dir, cifar10.SHAPE)
    (data_dir / "cifar10/data_batch_2.bin").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"data_batch_2\.bin is damaged"):
        cifar10.load_clean(data_dir)


def test_tiny_imagenets_layout_with_some_official_images(tmp_path, monkeypatch):
    monkeypatch.setitem(corrupted.GROUPS, "train", [("contrast", 1)])
    paths = [f"tiny_imagenet/train/n0{number % 2}/images/{number}.JPEG" for number in range(20)]
    paths += ["tiny_imagenet/val/images/val_0.JPEG", "tiny_imagenet_c/Tiny-ImageNet-C/fog/3/n00/test_7.JPEG"]
    for path, cat in zip(paths, CATS, strict=False):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(cat).resize((64, 64)).save(tmp_path / path)
    (tmp_path / "tiny_imagenet/val/val_annotations.txt").write_bytes(b"val_0.JPEG\tn01\t0\t0\t63\t63\r\n")
    data = tiny_imagenet.load_corrupted(tmp_path, tiny_imagenet.SHAPE)
    tests = data.split("test").index.set_index("group")
    assert tests.loc[["fog_3", "fog_4"], ["origin", "label"]].to_numpy().tolist() == [
        ["official", "n00"],
        ["generated", "n01"],
    ]

    clean = tiny_imagenet.load_clean(tmp_path).split("test").images(np.array([0]))
    Image.fromarray(corrupt(clean, "jpeg_compression", 4, [0])[0]).save(saved := io.BytesIO(), "JPEG", quality=85)
    np.testing.assert_array_equal(data.pixels[tests["row"]["jpeg_compression_4"]], Image.open(saved))


def test_the_real_sets_have_their_classes(real_data):
    assert cifar10.load_clean(real_data, Shape()).counts()["classes"] == 10
    assert tiny_imagenet.load_clean(real_data, Shape()).split("test").counts()["classes"] == 200


def test_a_corruption_is_a_shift_for_few_shot_runs(tmp_path):
    call("run", "--model=knn", "--shift=fog,scale", "--episodes=100", "--run_dir=run", cwd=tmp_path)
    scores = pd.read_csv(tmp_path / "run/metrics.csv").set_index(["shift", "level"])["accuracy"]
    assert scores["fog"].index.tolist() == [1, 2, 3, 4, 5]
    assert scores["fog", 5] < scores["none", 0] - 0.05
