"""Each corruption's arguments at severities 1 to 5. Their names are those of its function's parameters."""

from collections.abc import Sequence
from typing import NamedTuple


class Corruption(NamedTuple):
    module: str
    small: Sequence  # CIFAR-10-C's, for 32 pixels
    large: Sequence = ()  # Tiny ImageNet-C's, for 64 pixels, if they differ


_FLAKES = [
    (0.1, 0.2, 1, 0.6, 8, 3),
    (0.1, 0.2, 1, 0.5, 10, 4),
    (0.15, 0.3, 1.75, 0.55, 10, 4),
    (0.25, 0.3, 2.25, 0.6, 12, 6),
    (0.3, 0.3, 1.25, 0.65, 14, 12),
]


def _snow(*kept: float) -> list[tuple]:
    return [(*flakes, share) for flakes, share in zip(_FLAKES, kept, strict=True)]


CORRUPTIONS = {
    "gaussian_noise": Corruption("noise", [0.04, 0.06, 0.08, 0.09, 0.10], [0.04, 0.08, 0.12, 0.15, 0.18]),
    "shot_noise": Corruption("noise", [500, 250, 100, 75, 50], [250, 100, 50, 30, 15]),
    "impulse_noise": Corruption("noise", [0.01, 0.02, 0.03, 0.05, 0.07], [0.01, 0.02, 0.05, 0.08, 0.14]),
    "speckle_noise": Corruption("noise", [0.06, 0.1, 0.12, 0.16, 0.2], [0.15, 0.2, 0.25, 0.3, 0.35]),
    "gaussian_blur": Corruption("blur", [0.4, 0.6, 0.7, 0.8, 1], [0.5, 0.75, 1, 1.25, 1.5]),
    "glass_blur": Corruption(
        "blur",
        [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
        [(0.1, 1, 1), (0.5, 1, 1), (0.6, 1, 2), (0.7, 2, 1), (0.9, 2, 2)],
    ),
    "defocus_blur": Corruption(
        "blur",
        [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
        [(0.5, 0.6), (1, 0.1), (1.5, 0.1), (2.5, 0.01), (3, 0.1)],
    ),
    "motion_blur": Corruption(
        "blur", [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)], [(10, 1), (10, 1.5), (10, 2), (10, 2.5), (12, 3)]
    ),
    "zoom_blur": Corruption("blur", [1.06, 1.11, 1.16, 1.21, 1.26]),
    "fog": Corruption(
        "weather",
        [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
        [(0.4, 3), (0.7, 3), (1, 2.5), (1.5, 2), (2, 1.75)],
    ),
    "frost": Corruption(
        "weather",
        [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
        [(1, 0.3), (0.9, 0.4), (0.8, 0.45), (0.75, 0.5), (0.7, 0.55)],
    ),
    "snow": Corruption("weather", _snow(0.95, 0.9, 0.9, 0.85, 0.8), _snow(0.8, 0.8, 0.7, 0.65, 0.6)),
    "spatter": Corruption(
        "weather",
        [
            (0.62, 0.1, 0.7, 0.7, 0.5, "water"),
            (0.65, 0.1, 0.8, 0.7, 0.5, "water"),
            (0.65, 0.3, 1, 0.69, 0.5, "water"),
            (0.65, 0.1, 0.7, 0.69, 0.6, "mud"),
            (0.65, 0.1, 0.5, 0.68, 0.6, "mud"),
        ],
        [
            (0.62, 0.1, 0.7, 0.7, 0.6, "water"),
            (0.65, 0.1, 0.8, 0.7, 0.6, "water"),
            (0.65, 0.3, 1, 0.69, 0.6, "water"),
            (0.65, 0.1, 0.7, 0.68, 0.6, "mud"),
            (0.65, 0.1, 0.5, 0.67, 0.6, "mud"),
        ],
    ),
    "contrast": Corruption("digital", [0.75, 0.5, 0.4, 0.3, 0.15], [0.4, 0.3, 0.2, 0.1, 0.05]),
    "brightness": Corruption("digital", [0.05, 0.1, 0.15, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4, 0.5]),
    "saturate": Corruption(
        "digital",
        [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
        [(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (30, 0.2)],
    ),
    "jpeg_compression": Corruption("digital", [80, 65, 58, 50, 40], [65, 58, 50, 40, 25]),
    "pixelate": Corruption("digital", [0.95, 0.9, 0.85, 0.75, 0.65], [0.9, 0.8, 0.7, 0.6, 0.5]),
    "elastic_transform": Corruption(
        "digital",
        [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)],
        [(0, 0, 0.08), (0.05, 0.3, 0.06), (0.1, 0.08, 0.06), (0.1, 0.03, 0.03), (0.16, 0.03, 0.02)],
    ),
}
