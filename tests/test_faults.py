"""Full disks, damaged files and hostile archives. benchmarks/kills.py kills runs at random moments."""

import contextlib
import io
import json
import os
import resource
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, names, start, write_classes
from hypothesis import given, settings
from hypothesis import strategies as st

import tfmeta
from tfmeta import cli
from tfmeta.arrays import read_arrays, write_arrays
from tfmeta.data import cache, files, folder
from tfmeta.data.images import Shape
from tfmeta.engine.jobs import complete_run, evaluate_run
from tfmeta.engine.plan import plan_run
from tfmeta.errors import InputError
from tfmeta.run_folder import RunFolder
from tfmeta.settings import Settings

VERSION_1 = ROOT / "tests/run_format_1"


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def unfinished(tmp_path):
    """The stored run, as it was before its last files were written."""
    run = RunFolder(shutil.copytree(VERSION_1, tmp_path / "run"))
    for file in (run.metrics, run.model):
        file.unlink()
    recorded = json.loads(run.config.read_text())["command"].split()[3:]
    return plan_run(cli.read_settings(recorded), tmp_path), run


@contextlib.contextmanager
def room_for(size):
    """No file can grow past this size, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def accuracy(run):
    return pytest.approx(pd.read_csv(run.metrics)["accuracy"][0], abs=0.01)


def test_a_run_folder_of_format_1_opens_whole(unfinished, tmp_path):
    stored = RunFolder(VERSION_1)
    assert evaluate_run(stored, {}, tmp_path)["metrics"]["accuracy"][0] == accuracy(stored)
    assert tfmeta.load(VERSION_1).adapt(write_classes(tmp_path / "new", names(2))).class_names == names(2)
    plan, run = unfinished
    complete_run(plan, run, show_progress=False)
    assert pd.read_csv(run.metrics)["accuracy"][0] == accuracy(stored)
    assert run.history.read_text() == stored.history.read_text()


@pytest.mark.parametrize(("size", "name"), [(50, "TensorBoard"), (20_000, "model.keras")])
def test_a_full_disk_is_named_and_loses_nothing(unfinished, size, name):
    plan, run = unfinished
    with pytest.raises(OSError, match=rf"Cannot write .*{name}.*too large"), room_for(size):
        complete_run(plan, run, show_progress=False)
    assert run.checkpoint.read_bytes() == RunFolder(VERSION_1).checkpoint.read_bytes()
    (run.path / ".partial-of-a-killed-writer").mkdir()
    complete_run(plan, run, show_progress=False)
    assert pd.read_csv(run.metrics)["accuracy"][0] == accuracy(RunFolder(VERSION_1))
    assert not list(run.path.glob(".partial*"))


def test_a_folder_that_cannot_be_written_is_named_before_training(unfinished):
    with pytest.raises(OSError, match="/proc/run"):  # permissions do not bind root
        complete_run(unfinished[0], RunFolder(Path("/proc/run")))


def test_a_damaged_checkpoint_is_named_and_kept(unfinished):
    plan, run = unfinished
    os.truncate(run.checkpoint, 3000)
    with pytest.raises(InputError, match=r"checkpoint\.npz is damaged\. Delete it"):
        complete_run(plan, run, show_progress=False)
    assert run.checkpoint.stat().st_size == 3000


@settings(max_examples=300)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_changed_byte_never_changes_the_arrays_that_are_read(tmp_path_factory, place, change):
    write_arrays(path := tmp_path_factory.getbasetemp() / "arrays.npz", [np.arange(12), np.eye(2)], step=7)
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= change
    path.write_bytes(content)
    with contextlib.suppress(ValueError):
        (first, second), step = read_arrays(path, "step")
        assert (first.tolist(), second.tolist(), step) == (list(range(12)), [[1, 0], [0, 1]], 7)


def test_opening_a_run_executes_nothing_from_it(unfinished, tmp_path):
    plan, run = unfinished
    marker = tmp_path / "executed"
    np.savez(run.checkpoint, np.array([Trap(marker)]), progress=np.array([Trap(marker)]))
    with pytest.raises(InputError, match="damaged"):
        complete_run(plan, run, show_progress=False)
    called = {"module": "os", "class_name": "function", "config": "mkdir", "args": [str(marker)]}
    with zipfile.ZipFile(RunFolder(VERSION_1).model) as good, zipfile.ZipFile(run.model, "w") as bad:
        for name in good.namelist():
            bad.writestr(name, json.dumps(called) if name == "config.json" else good.read(name))
    assert evaluate_run(run, {}, tmp_path)["metrics"]["accuracy"][0] == accuracy(RunFolder(VERSION_1))
    assert not marker.exists()


def test_two_processes_can_fill_one_cache(tmp_path, monkeypatch):
    root = write_classes(tmp_path / "pictures", names(15), images=30)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flags = ("--model=knn", "--train=folder:pictures", "--episodes=10")
    children = [start("run", *flags, f"--run_dir={name}", cwd=tmp_path) for name in "ab"]
    assert [(child.communicate()[1], child.returncode) for child in children] == [("", 0)] * 2
    assert (tmp_path / "a/metrics.csv").read_text() == (tmp_path / "b/metrics.csv").read_text()
    monkeypatch.delattr(cache.images, "decode")
    assert len(folder.load(str(root), Shape()).index) == 450


def packed(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as tape:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tape.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["set.zip", "set.tgz"])
def test_an_archive_writes_nothing_and_stays_within_its_limit(tmp_path, monkeypatch, name):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    escaping = packed(home / name, {"a/../../out.png": b"1", str(tmp_path / "absolute.png"): b"2"})
    assert len(list(files.read(home, [escaping], "png$"))) >= 1
    assert sorted(tmp_path.rglob("*")) == [home, escaping]

    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    bomb = packed(home / name, {f"a/{number}.png": bytes(2**20) for number in range(4)})
    with pytest.raises(InputError, match="unpacks to more than its limit"):
        list(files.read(home, [bomb], "png$"))


NAMES = st.text("ab _%&$=,é猫", min_size=1, max_size=5).filter(lambda name: name.strip() == name)


@given(st.dictionaries(st.tuples(NAMES, NAMES), st.binary(max_size=50), min_size=1), st.sampled_from(["zip", "tgz"]))
def test_an_archive_gives_back_what_was_packed(tmp_path_factory, contents, kind):
    members = {f"{group}/{name}.png": content for (group, name), content in contents.items()}
    archive = packed(tmp_path_factory.mktemp("packed") / f"set.{kind}", members)
    assert dict(files.read(archive.parent, [archive], "png$")) == members


@given(
    st.lists(NAMES, min_size=1, unique=True), st.sampled_from(["utf-8", "utf-8-sig"]), st.sampled_from(["\n", "\r\n"])
)
def test_any_folder_names_survive_a_flagfile(tmp_path_factory, folders, encoding, newline):
    written = Settings(train=tuple(f"folder:{name}" for name in folders))
    (path := tmp_path_factory.mktemp("flags") / "mine.cfg").write_bytes(
        newline.join(written.as_flags()).encode(encoding)
    )
    assert Settings(**cli.read_settings([f"--flagfile={path}"])) == written
