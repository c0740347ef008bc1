import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from tfmeta import process
from tfmeta.arrays import read_arrays

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on that it ignores Ctrl-C
process.tune()
# Tiny networks spend their time compiling. This nearly halves it.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"
)
TF = importlib.import_module("tensorflow")  # after the tuning
TF.config.set_logical_device_configuration(
    TF.config.list_physical_devices("CPU")[0], [TF.config.LogicalDeviceConfiguration()] * 2
)
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
REAL_DATA = os.environ.get("TFMETA_DATA_DIR")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests neither read nor fill the user's own cache and data folders."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TFMETA_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA or not Path(REAL_DATA, "omniglot").is_dir():
        pytest.skip("TFMETA_DATA_DIR does not hold the real data sets")
    return Path(REAL_DATA)


@pytest.fixture(scope="session")
def glyphs(private_folders):
    from tfmeta.data import glyphs
    from tfmeta.data.images import Shape

    return glyphs.load(Path(), Shape())


def start(command, *arguments, cwd, **variables):
    """Starts one of the package's commands as a user would."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "KERAS_"))}
    return subprocess.Popen(
        [sys.executable, "-m", f"tfmeta.{command}", *map(str, arguments)],
        cwd=cwd,
        env=environment | {"PYTHONPATH": str(ROOT)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def call(command, *arguments, cwd, succeeds=True, **variables):
    """Runs a command to its end, and returns its standard output and error."""
    child = start(command, *arguments, cwd=cwd, **variables)
    out, err = child.communicate()
    assert (child.returncode == 0) == succeeds, err
    assert "Traceback" not in err
    return out, err


def saved_step(run_dir):
    path = run_dir / "checkpoint.npz"
    return read_arrays(path, "progress")[1]["step"] if path.exists() else 0


def write_classes(root, classes, images=4, seed=0):
    """A folder for each class name, of noisy copies of one pattern."""
    random = np.random.default_rng(seed)
    for name in classes:
        (root / name).mkdir(parents=True, exist_ok=True)
        pattern = random.integers(0, 200, (4, 4)).repeat(5, 0).repeat(5, 1)
        for number in range(images):
            Image.fromarray(np.uint8(pattern + random.integers(0, 56, (20, 20)))).save(root / name / f"{number}.png")
    return root


def names(count, prefix="class"):
    return [f"{prefix}{number:02}" for number in range(count)]


@pytest.fixture(scope="session")
def hub(private_folders):
    """KerasHub, if Hugging Face can be reached."""
    import huggingface_hub
    import keras_hub

    try:
        huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "config.json")
    except OSError:
        pytest.skip("huggingface.co cannot be reached")
    return keras_hub
