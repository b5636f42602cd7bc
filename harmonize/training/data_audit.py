"""What a run's data consists of, and what limits the meaning of its results."""

import logging

import numpy as np

from assets_manifest.schema import Model, Panorama
from datagen.dataset.plan_summary import count_missing_tuples
from datagen.dataset.reader import Tuples
from harmonize.data.dataset import TrainingDataset
from harmonize.data.rendered import RenderedDataset
from harmonize.training_assets import AssetIdentities, TrainingAssets
from shadeforge_core.text import format_names

logger = logging.getLogger(__name__)


def collect_training_assets(dataset: TrainingDataset) -> TrainingAssets:
    """Return the assets of every training input and target. Image files have none."""
    if not isinstance(source := dataset.source, RenderedDataset):
        return TrainingAssets()
    panoramas = AssetIdentities.from_assets(_list_panoramas(source.tuples))
    if extra := source.panoramas:
        panoramas = panoramas.merge(AssetIdentities.from_keys(extra.hashes, extra.location_names))
    models = AssetIdentities.from_assets(_list_models(source.tuples))
    return TrainingAssets(models=models, panoramas=panoramas)


def audit_training_data(dataset: TrainingDataset) -> int:
    """Log the limits of `dataset`, and return the number of planned tuples that it lacks."""
    if not isinstance(source := dataset.source, RenderedDataset):
        return 0
    if missing_count := count_missing_tuples(source.tuples):
        logger.warning(
            "%d of the %d planned training tuples were not rendered when this run began, and it "
            "does not use them.",
            missing_count,
            missing_count + len(source.tuples),
        )
    training_groups = {model.group_key for model in _list_models(source.tuples)}
    validation_models = _list_models(source.validation_tuples)
    if reused_ids := [m.id for m in validation_models if m.group_key in training_groups]:
        logger.warning(
            "Validation reuses training people (%s), because there are too few to hold any out. "
            "Its score does not show how the model does on other people.",
            format_names(reused_ids),
        )
    return missing_count


def _list_models(tuples: Tuples) -> list[Model]:
    metadata = tuples.metadata
    return metadata.get_models(metadata.plan.get_shard_indices(tuples.tuple_index.rows))


def _list_panoramas(tuples: Tuples) -> list[Panorama]:
    indices = np.unique(tuples.metadata.get_lightings(tuples.tuple_index.rows)["panorama"])
    return list(map(tuples.metadata.get_panorama, indices.tolist()))
