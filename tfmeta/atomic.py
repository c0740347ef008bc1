"""Writing a file so that a reader, or a crash, never sees half of it."""

import contextlib
import os
import shutil
import tempfile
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


def remove_leftovers(folder: Path) -> None:
    """Of writers that were killed. No other may be at work in the folder."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
        shutil.rmtree(scratch, ignore_errors=True)
