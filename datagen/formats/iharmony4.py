"""The iHarmony4 format (Cong et al. 2020), which most harmonization code reads.

The naming rules here also serve the reader that `train` and `evaluate` use.
"""

import json

import cv2
import numpy as np

from datagen.dataset.sampler import TupleSplit
from datagen.formats.exporter import (
    Exporter,
    TupleBatch,
    create_tuple_batches,
    describe_tuple,
    encode_lines,
)
from shadeforge_core.atomic_io import open_atomic, write_bytes_atomic
from shadeforge_core.imaging.color import quantize
from shadeforge_core.imaging.image_io import encode_image

COMPOSITE_DIRECTORY_NAME = "composite_images"
MASK_DIRECTORY_NAME = "masks"
REAL_DIRECTORY_NAME = "real_images"

SUBSET_NAME = "shadeforge"
JPEG_QUALITY = 98
TUPLE_BATCH_SIZE = 16


def get_composite_stem(real_stem: str) -> str:
    """Name the first composite of a real image: `<real>_<mask number>_<composite number>`."""
    return f"{real_stem}_1_1"


def get_mask_stem(composite_stem: str) -> str:
    return composite_stem.rsplit("_", 1)[0]


def get_real_stem(composite_stem: str) -> str:
    return composite_stem.rsplit("_", 2)[0]


def get_subset_list_name(subset_name: str, split: str) -> str:
    """Name the list inside a subset, whose lines are bare composite file names."""
    return f"{subset_name}_{split}.txt"


def get_merged_list_name(split: str) -> str:
    """Name the list beside the subsets, whose lines are relative composite paths."""
    return f"IHD_{split}.txt"


def _get_tuple_id(split: TupleSplit, index: int) -> str:
    return f"{split}{index:07d}"  # no underscore, since loaders split names at it


def _get_composite_name(split: TupleSplit, index: int) -> str:
    return f"{get_composite_stem(_get_tuple_id(split, index))}.jpg"


class IHarmony4Exporter(Exporter[TupleBatch]):
    description = f"""\
The layout of iHarmony4, with one subset, `{SUBSET_NAME}`.

| Path | Content |
|---|---|
| `IHD_train.txt`, `IHD_test.txt` | Paths of composites. Validation tuples are in `IHD_val.txt` |
| `{SUBSET_NAME}/{SUBSET_NAME}_<split>.txt` | The same, as bare file names |
| `{SUBSET_NAME}/{COMPOSITE_DIRECTORY_NAME}/<id>_1_1.jpg` | The figure under another light |
| `{SUBSET_NAME}/{REAL_DIRECTORY_NAME}/<id>.jpg` | The figure under the backdrop's light |
| `{SUBSET_NAME}/{MASK_DIRECTORY_NAME}/<id>_1.png` | White on the figure, and black elsewhere |
| `tuples.jsonl` | Each id's model, panorama and lighting class |

The JPEGs have quality {JPEG_QUALITY} and no chroma subsampling."""
    shadow_modes = ("off", "target")

    def create_jobs(self) -> dict[TupleBatch, int]:
        return {
            batch: len(batch.indices)
            for tuples in self.splits.values()
            for batch in create_tuple_batches(tuples, TUPLE_BATCH_SIZE)
        }

    def write_job(self, job: TupleBatch) -> bool:
        return sum(self._write_tuple(job.split, index) for index in job.indices) > 0

    def write_lists(self) -> None:
        directory = self.output_directory
        with open_atomic(directory / "tuples.jsonl") as stream:
            for split, tuples in self.splits.items():
                for index in range(len(tuples)):
                    record = describe_tuple(tuples, tuples.get_spec(index))
                    line = json.dumps({"id": _get_tuple_id(split, index), **record})
                    stream.write(encode_lines([line]))
        # Loaders open the train and test lists even if they are empty.
        for split in dict.fromkeys(("train", "test", *self.splits)):
            tuple_count = len(self.splits.get(split, ()))
            names = [_get_composite_name(split, index) for index in range(tuple_count)]
            subset_list_path = directory / SUBSET_NAME / get_subset_list_name(SUBSET_NAME, split)
            write_bytes_atomic(subset_list_path, encode_lines(names))
            paths = (f"{SUBSET_NAME}/{COMPOSITE_DIRECTORY_NAME}/{name}" for name in names)
            write_bytes_atomic(directory / get_merged_list_name(split), encode_lines(paths))

    def _write_tuple(self, split: TupleSplit, index: int) -> bool:
        """Return False if the tuple's files already exist."""
        directory = self.output_directory / SUBSET_NAME
        composite_path = directory / COMPOSITE_DIRECTORY_NAME / _get_composite_name(split, index)
        paths = (
            composite_path,
            directory / REAL_DIRECTORY_NAME / f"{get_real_stem(composite_path.stem)}.jpg",
            directory / MASK_DIRECTORY_NAME / f"{get_mask_stem(composite_path.stem)}.png",
        )
        if all(path.exists() for path in paths):
            return False
        sample = self.splits[split][index]
        composite, real = quantize(sample.composite), quantize(sample.target)
        # Loaders would dither a soft mask, and assume that both images are equal outside it.
        mask = (sample.mask > sample.mask.max() / 2) * np.uint8(255)
        if not sample.shadow.size:
            real = np.asarray(cv2.copyTo(real, mask, composite.copy()), np.uint8)
        for path, pixels in zip(paths, (composite, real, mask), strict=True):
            write_bytes_atomic(path, encode_image(pixels, path.suffix, jpeg_quality=JPEG_QUALITY))
        return True
