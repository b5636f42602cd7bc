"""Selection of Dr.Jit's backend, and the array layouts that all kernels share.

Mitsuba's types (`mi.Float`, ...) resolve to the active backend, so they are only used inside
functions. A scalar that varies between poses must enter a kernel through `make_opaque_*`: a
literal would become part of the kernel's source, and every value would be compiled again.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from datagen.transport.errors import SystemLibraryError
from shadeforge_core.errors import DeviceUnavailableError

try:
    import drjit as dr
    import mitsuba as mi
except NameError as error:  # Dr.Jit's handler for a missing shared library fails with this
    raise SystemLibraryError(f"the transport engine cannot start: {error.__context__}.") from None

BLOCK_BITS = 6
BLOCK_SIZE = 1 << BLOCK_BITS
# The increments of the R2 and golden-ratio low-discrepancy sequences, in 0.32 fixed point.
R2_STEPS = (0xC13FA9A9, 0x91E10DA5)
GOLDEN_STEP = 0x9E3779B9


def activate_backend(*, use_gpu: bool = False, thread_count: int = 1) -> None:
    """Run all later kernels on the first visible NVIDIA GPU, or on `thread_count` CPU threads."""
    dr.set_thread_count(thread_count)
    try:
        mi.set_variant("cuda_ad_rgb" if use_gpu else "llvm_ad_rgb")
        if use_gpu:  # OptiX is loaded with the first scene
            mi.load_dict({"type": "scene", "shape": {"type": "cube"}}, parallel=False)
    except (ImportError, RuntimeError) as error:
        if use_gpu:
            raise DeviceUnavailableError(
                "the transport engine cannot use the GPU. It needs OptiX (libnvoptix.so.1) and "
                f"an NVIDIA driver of version 535 or later, other than 565: {error}"
            ) from None
        raise SystemLibraryError(
            "the transport engine needs the system library libLLVM, version 18 or later."
        ) from None
    # The allocator would otherwise keep the blocks of every size that earlier poses needed.
    dr.flush_malloc_cache()


def upload_floats(values: NDArray[Any]) -> mi.Float:
    return _upload_array(mi.Float, np.ascontiguousarray(values, np.float32).ravel())


def upload_indices(values: NDArray[Any]) -> mi.UInt32:
    return _upload_array(mi.UInt32, np.ascontiguousarray(values, np.uint32).ravel())


def _upload_array(array_type: Any, values: NDArray[Any]) -> Any:
    if dr.backend_v(array_type) != dr.JitBackend.LLVM:
        return array_type(values)
    # The constructor would map numpy's memory, whose alignment selects among kernel variants.
    array = dr.empty(array_type, len(values))
    array.numpy()[:] = values  # a view of Dr.Jit's memory, once the queued kernels have finished
    return array


def upload_table(vectors: NDArray[Any]) -> mi.Float:
    """Upload (..., 3) or (..., 4) `vectors` as a table for `gather_row` and `gather_vector`."""
    rows = np.zeros((*vectors.shape[:-1], 4), np.float32)
    rows[..., : vectors.shape[-1]] = vectors
    return upload_floats(rows)


def pack_table(vectors: mi.Vector3f, fourth: mi.Float | float = 0.0) -> mi.Float:
    """Interleave components in rows of 4, which both backends load with one instruction."""
    row_count = dr.width(vectors)
    table = dr.empty(mi.Float, 4 * row_count)
    rows = mi.Vector4f(vectors.x, vectors.y, vectors.z, fourth)
    dr.scatter(table, rows, dr.arange(mi.UInt32, row_count), mode=dr.ReduceMode.Permute)
    return table


def gather_row(table: mi.Float, rows: mi.UInt32, active: mi.Bool | bool = True) -> mi.Vector4f:
    return dr.gather(mi.Vector4f, table, rows, active)


def gather_vector(table: mi.Float, rows: mi.UInt32, active: mi.Bool | bool = True) -> mi.Vector3f:
    return get_xyz(gather_row(table, rows, active))


def get_xyz(row: mi.Vector4f) -> mi.Vector3f:
    return mi.Vector3f(row.x, row.y, row.z)


def make_opaque_index(value: int) -> mi.UInt32:
    return dr.opaque(mi.UInt32, value)


def make_opaque_float(value: float) -> mi.Float:
    return dr.opaque(mi.Float, float(value))


def make_opaque_vector(values: NDArray[Any]) -> mi.Vector3f:
    return mi.Vector3f(*(make_opaque_float(value) for value in values))


def round_up(count: int, multiple: int = BLOCK_SIZE) -> int:
    return -(-count // multiple) * multiple


def hash_integers(values: mi.UInt32) -> mi.UInt32:
    """The lowbias32 hash: a counter-based generator, so no result depends on the launch order."""
    values = (values ^ (values >> 16)) * 0x7FEB352D
    values = (values ^ (values >> 15)) * 0x846CA68B
    return values ^ (values >> 16)


def to_unit_interval(fixed_point: mi.UInt32) -> mi.Float:
    """Convert 0.32 fixed point to a float in [0, 1)."""
    return mi.Float(mi.Int32(fixed_point >> 8)) * 2.0**-24


def average_channels(color: mi.Vector3f) -> mi.Float:
    """`dr.mean` would put the lane count into the kernel as a literal."""
    return (color.x + color.y + color.z) / 3


def divide_or_zero(numerator: Any, denominator: Any) -> Any:
    return dr.select(denominator > 0, numerator / denominator, 0)


class LaneGrid:
    """One lane for each (item, group) pair, such as (pixel, lighting).

    A block of BLOCK_SIZE items runs through all groups before the next block starts. Adjacent
    lanes thus trace coherent rays, and an item's data stays in the cache across the groups.
    """

    def __init__(self, item_count: int, group_count: int) -> None:
        """`item_count` must be a multiple of BLOCK_SIZE."""
        self.group_count = make_opaque_index(group_count)
        self.lanes = dr.arange(mi.UInt32, item_count * group_count)
        self.items, self.groups = self.split_lanes(self.lanes)

    def split_lanes(self, lanes: mi.UInt32) -> tuple[mi.UInt32, mi.UInt32]:
        """Return the items and the groups of `lanes`."""
        blocks = lanes >> BLOCK_BITS
        item_blocks = blocks // self.group_count
        items = (item_blocks << BLOCK_BITS) | (lanes & (BLOCK_SIZE - 1))
        return items, blocks - item_blocks * self.group_count

    def get_lanes(self, items: mi.UInt32, groups: mi.UInt32) -> mi.UInt32:
        blocks = (items >> BLOCK_BITS) * self.group_count + groups
        return (blocks << BLOCK_BITS) | (items & (BLOCK_SIZE - 1))
