"""Our handwriting sets have bright ink on black. People's own drawings are dark on white."""

import numpy as np

from tfmeta.data.catalog import BRIGHT_INK
from tfmeta.data.shifts import backgrounds
from tfmeta.settings import Settings

_FLAT = 8  # grey levels between paper and its typical pixel


def needs_inverting(pixels: np.ndarray, settings: Settings) -> bool:
    """Whether images [N, H, W, C] are mostly dark ink on paper, for a model that knows ink only as bright."""
    inked = [name in BRIGHT_INK for name in settings.train]
    if not any(inked) or not settings.steps or "invert" in settings.augment:
        return False
    from_background = pixels - backgrounds(pixels)[:, None, None]
    is_ink = from_background.mean((1, 2, 3)) < 0
    if not all(inked):  # it knows photographs too, which stay as they are
        is_ink &= np.median(np.abs(from_background), (1, 2, 3)) < _FLAT
    return bool(is_ink.mean() > 0.5)
