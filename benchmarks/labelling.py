"""Times `tfmeta.predict` with the bundled model, beside decoding alone. Writes benchmarks/labelling.md.

Usage: python benchmarks/labelling.py
"""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image
from skimage import data
from steps import command
from tabulate import tabulate

JOBS = [(1, 96, 64), (1_000, 96, 64), (100_000, 96, 64), (2_000, 640, 480), (100, 4000, 3000)]  # count, width, height


def decode(path: Path) -> None:
    with Image.open(path) as image:
        image.load()


def measure(root: Path, count: int, width: int, height: int) -> dict[str, str]:
    images = root / f"{count}_{width}"
    images.mkdir()
    for number in range(count):
        if not number % 50_000:  # a file system limits the links to one file
            Image.fromarray(data.coffee()).resize((width, height)).save(
                original := root / f"{count}_{number}.jpg", quality=90
            )
        (images / f"{number}.jpg").hardlink_to(original)
    began = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(decode, images.iterdir()))
    decoded = time.perf_counter()
    finished = command("predict", f"--support=support --images={images.name} --out=labels.csv", root)
    return {
        "JPEG files": f"{count:,} of {width}x{height}",
        "predict, s": f"{finished.seconds:.1f}",
        "decoding alone, s": f"{decoded - began:.1f}",
        "peak memory, GB": f"{finished.gigabytes:.2f}",
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("chelsea", "coffee"):
            Path(scratch, "support", name).mkdir(parents=True)
            Image.fromarray(getattr(data, name)()).save(Path(scratch, "support", name, "0.png"))
        table = tabulate([measure(Path(scratch), *job) for job in JOBS], "keys", "github", disable_numparse=True)
    report = f"{table}\n\nOne run each on {os.cpu_count()} cores, from the start of the command.\n"
    print(report)
    Path(__file__).with_suffix(".md").write_text(report)
