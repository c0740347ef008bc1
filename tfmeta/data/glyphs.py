"""The built-in data set: Unicode characters drawn with the fonts that matplotlib ships."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from tfmeta.data.cache import Entry, cached
from tfmeta.data.folder import complete_splits
from tfmeta.data.image_set import ImageSet, split_by_number
from tfmeta.data.images import Shape, fit

_FAMILIES = ("DejaVuSans.ttf", "DejaVuSans-*.ttf", "DejaVuSansMono*.ttf", "DejaVuSerif.ttf", "DejaVuSerif-*.ttf")
_DRAWINGS_PER_FONT = 3
_CANVAS, _INK = 64, 46  # pixels: the whole drawing, and the character's longer side
_ALIKE = 0.9  # two characters look alike if their blurred drawings correlate this much in any one font


def load(data_dir: Path, shape: Shape) -> ImageSet:
    import matplotlib

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = sorted(font for family in (*_FAMILIES, "STIXGeneral*.ttf") for font in folder.glob(family))
    sources = [*fonts, Path(__file__)]
    pixels, index, _ = cached("glyphs", ["glyphs"], sources, shape, lambda: _draw_all(fonts, shape))
    label, _, font = (index["path"].str.partition("/")[part] for part in range(3))
    splits = {name: split_by_number(position) for position, name in enumerate(label.unique())}
    # A font is a source too, so a query is never its support in another pose.
    return ImageSet.of("glyphs", pixels, index.assign(label=label, group=font, source=font, split=label.map(splits)))


def load_by_font(data_dir: Path, shape: Shape) -> ImageSet:
    """Every character in every split, with whole fonts held out."""
    data = load(data_dir, shape)
    return complete_splits(data.with_index(data.index.assign(split="train")), "group")


def _draw_all(paths: list[Path], shape: Shape) -> Iterator[Entry]:
    fonts = [ImageFont.truetype(path, _CANVAS, layout_engine=ImageFont.Layout.BASIC) for path in paths]
    kept = np.zeros((0, len(fonts), 16 * 16), np.float32)
    for character in _candidates(paths):
        drawings = [_draw(character, font) for font in fonts]
        if not all(drawing.getbbox() for drawing in drawings):
            continue
        outlines = np.stack([_outline(drawing) for drawing in drawings])
        if (np.einsum("kfp,fp->kf", kept, outlines) > _ALIKE).any():
            continue
        kept = np.concatenate([kept, outlines[None]])
        random = np.random.default_rng(ord(character))
        for path, drawing in zip(paths, drawings, strict=True):
            for _ in range(_DRAWINGS_PER_FONT):
                yield f"U+{ord(character):04X}/{path.stem}", fit(_jitter(drawing, random), shape)


def _candidates(paths: list[Path]) -> list[str]:
    """The letters, digits and symbols that every font has, except those that are another with an accent."""
    from matplotlib.ft2font import FT2Font

    shared = map(chr, sorted(set.intersection(*(set(FT2Font(str(path)).get_charmap()) for path in paths))))
    plain = (character for character in shared if not unicodedata.decomposition(character))
    return [c for c in plain if unicodedata.category(c) in ("Lu", "Ll", "Lo", "Nd", "Sm", "Sc", "So")]


def _draw(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    page = Image.new("L", (2 * _CANVAS, 2 * _CANVAS))
    ImageDraw.Draw(page).text((_CANVAS, _CANVAS), character, 255, font, anchor="mm")
    ink = ImageOps.pad(page.crop(page.getbbox()), (_INK, _INK))
    return ImageOps.expand(ink, (_CANVAS - _INK) // 2)


def _outline(drawing: Image.Image) -> np.ndarray:
    blurred = np.asarray(drawing.filter(ImageFilter.GaussianBlur(1.5)).reduce(_CANVAS // 16), np.float32).ravel()
    blurred -= blurred.mean()
    return blurred / np.linalg.norm(blurred)


def _jitter(drawing: Image.Image, random: np.random.Generator) -> Image.Image:
    linear = np.eye(2) + random.uniform(-0.12, 0.12, (2, 2))
    offset = (np.eye(2) - linear).sum(1) * _CANVAS / 2 + random.uniform(-3, 3, 2)
    matrix = np.column_stack([linear, offset]).ravel().tolist()
    return drawing.transform(drawing.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
