"""The content of run.json, and the migration of its older format. Does not import torch."""

from typing import Any, Literal

from pydantic import model_validator

from harmonize.models.config import StoredModelConfig
from harmonize.models.image_config import ImageConfig
from harmonize.training.config import Hyperparameters, TrainConfig
from harmonize.training_assets import TrainingAssets
from shadeforge_core.config import FrozenModel

RECORD_FILE_NAME = "run.json"
V1_DIGEST_PREFIX = "v1:"
V1_IMPLICIT_HYPERPARAMETERS = {
    "adversarial_weight": 0.0,
    "estimator_decay": 0.0,
    "figure_jitter": 0.0,
    "panorama_views": 0,
}
"""The values in effect for format 1 runs that were written before these fields existed."""


class RunRecord(FrozenModel):
    """The content of run.json. Its format version also covers checkpoint.pt."""

    format: Literal[2] = 2
    settings: TrainConfig
    """The options as given. A resumed run must repeat them."""
    recipe: Hyperparameters
    """The resolved values, so that a resumed run is unaffected by changes to the presets."""
    network: StoredModelConfig | ImageConfig
    data: str
    """The digest of the training data."""
    missing_tuples: int = 0
    """The planned training tuples that the run does not use, because they were not rendered."""
    training_assets: TrainingAssets | None = None
    """Those of the data, and of the initial weights."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_record(cls, record: Any) -> Any:
        is_v1 = isinstance(record, dict) and record.get("format") == 1
        return migrate_v1(record) if is_v1 else record


def migrate_v1(record: dict[str, Any]) -> dict[str, Any]:
    """Convert a format 1 run.json to format 2. Both formats have the same checkpoint.pt.

    A format 1 digest omits the ground and the view settings. It is kept, with V1_DIGEST_PREFIX,
    until the run is resumed. Malformed fields are left for validation to report.
    """
    migrated = record | {"format": 2}
    if isinstance(record.get("recipe"), dict):
        migrated["recipe"] = V1_IMPLICIT_HYPERPARAMETERS | record["recipe"]
    if isinstance(record.get("data"), str):
        migrated["data"] = V1_DIGEST_PREFIX + record["data"]
    return migrated
