"""The WebDataset format: tar shards for streaming."""

import io
import json
import math
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.reader import Sample, Tuples
from datagen.formats.exporter import Exporter, TupleBatch, create_tuple_batches, describe_tuple
from shadeforge_core.atomic_io import open_atomic, write_bytes_atomic
from shadeforge_core.imaging.color import SHADING_GRAY, FloatArray, LinearRGB, quantize, to_display
from shadeforge_core.imaging.image_io import encode_image
from shadeforge_core.imaging.transforms import get_bounding_box

# A loader assigns whole shards to its workers, so even a small split needs several.
TARGET_SHARD_COUNT = 16
MIN_TUPLES_PER_SHARD, MAX_TUPLES_PER_SHARD = 8, 256
JSON_FIELDS = (
    *("foot_azimuth_deg", "foot_elevation_deg", "source_panorama", "camera_matrix"),
    *("camera_to_world", "sun_direction", "sun_fraction", "spherical_harmonics"),
)
"""The fields of `Sample` that a tuple's JSON member stores."""


class WebDatasetExporter(Exporter[TupleBatch]):
    description = f"""\
WebDataset shards, `<split>/<split>-<number>.tar`. Training tuples are shuffled. `shards.json` has
the number of tuples in each shard.

| Key | Content |
|---|---|
| `composite.png` | The figure under another light |
| `target.png` | The figure under the backdrop's light |
| `mask.png` | Gray, with soft edges |
| `background.png` | Black under the figure, unless the setting `background` is `clean` |
| `albedo.png` | Premultiplied by the mask |
| `shading.png` | The target's, as a surface of albedo {SHADING_GRAY} would look |
| `shadow.png` | If stored: the fraction of the backdrop's linear light that the figure blocks |
| `illumination.npy` | The panorama at 128x64, linear, centered on the figure's direction |
| `normals.npy`, `depth_m.npy` | If stored: float16 unit normals, and float32 z, in camera space |
| `json` | Model, panoramas, lighting class, the direction of the figure's feet, and these labels: |
| `camera_matrix`, `camera_to_world` | 3x3 in pixels, and 4x4 in meters |
| `sun_direction`, `sun_fraction` | Toward the sun, and its fraction of the sky's light; 0 if none |
| `spherical_harmonics` | 9x3: the radiance around the figure, in bands 0 to 2 |

Camera space has x to the right, y down and z forward. The world's origin is below the figure, with
+Z up and +Y at the panorama's center.

Mask and shadow are linear fractions, with 255 for 1. The other images are linear Rec.709, clipped
at 1 and raised to the power 1/2.2."""
    shadow_modes = ("layer", "target")

    def create_jobs(self) -> dict[TupleBatch, int]:
        return {
            batch: len(batch.indices)
            for tuples in self.splits.values()
            for batch in create_tuple_batches(tuples, _compute_shard_size(tuples))
        }

    def write_job(self, job: TupleBatch) -> bool:
        path = self.output_directory / self._get_shard_name(job)
        if path.exists() and _has_labels(path):
            return False
        tuples = self.splits[job.split]
        order = np.arange(len(tuples))
        if job.split == "train":
            np.random.default_rng(0).shuffle(order)
        with open_atomic(path) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
            for index in order[job.indices].tolist():
                spec = tuples.get_spec(index)
                sample = tuples.compose_sample(spec)
                for key, payload in _encode_members(sample, describe_tuple(tuples, spec)):
                    member = tarfile.TarInfo(f"{sample.name}.{key}")
                    member.size = len(payload)
                    archive.addfile(member, io.BytesIO(payload))
        return True

    def write_lists(self) -> None:
        counts = {self._get_shard_name(job): count for job, count in self.create_jobs().items()}
        text = json.dumps({"format": 2, "shards": counts}, indent=1)
        write_bytes_atomic(self.output_directory / "shards.json", text.encode())

    def _get_shard_name(self, job: TupleBatch) -> str:
        shard_index = job.indices.start // _compute_shard_size(self.splits[job.split])
        return f"{job.split}/{job.split}-{shard_index:06d}.tar"


def _compute_shard_size(tuples: Tuples) -> int:
    size = math.ceil(len(tuples) / TARGET_SHARD_COUNT)
    return min(max(size, MIN_TUPLES_PER_SHARD), MAX_TUPLES_PER_SHARD)


def _encode_members(sample: Sample, record: dict[str, str | int]) -> Iterator[tuple[str, bytes]]:
    """Yield the key and the content of each of a tuple's tar members."""
    box = get_bounding_box(sample.mask)

    def encode_figure_layer(layer: FloatArray, gain: float = 1) -> bytes:
        pixels = np.zeros(layer.shape, np.uint8)  # the layer is 0 outside the box
        pixels[box] = quantize(to_display(LinearRGB(layer[box] * gain)))
        return encode_image(pixels)

    yield "composite.png", encode_image(sample.composite)
    yield "target.png", encode_image(sample.target)
    yield "mask.png", encode_image(sample.mask)
    yield "background.png", encode_image(sample.background)
    yield "albedo.png", encode_figure_layer(sample.albedo)
    yield "shading.png", encode_figure_layer(sample.shading, SHADING_GRAY)
    if sample.shadow.size:
        yield "shadow.png", encode_image(sample.shadow)
    yield "illumination.npy", _encode_array(sample.illumination)
    if sample.normals.size:
        yield "normals.npy", _encode_array(sample.normals.astype(np.float16))
        yield "depth_m.npy", _encode_array(sample.depth_m)
    labels = {name: np.asarray(getattr(sample, name)).tolist() for name in JSON_FIELDS}
    yield "json", json.dumps(record | labels).encode()


def _encode_array(array: NDArray[np.floating]) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def _has_labels(path: Path) -> bool:
    """Return False for a shard of format 1, which a resumed export must not mix with new ones."""
    with suppress(tarfile.TarError), tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(".json") and (stream := archive.extractfile(member)):
                return b'"camera_matrix"' in stream.read()
    return False
