import numpy as np
import pytest

from datagen.dataset.reader import open_dataset
from harmonize.data.paired_sampler import PAIR_STRIDE, PairedSampler, _create_schedule
from tests.support.synthetic_dataset import GROUNDLESS_PANORAMA_ID, write_synthetic_dataset

EPOCH_COUNT = 3


@pytest.fixture(scope="module")
def tuples(tmp_path_factory):
    """9 poses with 14 targets each. Every other epoch starts between two partners."""
    path = tmp_path_factory.mktemp("pairs")
    write_synthetic_dataset(path, model_count=9, size="32x24", lightings=21, turns=7)
    return open_dataset(path).tuples("train")


@pytest.fixture(scope="module")
def specs(tuples):
    return list(map(PairedSampler(tuples).draw_spec, range(EPOCH_COUNT * len(tuples))))


def test_each_epoch_has_every_tuple_once(tuples, specs):
    epochs = np.reshape([spec.index for spec in specs], (EPOCH_COUNT, -1))
    assert (np.sort(epochs) == np.arange(len(tuples))).all()


def test_example_does_not_depend_on_earlier_draws(tuples, specs):
    sampler, indices = PairedSampler(tuples), range(len(specs) - 1, 0, -7)
    actual = [(spec.target, spec.source) for spec in map(sampler.draw_spec, indices)]
    assert actual == [(specs[index].target, specs[index].source) for index in indices]


def test_source_is_another_lighting_of_same_pose(specs):
    pairs = [(spec.source, spec.target) for spec in specs]
    assert all(source.shard == target.shard and source != target for source, target in pairs)


@pytest.mark.parametrize("epoch", range(EPOCH_COUNT - 1))
def test_batches_share_renders_in_every_epoch(tuples, specs, epoch):
    starts = range(epoch * len(tuples) // 4 * 4 + 4, (epoch + 1) * len(tuples) - 4, 4)
    render_counts = [
        len({render for spec in specs[start : start + 4] for render in (spec.target, spec.source)})
        for start in starts
    ]
    assert np.mean(render_counts) < 5.6  # of up to 8


def test_adjacent_examples_are_mostly_different_figures(specs):
    pairs = zip(specs[::2], specs[1::2], strict=False)
    assert np.mean([first.target.shard == second.target.shard for first, second in pairs]) < 0.3


def test_groundless_lighting_is_still_a_source(tuples, specs):
    panoramas = [tuples.metadata.get_render_info(spec.source).panorama.id for spec in specs]
    assert panoramas.count(GROUNDLESS_PANORAMA_ID) / len(specs) == pytest.approx(7 / 20, abs=0.15)


def test_shard_recurs_at_pair_stride():
    shards = np.arange(768) // 16
    indices, _ = _create_schedule(shards, np.random.default_rng(0)).T
    rounds = shards[indices[: 4 * PAIR_STRIDE]].reshape(4, PAIR_STRIDE)
    assert (rounds == rounds[0]).all()


@pytest.mark.parametrize("tuple_count", [1, 2, 15, 17, 383, 401, 1000])
def test_schedule_is_a_permutation(tuple_count):
    rng = np.random.default_rng(tuple_count)
    indices, _ = _create_schedule(rng.integers(9, size=tuple_count), rng).T
    assert sorted(indices) == list(range(tuple_count))
