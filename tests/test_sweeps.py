"""Many runs at once, in processes and on a Ray cluster that listens on loopback only."""

import functools
import os
import signal
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest
from conftest import call, saved_step, start

from tfmeta.experiments import grid, pools

SMALL = ("--way=5", "--filters=4", "--eval_every=0", "--episodes=20")
GRID = (*SMALL, "--steps=5", "--grid=learning_rate=0.01,0.03", "--grid=test_way=5,999")


def test_a_grid_is_the_product_of_its_axes():
    points = grid.points_of(['train=glyphs, "omniglot,traffic"', "--color=true,false", "color=false"])
    assert [tuple(point.values()) for point in points.values()] == [
        (train, color) for train in (("glyphs",), ("omniglot", "traffic")) for color in (True, False)
    ]


def test_a_killed_process_stops_no_other_work():
    works = {"killed": functools.partial(signal.raise_signal, signal.SIGKILL), "later": functools.partial(str, 7)}
    outcomes, failures = pools.run_all(works, 1, None)
    assert outcomes == {"later": "7"}
    assert "killed" in failures["killed"]


def test_an_interrupted_sweep_saves_its_run(tmp_path, glyphs):
    child = start("sweep", *SMALL, "--steps=100000", "--grid=seed=0,1", cwd=tmp_path)
    while not list(tmp_path.glob("runs/*/checkpoint.npz")):
        assert child.poll() is None
        time.sleep(0.05)
    child.send_signal(signal.SIGINT)
    assert "the same command resumes it" in child.communicate(timeout=60)[1]
    (run,) = (tmp_path / "runs").iterdir()
    assert saved_step(run) > 500


def test_a_local_rays_daemons_cannot_open_a_connection_to_report(monkeypatch):
    from ray._common.usage import usage_lib

    attempts = []

    def refuse(*address, **_):
        attempts.append(address)
        raise OSError

    for name, value in pools.PRIVATE_RAY.items():
        monkeypatch.setenv(name, value)
    for name in ("getaddrinfo", "gethostbyname", "socket"):
        monkeypatch.setattr(socket, name, refuse)
    assert usage_lib.get_cloud_from_metadata_requests() == "unknown"
    assert not attempts


@pytest.fixture(scope="module")
def in_order(tmp_path_factory, glyphs):
    home = tmp_path_factory.mktemp("sweep")
    return home, call("sweep", *GRID, cwd=home, succeeds=False)


def test_a_failed_run_is_named_at_the_end_and_the_others_are_compared(in_order):
    home, (out, err) = in_order
    assert pd.read_csv(home / "results/sweep.csv")["learning_rate"].tolist() == [0.01, 0.03]
    assert "learning_rate" in out
    last = err.splitlines()[-3:]
    assert last[0] == "Error: 2 of 4 runs failed.", err
    assert last[1].startswith("--learning_rate=0.01 --test_way=999: glyphs has")


def test_ray_gives_the_same_runs(in_order, tmp_path):
    _, err = call("sweep", *GRID, "--ray=local", cwd=tmp_path, succeeds=False)
    assert sorted(err.splitlines()[-3:]) == sorted(in_order[1][1].splitlines()[-3:])
    ours, theirs = (pd.read_csv(home / "results/sweep.csv") for home in (tmp_path, in_order[0]))
    pd.testing.assert_frame_equal(ours, theirs, atol=0.02)


def test_a_cluster_that_is_not_there_is_named_at_once(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        _, err = call("sweep", "--grid=seed=0", f"--ray={address}", cwd=tmp_path, succeeds=False)
    assert f"Cannot reach a Ray cluster at {address}" in err


def test_reproduce_runs_on_a_cluster_given_by_address(tmp_path, glyphs):
    code = "import ray; print(ray.init('local', include_dashboard=False).address_info['address'], flush=True); input()"
    environment = (
        os.environ | pools.PRIVATE_RAY | {"RAY_AUTH_MODE": "disabled", "PYTHONPATH": os.pathsep.join(sys.path)}
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as head:
        try:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            flags = ("defaults", "--quick", f"--ray={address}")
            call("reproduce", *flags, cwd=tmp_path, **pools.PRIVATE_RAY, RAY_AUTH_MODE="disabled")
        finally:
            head.communicate("\n")
    assert len(pd.read_csv(tmp_path / "runs/quick/results/defaults.csv")) == 2
