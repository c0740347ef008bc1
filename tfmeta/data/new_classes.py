"""Mirror images and negatives as new classes: all the images of a class in an episode are changed alike."""

from collections.abc import Collection

import numpy as np


def as_new_classes(
    images: np.ndarray,
    classes: np.ndarray,
    are_photos: np.ndarray,
    augment: Collection[str],
    random: np.random.Generator,
) -> np.ndarray:
    """Changes images [..., H, W, C] in place. `classes` numbers them, and has their leading shape.

    A dog's mirror image is still a dog. So photographs are only flipped from left to right, each on its own.
    """
    changes = random.integers(2, size=(4, classes.max() + 1), dtype=bool)[:, classes]
    transposed, upended, mirrored, inverted = changes & ~are_photos
    if "mirror" in augment:  # together, the eight flips and quarter turns
        images[transposed] = images[transposed].swapaxes(1, 2)
        images[upended] = images[upended][:, ::-1]
        images[mirrored] = images[mirrored][:, :, ::-1]
    if "invert" in augment:
        images[inverted] = 255 - images[inverted]
    flipped = are_photos & random.integers(2, size=classes.shape, dtype=bool)
    images[flipped] = images[flipped][:, :, ::-1]
    return images
