"""The camera model against photographs: their statistics, its fit, and its cost.

    python -m benchmarks.sensor photos PHOTOS MASKS   # writes datagen/dataset/photo_histograms.json
    python -m benchmarks.sensor fit DATASET PHOTOS MASKS
    python -m benchmarks.sensor overlap DATASET...
    python -m benchmarks.sensor cost DATASET

PHOTOS has JPEG files of people, and MASKS a PNG file of the same name for each. `photos` and `fit`
use disjoint sets of them. DATASET has the photo preset, but `overlap` also accepts any other.
"""

import itertools
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
import tyro

from datagen.dataset import sensor
from datagen.dataset.appearance import (
    PHOTO_HISTOGRAMS_PATH,
    STATISTIC_NAMES,
    PhotoHistograms,
    Statistics,
    build_histograms,
    measure_appearance,
)
from datagen.dataset.reader import Tuples, open_dataset
from shadeforge_core.imaging.color import DisplayRGB, FloatArray, dequantize
from shadeforge_core.imaging.image_io import read_rgb8
from shadeforge_core.resources import retain_freed_memory

IMAGE_COUNT = 500
MAX_PHOTO_SIDE_PX = 16384
# For each fitted distribution: the statistic that it controls, and roughly how strongly.
FITTED_STATISTICS = {
    "exposure": ("subject brightness", 1.0),
    "contrast": ("subject contrast", 0.8),
    "saturation": ("subject saturation", 0.8),
    "aperture_m": ("relative sharpness", 0.4),
    "sharpening": ("subject sharpness", 0.3),
}
# The limits of the mean, and of the standard deviation. Photos also vary in their content, which a
# camera must not imitate by implausible settings.
LIMITS = {
    "exposure": ((-1.0, 1.0), (0.2, 0.6)),
    "contrast": ((0.0, 0.6), (0.05, 0.15)),
    "saturation": ((-0.5, 0.5), (0.1, 0.35)),
    "aperture_m": ((-7.0, -5.5), (1.0, 1.2)),
    "sharpening": ((-2.0, 0.75), (0.2, 0.5)),
}
BATCH_SIZE = 8


def measure_images(images: Iterable[tuple[DisplayRGB, FloatArray]], count: int) -> Statistics:
    rows = (row for row in itertools.starmap(measure_appearance, images) if row is not None)
    return np.array(list(itertools.islice(rows, count)))


def read_photos(
    photo_directory: Path, mask_directory: Path, half: int
) -> Iterator[tuple[DisplayRGB, FloatArray]]:
    """Yield the first or the second half of the photos, in a fixed random order."""
    paths = sorted(photo_directory.glob("*.jpg"))
    for index in np.random.default_rng(0).permutation(len(paths))[half::2]:
        image = dequantize(read_rgb8(paths[index], max_side_px=MAX_PHOTO_SIDE_PX))
        mask = cv2.imread(str(mask_directory / f"{paths[index].stem}.png"), cv2.IMREAD_GRAYSCALE)
        if mask is not None and mask.shape == image.shape[:2]:
            yield DisplayRGB(image), (mask > 0).astype(np.float32)


def measure_targets(tuples: Tuples, count: int) -> Statistics:
    samples = map(tuples.draw, itertools.count())
    return measure_images(((sample.target, sample.mask) for sample in samples), count)


def open_tuples(directory: Path, has_sensor: bool, seed: int = 0) -> Tuples:
    dataset = open_dataset(directory)
    view_config = None if has_sensor else dataset.metadata.view_config._replace(sensor=None)
    return dataset.tuples("train", seed, shadow="off", view_config=view_config)


def write_photo_histograms(photos: Path, masks: Path, /) -> None:
    """Store the histograms that the dataset report compares targets with."""
    rows = measure_images(read_photos(photos, masks, half=0), IMAGE_COUNT)
    build_histograms(list(rows)).save(PHOTO_HISTOGRAMS_PATH)


def fit_distributions(
    dataset: Path, photos: Path, masks: Path, /, rounds: int = 3, tuples: int = 120
) -> None:
    """Match the mean and variance of one statistic with each of `sensor.LOG_DISTRIBUTIONS`."""
    expected = measure_images(read_photos(photos, masks, half=1), IMAGE_COUNT)
    for _ in range(rounds):
        actual = measure_targets(open_tuples(dataset, True, seed=1), tuples)
        for name, (statistic, slope) in FITTED_STATISTICS.items():
            column = STATISTIC_NAMES.index(statistic)
            mean, std = sensor.LOG_DISTRIBUTIONS[name]
            mean += (expected[:, column].mean() - actual[:, column].mean()) / slope
            variance = std**2 + (expected[:, column].var() - actual[:, column].var()) / slope**2
            values = np.clip([mean, max(variance, 0) ** 0.5], *np.transpose(LIMITS[name]))
            sensor.LOG_DISTRIBUTIONS[name] = sensor.Normal(*values.round(2).tolist())
        print(sensor.LOG_DISTRIBUTIONS, flush=True)


def print_overlaps(datasets: list[Path], /, tuples: int = IMAGE_COUNT) -> None:
    """Print the histogram intersections of each dataset's targets with the photos."""
    histograms = PhotoHistograms.load(PHOTO_HISTOGRAMS_PATH).histograms
    print(*STATISTIC_NAMES, "mean of the relative", "mean of all", sep=" | ")
    for directory in datasets:
        for has_sensor in sorted({False, open_dataset(directory).settings.sensor is not None}):
            columns = measure_targets(open_tuples(directory, has_sensor), tuples).T
            overlaps = [
                histograms[name].compute_overlap(values)
                for name, values in zip(STATISTIC_NAMES, columns, strict=True)
            ]
            overlaps += [float(np.mean(overlaps[:4])), float(np.mean(overlaps))]
            label = f"{directory}, {'with' if has_sensor else 'without'} the camera model"
            print(*(f"{overlap:.2f}" for overlap in overlaps), label, sep=" | ", flush=True)


def print_cost(dataset: Path, /, tuples: int = 96, model: str = "sidnet-small") -> None:
    """Print the throughput of one core with and without the camera model, in alternation."""
    import torch

    from harmonize.data.config import AugmentConfig
    from harmonize.data.paired_sampler import PairedSampler
    from harmonize.data.rendered import RenderedDataset
    from harmonize.models.config import MODEL_CONFIGS

    torch.set_num_threads(1)
    times_s = np.zeros((2, 2))
    readers = [open_tuples(dataset, has_sensor) for has_sensor in (False, True)]
    loaders = []
    for reader in readers:
        loaders.append(
            RenderedDataset(dataset, MODEL_CONFIGS[model].preprocessing, AugmentConfig(), seed=0)
        )
        loaders[-1].tuples, loaders[-1].sampler = reader, PairedSampler(reader)
    for start in range(0, tuples + BATCH_SIZE, BATCH_SIZE):
        indices = range(start, start + BATCH_SIZE)
        for column, (reader, loader) in enumerate(zip(readers, loaders, strict=True)):
            start_s = time.process_time()
            loader.read_batch(indices).compose(torch.device("cpu"))
            middle_s = time.process_time()
            for index in indices:
                reader.draw(index)
            if start:  # the first batch is the warm-up
                times_s[:, column] += middle_s - start_s, time.process_time() - middle_s
    for name, (without, with_sensor) in zip(("examples", "frames"), tuples / times_s, strict=True):
        loss = 1 - with_sensor / without
        print(f"{name}/s: {without:.1f} without, {with_sensor:.1f} with, {loss:.0%} fewer")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    retain_freed_memory()
    tyro.extras.subcommand_cli_from_dict(
        {
            "photos": write_photo_histograms,
            "fit": fit_distributions,
            "overlap": print_overlaps,
            "cost": print_cost,
        }
    )
