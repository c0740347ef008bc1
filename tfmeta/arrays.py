"""Files of plain arrays. Reading one checks its checksums and executes nothing."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfmeta.atomic import replacing


def write_arrays(path: Path, arrays: Sequence[Any], **facts: Any) -> None:
    """Each of the `facts` is stored as JSON."""
    texts: dict[str, Any] = {name: np.frombuffer(json.dumps(fact).encode(), np.uint8) for name, fact in facts.items()}
    with replacing(path) as partial:
        np.savez(partial, *arrays, **texts)


def read_arrays(path: Path, fact: str) -> tuple[list[np.ndarray], Any]:
    """The arrays and one fact. Raises ValueError if the file is damaged. The caller checks how many there are."""
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                # NumPy trusts an array's header, and may stop reading before the checksum.
                if sum(member.file_size for member in archive.infolist()) > path.stat().st_size or archive.testzip():
                    raise ValueError("wrong size or checksum")
            stream.seek(0)
            with np.load(stream) as stored:
                arrays = [stored[f"arr_{index}"] for index in range(len(stored) - 1)]
                text = stored[fact]
                return arrays, json.loads(text.item() if text.dtype.kind == "U" else text.tobytes())
        except MemoryError:
            raise
        except Exception as error:  # zipfile has an error of another kind for each damaged field
            raise ValueError(f"{path} is damaged") from error
