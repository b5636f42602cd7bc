"""Render relit people, train harmonizers on them, and correct the lighting of composites."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datagen.dataset.reader import Dataset, Render, Sample, Tuples, open_dataset
    from datagen.dataset.tuple_slice import TupleSlice
    from harmonize.data.torch_datasets import TupleDataset, TupleStream
    from harmonize.photos.api import harmonize
    from shadeforge import metrics
    from shadeforge.research import TrainedModel, evaluate, load_model, train
    from shadeforge_core.errors import UserError

__version__: str
__all__ = [
    "Dataset",
    "Render",
    "Sample",
    "TrainedModel",
    "TupleDataset",
    "TupleSlice",
    "TupleStream",
    "Tuples",
    "UserError",
    "evaluate",
    "harmonize",
    "load_model",
    "metrics",
    "open_dataset",
    "train",
]

# Imported on first use, so that the command line starts quickly.
_NAMES_BY_MODULE = {
    "datagen.dataset.reader": ("Dataset", "Render", "Sample", "Tuples", "open_dataset"),
    "datagen.dataset.tuple_slice": ("TupleSlice",),
    "harmonize.data.torch_datasets": ("TupleDataset", "TupleStream"),
    "harmonize.photos.api": ("harmonize",),
    "shadeforge.research": ("TrainedModel", "evaluate", "load_model", "train"),
    "shadeforge_core.errors": ("UserError",),
}


def _import_attribute(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("shadeforge")
    if name == "metrics":
        return pkgutil.resolve_name("shadeforge.metrics:")
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            return pkgutil.resolve_name(f"{module_name}:{name}")
    raise AttributeError(f"module 'shadeforge' has no attribute {name!r}")


if not TYPE_CHECKING:  # or a type checker would accept any misspelled name
    __getattr__ = _import_attribute


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
