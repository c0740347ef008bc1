"""Models that adapt to new data, on TensorFlow and Keras 3."""

import pkgutil
from typing import Any

__version__ = "0.1.0"
_API = {
    "load": "api.classifier:load",
    "Classifier": "api.classifier:Classifier",
    "train": "api.training:train",
    "InputError": "errors:InputError",
}


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that importing the package is instant."""
    if name not in _API:
        raise AttributeError(f"module 'tfmeta' has no attribute {name!r}")
    return pkgutil.resolve_name(f"tfmeta.{_API[name]}")


def __dir__() -> list[str]:
    return sorted([*globals(), *_API])
