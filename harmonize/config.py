"""Settings shared by training, evaluation and photos. Importing this module needs no torch."""

from collections.abc import Iterable
from typing import Literal

from shadeforge_core.config import FrozenModel

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "bfloat16", "float32"]


def find_changed_field(config: FrozenModel, names: Iterable[str]) -> str | None:
    """Return the first of `names` whose value in `config` differs from its default."""
    fields = type(config).model_fields
    return next((name for name in names if getattr(config, name) != fields[name].default), None)
