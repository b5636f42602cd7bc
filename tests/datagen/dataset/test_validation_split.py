"""One in ten training groups is held out, for each kind of asset that has ten."""

import pytest

from datagen.dataset.reader import open_dataset
from tests.support.synthetic_dataset import GROUNDLESS_PANORAMA_ID, write_synthetic_dataset


def open_synthetic_dataset(directory, model_count, panorama_count):
    return open_dataset(
        write_synthetic_dataset(directory, model_count, panorama_count, size="96x72")
    )


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_synthetic_dataset(tmp_path_factory.mktemp("dataset"), 10, 20)


def collect_ids(dataset, split, kind, role="target"):
    """Return the ids of the models or panoramas that several epochs of `split` use."""
    specs = map(dataset.tuples(split).draw_spec, range(400))
    infos = (dataset.metadata.get_render_info(getattr(spec, role)) for spec in specs)
    return {getattr(info, kind).id for info in infos}


def get_held_out_ids(entries):
    return {entry.asset.id for entry in entries if entry.validation}


def test_validation_has_one_tuple_per_held_out_model_and_panorama(dataset):
    assert len(dataset.tuples("val")) == 1 * 2


def test_training_has_all_other_models_and_panoramas_with_ground(dataset):
    assert len(dataset.tuples("train")) == 9 * 17


def test_validation_uses_held_out_models(dataset):
    assert collect_ids(dataset, "val", "model") == get_held_out_ids(dataset.metadata.models)


def test_validation_targets_use_held_out_panoramas(dataset):
    assert collect_ids(dataset, "val", "panorama") == get_held_out_ids(dataset.metadata.panoramas)


@pytest.mark.parametrize("role", ["target", "source"])
@pytest.mark.parametrize("kind", ["model", "panorama"])
def test_training_never_uses_validation_assets(dataset, kind, role):
    assert not collect_ids(dataset, "train", kind, role) & collect_ids(dataset, "val", kind)


def test_validation_sources_include_training_panoramas(dataset):
    assert GROUNDLESS_PANORAMA_ID in collect_ids(dataset, "val", "panorama", "source")


def test_too_few_models_are_shared_with_training(tmp_path):
    dataset = open_synthetic_dataset(tmp_path, 2, 20)
    assert collect_ids(dataset, "val", "model") == {"train_model_0", "train_model_1"}


def test_small_dataset_has_no_validation_tuples(tmp_path):
    assert len(open_synthetic_dataset(tmp_path, 2, 3).tuples("val")) == 0
