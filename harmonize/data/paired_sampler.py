"""The order of training tuples. Nearby examples share renders, because decoding dominates."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.reader import Tuples
from datagen.dataset.sampler import TupleSpec

# Examples n and n ^ 1 exchange clothing and foregrounds, so those must be unrelated figures.
PARTNER_BIT = 2
PAIRS_PER_GROUP = 4
GROUP_SIZE = 2 * PAIRS_PER_GROUP
# A group's pairs are this many examples apart. If that is a multiple of the batch size times the
# worker count, they all reach the same process, which still has their surface in its cache.
PAIR_STRIDE = 96
BLOCK_SIZE = PAIR_STRIDE * PAIRS_PER_GROUP
SOURCE_STREAM = 2  # separates its random numbers from those of the augmentation


class PairedSampler:
    """An endless stream of specs, in which each epoch has every tuple once.

    Examples n and n ^ PARTNER_BIT are normally two lightings in one shard, and each is the other's
    source. Their placements, backdrops and cameras are independent. A group is PAIRS_PER_GROUP
    such pairs of one shard.
    """

    def __init__(self, tuples: Tuples) -> None:
        self._tuples = tuples
        self._shards = tuples.metadata.plan.get_shard_indices(tuples.tuple_index.target_rows)
        self._cached_schedule = (-1, np.empty((0, 2), np.int64))

    def draw_spec(self, stream_index: int) -> TupleSpec:
        """Return the spec of example `stream_index`, as a pure function of it and the seed."""
        tuples = self._tuples
        epoch, offset = divmod(stream_index, len(tuples))
        schedule = self._get_schedule(epoch)
        index, group = schedule[offset].tolist()
        spec = tuples.get_spec(index, epoch)
        partner_offset = (stream_index ^ PARTNER_BIT) - epoch * len(tuples)
        if not 0 <= partner_offset < len(tuples):
            return spec
        partner = tuples.get_target(schedule[partner_offset, 0])
        if partner.shard != spec.target.shard:
            return spec
        # A render without ground is never a partner. To keep its frequency as a source, the group
        # draws a source, and uses it if it is such a render.
        rng = np.random.default_rng([tuples.seed, epoch, group, SOURCE_STREAM])
        source = tuples.tuple_index.sample_source(schedule[min(offset, partner_offset), 0], rng)
        return replace(spec, source=partner if tuples.tuple_index.is_target(source) else source)

    def _get_schedule(self, epoch: int) -> NDArray[np.int64]:
        if self._cached_schedule[0] != epoch:
            rng = np.random.default_rng([self._tuples.seed, epoch])
            schedule = _create_schedule(self._shards, rng)
            # An epoch can start anywhere in the stream, but partners must align with its indices.
            shift = -epoch * len(schedule) % (2 * PARTNER_BIT)
            self._cached_schedule = epoch, np.roll(schedule, shift, axis=0)
        return self._cached_schedule[1]


def _create_schedule(shards: NDArray[np.intp], rng: np.random.Generator) -> NDArray[np.int64]:
    """Return a (tuple index, group) row for each example of an epoch, given each tuple's shard."""
    indices = rng.permutation(len(shards))
    # Two groups interleave, so the remainder of the tuples stays in random order.
    grouped_count = len(indices) - len(indices) % (2 * GROUP_SIZE)
    grouped = indices[:grouped_count]
    groups = grouped[np.argsort(shards[grouped], kind="stable")].reshape(-1, GROUP_SIZE)
    grouped[:] = groups[rng.permutation(len(groups))].ravel()

    positions = np.arange(len(indices))
    for start in range(0, grouped_count, BLOCK_SIZE):
        block = positions[start : min(start + BLOCK_SIZE, grouped_count)]
        # From (two groups, group, pair, partner) to (pair, two groups, partner, group).
        block[:] = block.reshape(-1, 2, PAIRS_PER_GROUP, 2).transpose(2, 0, 3, 1).ravel()
    return np.column_stack([indices[positions], positions // GROUP_SIZE])
