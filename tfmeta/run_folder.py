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
from typing import Any, NamedTuple

import filelock
import pandas as pd

from tfmeta import __version__
from tfmeta.atomic import remove_leftovers, replacing
from tfmeta.errors import InputError
from tfmeta.settings import Settings, as_text

FORMAT_VERSION = 1
BUNDLED = Path(__file__).with_name("bundled")
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*\Z)")  # a signed number is none
_LIBRARIES = ("tensorflow", "keras", "tensorflow-probability", "numpy", "pillow")


# In the order written: metrics mark a finished run.
_TABLES = ("mistakes", "inner_steps", "unadapted", "streaming", "metrics")


class Config(NamedTuple):
    settings: Settings
    data: dict[str, dict[str, Any]]  # each set's fingerprint and counts
    seen: dict[str, str]  # for a user's own sets: one picture's digest for each class or group used -> its split
    class_names: list[str]  # of a model with fixed classes


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"  # written first
        self.checkpoint = path / "checkpoint.npz"
        self.tensorboard = path / "tensorboard"
        self.model = path / "model.keras"
        self.adapted = path / "adapted.npz"  # only from `Classifier.save`
        self.history = path / "history.csv"
        self.training = path / "training.json"
        self.vae = path / "vae.npz"  # with --learn_groups, as are the next two
        self.vae_samples = path / "vae_samples.png"
        self.learned_groups = path / "learned_groups.csv"
        self.tables = {name: path / f"{name}.csv" for name in _TABLES}
        self.metrics = self.tables["metrics"]

    @property
    def record_files(self) -> list[Path]:
        """The small files, from which tables and plots are made."""
        return [
            self.config,
            self.history,
            self.training,
            self.vae_samples,
            self.learned_groups,
            *(self.tables[name] for name in _TABLES if name != "mistakes"),
        ]

    @property
    def files(self) -> list[Path]:
        return [self.checkpoint, self.tensorboard, self.model, self.vae, self.tables["mistakes"], *self.record_files]

    @property
    def finished(self) -> bool:
        return self.metrics.exists()

    def read_config(self) -> Config:
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.config.name}.")
        try:
            config = json.loads(self.config.read_bytes())
            if config["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.path} was written by a newer tfmeta. Upgrade tfmeta to open it.")
            return Config(Settings(**config["settings"]), config["data"], config["seen"], config["class_names"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.config} is damaged, or not from tfmeta ({error!r}).") from None

    def read_trained(self) -> Config:
        config = self.read_config()
        if not self.model.exists():
            raise InputError(f"{self.path} has no {self.model.name}. To finish the run, repeat its command.")
        return config

    def write_config(self, config: Config) -> None:
        versions = {"tfmeta": __version__, "python": platform.python_version()}
        stored = {
            "format_version": FORMAT_VERSION,
            "command": shlex.join(["python", "-m", "tfmeta.run", *config.settings.as_flags()]),
            **config._asdict(),
            "settings": dataclasses.asdict(config.settings),
            "versions": versions | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        }
        write_json(self.config, stored)

    def read_tables(self) -> dict[str, pd.DataFrame]:
        return {name: read_csv(path) for name, path in self.tables.items() if path.exists()}

    def write_tables(self, tables: Mapping[str, pd.DataFrame]) -> None:
        for name in sorted(tables, key=_TABLES.index):
            write_csv(self.tables[name], tables[name])

    def check_holds(self, config: Config) -> None:
        """Raises unless the folder is unused, or holds the run with these settings and this data."""
        if not self.config.exists():
            if taken := [file.name for file in self.files if file.exists()]:
                raise InputError(f"{self.path} already has {taken[0]} but is not a run. Choose another --run_dir.")
        elif changes := self.changes(config):
            raise InputError(f"{self.path} holds a different run ({'; '.join(changes)}). Choose another --run_dir.")

    def changes(self, config: Config) -> list[str]:
        """How these settings and this data differ from the folder's."""
        own = self.read_config()
        old, new = dataclasses.asdict(own.settings), dataclasses.asdict(config.settings)
        changes = [f"--{key} was {as_text(old[key])}, is {as_text(new[key])}" for key in new if old[key] != new[key]]
        return changes or [f"the images of {name} changed" for name in own.data if own.data[name] != config.data[name]]

    @contextlib.contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=wait)
        except filelock.Timeout:
            raise InputError(f"Another process is training in {self.path}.") from None
        with lock:
            remove_leftovers(self.path)
            yield


def default_name(config: Config) -> str:
    """Readable, and different for different settings or data."""
    settings, data, *_ = config
    sets = "+".join(re.sub(r"[^\w.-]+", "_", Path(name).name)[:20] for name in settings.train[:4])
    fingerprints = [description["fingerprint"] for description in data.values()]
    # Without the defaults, so that adding a setting renames no run.
    chosen = sorted(set(settings.as_flags()) - set(Settings().as_flags()))
    return f"{settings.model}-{sets}-{hashlib.sha256(repr([chosen, fingerprints]).encode()).hexdigest()[:8]}"


def read_csv(path: Path) -> pd.DataFrame:
    try:
        return pd.read_csv(path, keep_default_na=False, na_values=[""])  # NA may be a name
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}).") from None


def write_csv(path: Path, table: pd.DataFrame) -> None:
    with replacing(path) as partial:
        table.map(_not_a_formula).to_csv(partial, index=False, float_format="%.6g", lineterminator="\n")


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n")


def _not_a_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
