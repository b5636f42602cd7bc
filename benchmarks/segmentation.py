"""The accuracy and cost of `segment`'s default mask, and the cost of a further click.

    python -m benchmarks.segmentation masks PEOPLE [--output-directory MASKS]
    python -m benchmarks.segmentation command PEOPLE [--count 6]

Each subdirectory of PEOPLE holds photo.jpg and mask.png. `masks` gives CPU seconds on one thread,
and `command` the wall time of the whole command on all cores.
"""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import tyro

from benchmarks.harness import measure_command
from harmonize.errors import NoSubjectError
from harmonize.photos.config import Selection
from harmonize.photos.files import read_photo
from harmonize.photos.segmentation import Segmenter
from harmonize.photos.selection import SubjectSelector
from shadeforge_core.imaging.image_io import write_image


def score_default_masks(people: Path, /, output_directory: Path | None = None) -> None:
    import torch

    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    segmenter, rows = Segmenter(device="cpu"), []
    for directory in sorted(filter(Path.is_dir, people.iterdir())):
        start_s = time.process_time()
        photo = read_photo(directory / "photo.jpg")
        selector = SubjectSelector(segmenter, photo)
        try:
            mask = selector.compute_coverage(Selection())
        except NoSubjectError:
            mask = np.zeros(photo.size[::-1], np.uint8)
            selector.prepare()
        click_start_s = time.process_time()
        if not rows:
            print(f"first mask, with imports and loading: {click_start_s:.1f} s")
        selector.predict_mask(Selection(points=[np.divide(photo.size, 5).tolist()]))
        click_s = time.process_time() - click_start_s
        actual, expected = mask > 127, read_photo(directory / "mask.png").pixels[..., 0] > 127
        iou = (actual & expected).sum() / (actual | expected).sum()
        rows.append((iou, click_start_s - start_s, click_s))
        print(f"{directory.name}: IoU {iou:.3f}", flush=True)
        if output_directory:
            write_image(output_directory / f"{directory.name}.png", mask)
    ious, mask_s, clicks_s = np.transpose(rows)
    print(f"{len(rows)} photos: mean IoU {ious.mean():.3f}, median {np.median(ious):.3f}")
    print(f"mask: median {np.median(mask_s):.1f} s")
    print(
        f"click: median {1000 * np.median(clicks_s):.0f} ms, worst {1000 * clicks_s.max():.0f} ms"
    )


def measure_whole_command(people: Path, /, count: int = 6) -> None:
    """Time `shadeforge segment` on `count` evenly spaced photos."""
    paths = sorted(people.glob("*/photo.jpg"))
    with tempfile.TemporaryDirectory() as directory:
        costs = [
            measure_command("segment", path, Path(directory, "mask.png"), "--device", "cpu")
            for path in paths[:: max(len(paths) // count, 1)][:count]
        ]
    wall_s, cpu_s = np.transpose([cost[:2] for cost in costs])
    print(
        f"whole command: median {np.median(wall_s):.1f} s, worst {wall_s.max():.1f} s; "
        f"median {np.median(cpu_s):.1f} CPU s"
    )


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {"masks": score_default_masks, "command": measure_whole_command}
    )
