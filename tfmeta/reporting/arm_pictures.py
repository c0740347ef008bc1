"""Pictures of what ARM's groups look like: the learned ones, and the corruptions."""

import numpy as np
from PIL import Image, ImageOps

from tfmeta.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from tfmeta.reporting import arm
from tfmeta.reporting.plot import Plot, panels
from tfmeta.reporting.records import Records


def vae_samples(records: Records) -> Plot:
    """The appendix's Figure 5. If the true groups are angles, the rows are in the order of their mean."""
    counts = records.read([arm.LEARNED], "learned_groups.csv").query("seed == 0")
    run = records.folder(arm.LEARNED, 0)
    settings, _, _, class_names = run.read_config()
    groups = counts.groupby("learned")[["images"]].sum()
    labels = groups["images"].map("{:,} images".format)
    if counts["group"].dtype.kind == "i":
        angles = (counts["group"] * counts["images"]).groupby(counts["learned"]).sum() / groups["images"]
        labels = (angles.map("{:.0f}°, ".format) + labels)[angles.sort_values().index]
    with Image.open(run.vae_samples) as sheet:
        rows = np.split(np.asarray(sheet), settings.learn_groups)
    side, shown = len(rows[0]), np.vstack([rows[int(name.rpartition("_")[2])] for name in labels.index])
    note = f"The decoder's mean image for each label y and learned group c of {settings.train[0]}, seed 0."
    plot, ((panel,),) = panels(1, 1, note, (6.2, 4.6))
    panel.imshow(shown, "gray_r", vmin=0, vmax=255)
    columns = shown.shape[1] // side
    panel.set_xticks(side * (np.arange(columns) + 0.5), class_names[:columns])
    panel.set_yticks(side * (np.arange(len(labels)) + 0.5), labels)
    panel.set(xlabel="y", ylabel="c, with its training images' mean rotation and number")
    panel.grid(False)
    return plot


def corruptions() -> Plot:
    from skimage import data

    image = np.asarray(ImageOps.fit(Image.fromarray(data.chelsea()), (32, 32)))[None]
    note = "Severities 1 to 5, with CIFAR-10-C's constants. The photograph is scikit-image's, by Stefan van der Walt."
    plot, axes = panels(7, 3, note, (3.3, 0.9))
    strips = {name: [corrupt(image, name, severity, [0])[0] for severity in SEVERITIES] for name in CORRUPTIONS}
    for panel, (name, strip) in zip(axes.flat, ({"clean": image} | strips).items(), strict=False):
        panel.imshow(np.hstack(list(strip)), interpolation="nearest")
        panel.set_title(name, fontsize=8, pad=2)
    for panel in axes.flat:
        panel.axis("off")
    return plot
