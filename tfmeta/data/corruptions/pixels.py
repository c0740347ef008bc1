"""What the corruptions share. Each takes float32 RGB images [N, S, S, 3] from 0 to 1, and a random generator."""

import numpy as np

Random = np.random.Generator
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def to_bytes(x: np.ndarray) -> np.ndarray:
    """Truncates, as the original does, but not a value that only rounding error put below a whole number."""
    return (x * 255 + 1e-3).astype(np.uint8)
