"""Writing a file so that a reader, or a crash, never sees half of it."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_SCRATCH = ".partial-"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path with the same name, and moves that file or folder onto `path` if the block succeeds."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=path.parent) as scratch:
            partial = Path(scratch, path.name)
            yield partial
            if partial.is_file():
                with partial.open("rb+") as written:
                    os.fsync(written.fileno())
            partial.replace(path)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}") from error


def remove_leftovers(folder: Path, older_than: float = 0) -> None:
    """Of writers that were killed. One that has been silent for so many seconds counts as killed."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
        with contextlib.suppress(FileNotFoundError):
            if not older_than or time.time() - scratch.stat().st_mtime > older_than:
                shutil.rmtree(scratch)
