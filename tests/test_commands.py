"""The commands, run as a user runs them."""

import json
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from conftest import ROOT, call, names, saved_step, start, write_classes

from tfmeta import cli
from tfmeta.errors import InputError
from tfmeta.methods import settings_for

SMALL = ("--way=5", "--filters=8", "--steps=200", "--eval_every=20", "--val_episodes=10", "--episodes=100")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def first_run(home, glyphs):
    out, err = call("run", *SMALL, cwd=home)
    (folder,) = (home / "runs").iterdir()
    return folder, out, err


def test_a_run_learns_and_prints_only_its_progress_and_table(first_run):
    folder, out, err = first_run
    (row,) = pd.read_csv(folder / "metrics.csv").itertuples()
    assert row.accuracy > 0.7
    assert f"glyphs {row.accuracy:.4f} +/- {row.ci95:.4f}" in " ".join(out.split())
    assert all(line.startswith("Training") for line in err.splitlines() if line)
    assert {"config.json", "model.keras", "checkpoint.npz", "tensorboard"} < {path.name for path in folder.iterdir()}


def test_the_same_or_the_recorded_command_prints_the_finished_table(first_run, home):
    folder, out, _ = first_run
    recorded = json.loads((folder / "config.json").read_text())["command"].split()[3:]
    assert call("run", *SMALL, cwd=home) == call("run", *recorded, cwd=home) == (out, "")


def test_a_killed_run_ends_as_an_unbroken_one_in_another_process(first_run, tmp_path):
    child = start("run", *SMALL, "--run_dir=.", cwd=tmp_path)
    while not (tmp_path / "checkpoint.npz").exists():
        assert child.poll() is None
        time.sleep(0.01)
    child.kill()
    child.communicate()
    assert not (tmp_path / "metrics.csv").exists()
    call("run", *SMALL, "--run_dir=.", cwd=tmp_path)
    for name in ("metrics.csv", "history.csv"):
        assert (tmp_path / name).read_text() == (first_run[0] / name).read_text()


def test_ctrl_c_and_sigterm_save_the_very_step_and_say_how_to_go_on(first_run, tmp_path):
    saved = [0]
    for number in (signal.SIGINT, signal.SIGTERM):
        child = start("run", *SMALL, "--run_dir=.", cwd=tmp_path)
        while (seen := saved_step(tmp_path)) == saved[-1]:
            assert child.poll() is None
            time.sleep(0.01)
        time.sleep(0.05)
        child.send_signal(number)
        assert "the same command resumes it" in child.communicate()[1]
        assert child.returncode == 128 + number
        saved.append(saved_step(tmp_path))
        assert seen < saved[-1] < 200
    call("run", *SMALL, "--run_dir=.", cwd=tmp_path)
    for name in ("metrics.csv", "history.csv"):
        assert (tmp_path / name).read_text() == (first_run[0] / name).read_text()


def test_evaluate_tests_a_new_folder_on_all_its_classes_and_leaves_the_run_alone(first_run, tmp_path):
    folder = first_run[0]
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    write_classes(tmp_path / "my pictures", names(3))
    flags = ("--test=folder:my pictures", "--test_way=3", "--test_shot=2", "--norm=transductive", "--shift=scale")
    _, err = call("evaluate", f"--run_dir={folder}", *flags, "--out=out/scores.csv", cwd=tmp_path)
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    expected = {"dataset": "folder:my pictures", "shift": "none", "classes": 3, "query": 2, "norm": "transductive"}
    assert scores.iloc[0].to_dict().items() >= expected.items()
    assert scores["level"][1:].tolist() == [0.5, 0.625, 0.8, 1, 1.25, 1.6, 2]
    assert not err
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def bad_files(home):
    (home / "empty").mkdir()
    (write_classes(home / "broken", names(3)) / "class01/2.png").write_text("<html>")
    (home / "cut.zip").write_bytes(b"PK\x03\x04")
    write_classes(home / "few", names(6))
    (home / "wide.cfg").write_text("--way=5", encoding="utf-16")


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("run", "--model=protonut", "knn, protonet, maml"),
        ("run", "--train=omniglut", "glyphs, omniglot, omniglot_lake, gtsrb"),
        ("run", "--norm=batch", "running, support, transductive"),
        ("run", "--stpes=3", "Did you mean: steps"),
        ("run", "--steps=many", "--steps"),
        ("run", "--dropout=1.5", "--dropout=1.5 is out of range"),
        ("run", "--beta=nan", "--beta=nan is out of range"),
        ("run", "--train=glyphs omniglot", "Unexpected argument 'omniglot'"),
        ("run", "--flagfile=absent.cfg", "absent.cfg"),
        ("run", "--flagfile=wide.cfg", "UTF-8"),
        ("run", "--way=5000", "too few for 5000 ways"),
        ("run", "--tasks=9000", "past the limit"),
        ("run", "--shot=100", "too few distinct images"),
        ("run", "--model=maml --way=5 --test_way=10", "head has 5 outputs"),
        ("run", "--train=mini_imagenet", "train.csv"),
        ("run", "--train=folder:absent", "does not exist"),
        ("run", "--train=folder:empty", "holds no images"),
        ("run", "--train=folder:few/class00", "no class folders"),
        ("run", "--train=folder:few", "--test_way=2"),
        ("run", "--train=folder:broken", "class01/2.png"),
        ("run", "--test=folder:cut.zip", "cut.zip is damaged"),
        ("evaluate", "--run_dir=empty", "not a run folder"),
        ("evaluate", "--run_dir=empty --out=empty/metrics.csv", "the run's own files"),
        ("run", "--model=anil --zoom=2", "head has no weights"),
        ("run", "--photos=dogs", "--photos 'dogs'"),
        ("sweep", "--grid=stpes=1,2", "flag in --grid 'stpes'"),
        ("sweep", "--grid=steps=1,many", "--steps"),
        ("reproduce", "table_9", "cross_domain"),
    ],
)
def test_bad_input_gets_one_message(home, bad_files, command, arguments, message):
    before = set(home.glob("runs/*"))
    out, err = call(command, *arguments.split(), cwd=home, succeeds=False)
    assert not out
    assert err.startswith("Error: ")
    assert message in err
    assert len(err.splitlines()) == 1
    assert set(home.glob("runs/*")) == before


@pytest.mark.parametrize("command", ["run", "evaluate", "predict", "export", "reproduce", "sweep", "report"])
def test_help_loads_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", f"tfmeta.{command}", "--help"]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=True)
    assert ("--out" if command in ("predict", "export", "report") else "--data_dir") in done.stdout
    assert not {"tensorflow", "pandas", "numpy"} & {line.rpartition("|")[2].strip() for line in done.stderr.split("\n")}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
@pytest.mark.parametrize("first_line", ["# mine", "--model=anil", ""])
def test_flagfiles_read_alike_and_a_later_flag_wins(tmp_path, encoding, newline, first_line):
    lines = [first_line, "--model=anil", "  --train=omniglot, traffic,  ", "", "--steps=5"]
    (tmp_path / "mine.cfg").write_bytes(newline.join(lines).encode(encoding))
    given = cli.read_settings(["--model=knn", f"--flagfile={tmp_path / 'mine.cfg'}", "--steps=7"])
    assert given == {"model": "anil", "train": ("omniglot", "traffic"), "steps": 7}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--model=anil  # the fast one", {"model": "anil"}),
        ('--beta="5e-7" # tuned', {"beta": 5e-7}),
        ('--train="omniglot,traffic"', {"train": ("omniglot", "traffic")}),
        ('--train="folder:cats, dogs # 2"', {"train": ("folder:cats, dogs # 2",)}),
        ("""--train='"folder:cats, dogs"'""", {"train": ("folder:cats, dogs",)}),
        ('--train="folder:a, b","folder:c"', {"train": ("folder:a, b", "folder:c")}),
        (r"--train=folder:C:\Zoë's set #2", {"train": (r"folder:C:\Zoë's set #2",)}),
    ],
)
def test_a_flagfile_may_have_quotes_and_remarks(tmp_path, line, expected):
    (tmp_path / "inner.cfg").write_text(line, encoding="utf-8")
    (tmp_path / "outer.cfg").write_text(f"--flagfile={tmp_path / 'inner.cfg'}")
    assert cli.read_settings(["--flagfile", str(tmp_path / "outer.cfg")]) == expected


def test_a_flagfile_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "loop.cfg").write_text(f"--flagfile={tmp_path / 'loop.cfg'}")
    with pytest.raises(InputError, match="includes itself"):
        cli.read_settings([f"--flagfile={tmp_path / 'loop.cfg'}"])


def test_settings_survive_being_written_as_flags():
    settings = settings_for(model="anil", train=("folder:cats, dogs", "glyphs"), first_order=True, beta=5e-5)
    assert settings_for(**cli.read_settings(settings.as_flags())) == settings
