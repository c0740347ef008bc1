"""The appendix's Figure 6: an image that is classified rightly only beside its writer's other images."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from tfmeta.data.groups import Grouped
from tfmeta.data.image_set import ImageSet
from tfmeta.reporting import arm
from tfmeta.reporting.plot import Plot, panels
from tfmeta.reporting.records import NoRecordsError, Records

WHOLE, PAIR, _COLUMNS = 50, 2, 10
FILES = {size: f"mistakes_{size}.csv" for size in (WHOLE, PAIR)}
ROWS = _ERM, _CML = arm.FEMNIST["erm"], arm.FEMNIST["arm_cml"]
_MARK = "#D55E00"
_FONT = "monospace"  # which tells 1, l and I apart


def draw(records: Records, sets: Mapping[str, ImageSet]) -> Plot:
    (data,) = sets.values()
    mistakes = [records.read([row], FILES[size]) for row, size in ((_ERM, WHOLE), (_CML, PAIR), (_CML, WHOLE))]
    erm, in_pairs, adapted = (table.set_index("position")["predicted"].astype(str) for table in mistakes)
    config = records.folder(_CML, 0).read_config()
    test = Grouped(data.split("test"), config.class_names, config.settings.seed)
    mended = erm.index.intersection(in_pairs.index).difference(adapted.index)
    batch, place = _best_case(test, erm[mended], in_pairs[mended])
    position, labels = batch[place], test.data.index["label"].to_numpy()

    note = (
        f"One batch of {data.name}'s test group {test.data.index['group'][position]}. Dashed: the batch of {PAIR}.\n"
        f"It is one of {len(mended):,} such cases among {len(labels):,} test images, chosen for its many examples of "
        "both classes, which are named."
    )
    plot, ((sheet, single),) = panels(1, 2, note, (3.6, 2.7), width_ratios=(2, 1))
    images = test.data.images(batch)[..., 0]
    side = images.shape[1]
    for index, image in enumerate(images):
        top, left = (side * step for step in divmod(index, _COLUMNS))
        sheet.imshow(image, "gray_r", vmin=0, vmax=255, extent=(left, left + side, top + side, top))
        if index != place and labels[batch[index]] in (labels[position], erm[position]):
            sheet.text(left + 1, top + 1, labels[batch[index]], color="#0072B2", fontsize=8, va="top", family=_FONT)
    top, left = (side * step for step in divmod(place, _COLUMNS))
    sheet.add_patch(Rectangle((left - place % PAIR * side, top), PAIR * side, side, fill=False, linestyle="--"))
    sheet.add_patch(Rectangle((left + 1.5, top + 1.5), side - 3, side - 3, fill=False, color=_MARK))
    sheet.set(xlim=(-1, side * _COLUMNS + 1), ylim=(side * np.ceil(len(batch) / _COLUMNS) + 1, -1))
    sheet.axis("off")
    single.imshow(images[place], "gray_r", vmin=0, vmax=255)
    single.set(xticks=[], yticks=[])
    single.set_title(f"Label: {labels[position]}", family=_FONT)
    single.spines[:].set(visible=True, color=_MARK)
    single.set_xlabel(
        f"{_ERM.label}: {erm[position]}\n{_CML.label}, batch of {PAIR}: {in_pairs[position]}\n"
        f"{_CML.label}, batch of {len(batch)}: {labels[position]}",
        family=_FONT,
    )
    return plot


def _best_case(test: Grouped, erm: pd.Series, in_pairs: pd.Series) -> tuple[np.ndarray, int]:
    """A batch and a place in it. Best is one mistake by both models, in a batch that shows both classes often."""
    labels = test.data.index["label"].to_numpy()

    def evidence(case: tuple[np.ndarray, int]) -> tuple[bool, int]:
        batch, position = case[0], case[0][case[1]]
        right, wrong = (np.sum(labels[batch] == label) for label in (labels[position], erm[position]))
        return erm[position] == in_pairs[position], min(right - 1, wrong)

    cases = [(b, int(place)) for b in test.test_batches(WHOLE) for place in np.flatnonzero(np.isin(b, erm.index))]
    if not cases:
        raise NoRecordsError("adapting to a whole batch mended no mistake")
    return max(cases, key=evidence)
