"""The files of a run. Reading them needs no TensorFlow and executes nothing from them."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import json
import platform
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from tfmeta import __version__
from tfmeta.atomic import replacing
from tfmeta.errors import InputError
from tfmeta.settings import Settings, as_text

FORMAT_VERSION = 1
_LIBRARIES = ("tensorflow", "keras", "tensorflow-probability", "numpy", "pillow")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"  # written first
        self.checkpoint = path / "checkpoint.npz"
        self.tensorboard = path / "tensorboard"
        self.model = path / "model.keras"
        self.history = path / "history.csv"
        self.training = path / "training.json"
        self.inner_steps = path / "inner_steps.csv"
        self.metrics = path / "metrics.csv"  # written last

    @property
    def files(self) -> list[Path]:
        return [path for path in vars(self).values() if path != self.path]

    @property
    def finished(self) -> bool:
        return self.metrics.exists()

    def read_config(self) -> dict[str, Any]:
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.config.name}.")
        try:
            config = json.loads(self.config.read_bytes())
            if config["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.path} was written by a newer tfmeta. Upgrade tfmeta to open it.")
            return config | {"settings": Settings(**config["settings"])}
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.config} is damaged, or not from tfmeta ({error!r}).") from None

    def write_config(self, settings: Settings, data: Mapping[str, Any], seen: Mapping[str, str]) -> None:
        versions = {"tfmeta": __version__, "python": platform.python_version()}
        config = {
            "format_version": FORMAT_VERSION,
            "command": shlex.join(["python", "-m", "tfmeta.run", *settings.as_flags()]),
            "settings": dataclasses.asdict(settings),
            "data": data,
            "seen_classes": seen,
            "versions": versions | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        }
        write_json(self.config, config)

    def check_holds(self, settings: Settings, data: Mapping[str, Any]) -> None:
        """Raises unless the folder is unused, or holds the run with these settings and this data."""
        if not self.config.exists():
            if taken := [file.name for file in self.files if file.exists()]:
                raise InputError(f"{self.path} already has {taken[0]} but is not a run. Choose another --run_dir.")
            return
        if changes := self.changes(settings, data):
            raise InputError(f"{self.path} holds a different run ({'; '.join(changes)}). Choose another --run_dir.")

    def changes(self, settings: Settings, data: Mapping[str, Any]) -> list[str]:
        """How these settings and this data differ from the folder's."""
        config = self.read_config()
        old, new = dataclasses.asdict(config["settings"]), dataclasses.asdict(settings)
        changes = [f"--{key} was {as_text(old[key])}, is {as_text(new[key])}" for key in new if old[key] != new[key]]
        return changes or [f"the images of {name} changed" for name in data if config["data"][name] != data[name]]

    @contextlib.contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=wait)
        except filelock.Timeout:
            raise InputError(f"Another process is training in {self.path}.") from None
        with lock:
            yield


def default_name(settings: Settings, data: Mapping[str, Any]) -> str:
    """Readable, and different for different settings or data."""
    sets = "+".join(re.sub(r"[^\w.-]+", "_", Path(name).name)[:20] for name in settings.train[:4])
    fingerprints = [description["fingerprint"] for description in data.values()]
    return f"{settings.model}-{sets}-{hashlib.sha256(repr([settings, fingerprints]).encode()).hexdigest()[:8]}"


def read_csv(path: Path) -> pd.DataFrame:
    try:
        return pd.read_csv(path)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}).") from None


def write_csv(path: Path, table: pd.DataFrame) -> None:
    with replacing(path) as partial:
        table.to_csv(partial, index=False, float_format="%.6g", lineterminator="\n")


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n")
