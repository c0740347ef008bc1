"""A page of thumbnails, for checking labels by eye. It is HTML, so that names in any script show."""

import base64
import html
import io
from pathlib import Path

import pandas as pd

from tfmeta.api.inputs import Images, Source, sources_of
from tfmeta.atomic import replacing
from tfmeta.reporting.terminal import NO_LABEL

_EACH_END, _SIDE = 10, 96
_HEAD = f"""<!doctype html><meta charset="utf-8"><title>Labels</title><style>
body {{ font-family: sans-serif }} figure {{ display: inline-block; margin: 4px; text-align: center }}
img {{ width: {_SIDE}px; height: {_SIDE}px; object-fit: contain }}
</style><p>Each label's {_EACH_END} surest and {_EACH_END} least sure images. Point at one for its path.</p>"""


def write_sheet(path: Path, labels: pd.DataFrame, images: Images) -> None:
    sources, parts = {source.name: source for source in sources_of(images)}, [_HEAD]
    for label, rows in labels.sort_values("probability", ascending=False).groupby(labels["label"].fillna(NO_LABEL)):
        parts.append(f"<h2>{html.escape(str(label))} ({len(rows):,})</h2>")
        shown = rows.drop(rows.index[_EACH_END:-_EACH_END])
        parts += [_figure(sources[row.path], row.probability) for row in shown.itertuples()]
    with replacing(path) as partial:
        partial.write_text("\n".join(parts), encoding="utf-8")


def _figure(source: Source, probability: float) -> str:
    image, name = source.open(), html.escape(str(source.name))
    image.thumbnail((_SIDE, _SIDE))
    image.save(stream := io.BytesIO(), "JPEG")
    address = f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
    return (
        f'<figure><img src="{address}" alt="{name}" title="{name}"><figcaption>{probability:.2f}</figcaption></figure>'
    )
