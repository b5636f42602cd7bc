"""The speed of `apply`, and its quality on 8-bit files.

    python -m benchmarks.photos large DIRECTORY    # it holds background.jpg and foreground.png
    python -m benchmarks.photos full-size
    python -m benchmarks.photos held-out DATASET [--model parametric]
    python -m benchmarks.photos sheet SETS OUT.png

Times are wall time and CPU time. Only that of the whole command includes start-up.
"""

import resource
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
import tyro
from PIL import Image, ImageOps

from benchmarks.harness import measure_command
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.sources import TupleSource
from harmonize.inference import Harmonizer
from harmonize.metrics import MIN_MSE, compute_masked_mean, compute_psnr
from harmonize.models.base import ModelInput
from harmonize.models.config import MODEL_CONFIGS, ShippedModelName
from harmonize.models.registry import build_model
from harmonize.photos.batch import PhotoJob, write_result
from harmonize.photos.config import HarmonizeOptions, Placement
from harmonize.photos.cutouts import paste_cutout
from harmonize.photos.files import read_photo
from harmonize.photos.masks import decode_mask
from harmonize.photos.photo import Composite
from harmonize.photos.pipeline import PhotoPipeline
from harmonize.preprocessing import get_box_shape, to_tensor
from shadeforge_core.imaging.color import dequantize
from shadeforge_core.imaging.image_io import write_image
from shadeforge_core.imaging.transforms import get_bounding_box

MODEL_NAMES = get_args(ShippedModelName)
LARGE_SIZE = (6000, 4000)


def measure_call(function: Callable[..., object], *args: object) -> np.ndarray:
    """Return the wall time and the CPU time, in seconds."""
    start = time.perf_counter(), time.process_time()
    function(*args)
    return np.subtract((time.perf_counter(), time.process_time()), start)


def format_times(times_s: np.ndarray) -> str:
    return f"{times_s[0]:.2f} s ({times_s[1]:.2f} CPU s)"


def run_job(pipeline: PhotoPipeline, job: PhotoJob) -> None:
    write_result(pipeline, job.load_composite(), job.output_path)


def write_large_inputs(source_directory: Path, output_directory: Path) -> None:
    """Write 24-megapixel files with sensor-like noise, and a figure as tall as the frame."""
    background = Image.open(source_directory / "background.jpg").convert("RGB").resize(LARGE_SIZE)
    pixels = np.asarray(background).clip(max=250)
    noise = np.random.default_rng(0).integers(0, 6, pixels.shape, np.uint8)
    Image.fromarray(pixels + noise).save(output_directory / "photo.jpg", quality=92)
    cutout = Image.open(source_directory / "foreground.png").convert("RGBA")
    cutout = cutout.crop(cutout.getbbox()).resize((LARGE_SIZE[0] // 2, LARGE_SIZE[1]))
    cutout.save(output_directory / "cutout.png", compress_level=1)
    mask = Image.new("L", LARGE_SIZE)
    mask.paste(cutout.getchannel("A"), (1000, 0))
    mask.save(output_directory / "figure.png", compress_level=1)
    Image.linear_gradient("L").resize(LARGE_SIZE).save(output_directory / "soft.png")


def measure_large_photos(directory: Path, /) -> None:
    """Time from files to a file, against Pillow opening the photo and saving it."""
    pipelines = {
        name: PhotoPipeline(Harmonizer.load(device="cpu", model_name=name)) for name in MODEL_NAMES
    }
    with tempfile.TemporaryDirectory() as temp_name:
        temp_directory = Path(temp_name)
        write_large_inputs(directory, temp_directory)
        baseline_s = measure_call(
            lambda: Image.open(temp_directory / "photo.jpg").save(temp_directory / "copy.jpg")
        )
        print(f"JPEG to JPEG in Pillow: {format_times(baseline_s)}")
        for *file_names, placement in [
            ("photo.jpg", "figure.png", "out.jpg", None),
            ("photo.jpg", "figure.png", "out.png", None),
            ("photo.jpg", "soft.png", "out.jpg", None),
            ("cutout.png", "photo.jpg", "out.jpg", Placement(position=(900, 100), scale=0.9)),
        ]:
            job = PhotoJob(*(temp_directory / name for name in file_names), placement)
            for model_name, pipeline in pipelines.items():
                times_s = measure_call(run_job, pipeline, job)
                print(f"{model_name} {' '.join(file_names)}: {format_times(times_s)}")
        paths = [temp_directory / name for name in ("photo.jpg", "figure.png", "out.jpg")]
        costs = [measure_command("apply", *paths, "--device", "cpu")[:2] for _ in range(3)]
        print(f"the whole command, JPEG to JPEG: {format_times(np.median(costs, axis=0))}")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def score_held_out_tuples(
    dataset: Path,
    /,
    model: ShippedModelName | None = None,
    weights: Path | None = None,
    split: Literal["test", "val"] = "test",
    limit: int = 200,
) -> None:
    """Print the fPSNR of composites and targets that pass through `apply` as 8-bit files."""
    harmonizer = Harmonizer.load(weights, "cpu", model_name=model)
    pipeline = PhotoPipeline(harmonizer)
    unrestrained = PhotoPipeline(harmonizer, HarmonizeOptions(restraint=False))
    errors: dict[str, list[torch.Tensor]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as temp_name:
        job = PhotoJob(*(Path(temp_name, name) for name in ("in.png", "mask.png", "out.png")))

        def harmonize_as_file(image: np.ndarray) -> np.ndarray:
            write_image(job.foreground_path, image)
            run_job(pipeline, job)
            return dequantize(read_photo(job.output_path).pixels)

        config = EvaluationConfig(lpips="off", split=split, limit=limit)
        for example in TupleSource(dataset, config):
            write_image(job.counterpart_path, example.mask)
            composite = Composite.from_arrays(example.composite, example.mask)
            for row, image in {
                "composite": example.composite,
                "no restraint": unrestrained.harmonize(composite).photo.pixels,
                "apply": harmonize_as_file(example.composite),
                "targets": harmonize_as_file(example.target),
            }.items():
                squared_error = to_tensor((image - example.target) ** 2)[None]
                errors[row].append(
                    compute_masked_mean(squared_error, to_tensor(example.mask)[None])
                )
    for row, row_errors in errors.items():
        scores = compute_psnr(torch.cat(row_errors))
        print(f"{row:12} mean {scores.mean():.2f} dB, median {scores.median():.2f} dB")


def write_comparison_sheet(
    sets: Path, output_path: Path, /, height_px: int = 330, restraint: bool = True
) -> None:
    """Write a row for each directory in SETS: the composite, then each model's result."""
    options = HarmonizeOptions(restraint=restraint)
    pipelines = [
        PhotoPipeline(Harmonizer.load(device="cpu", model_name=name), options)
        for name in MODEL_NAMES
    ]
    rows = []
    for directory in sorted(filter(Path.is_dir, sets.iterdir())):
        photos = {path.stem: read_photo(path) for path in directory.iterdir()}
        if "mask" in photos:
            photo = next(photos[key] for key in ("composite", "photo", "before") if key in photos)
            composite = Composite(photo, decode_mask(photo, photos["mask"]))
        else:
            composite = paste_cutout(photos["foreground"], photos["background"], Placement())
        results = [pipeline.harmonize(composite).photo for pipeline in pipelines]
        margin_px = max(get_box_shape(get_bounding_box(composite.mask))) // 5
        box, tile_size = (
            get_bounding_box(composite.mask, margin_px),
            (4 * height_px // 3, height_px),
        )
        tiles = (Image.fromarray(photo.pixels[box]) for photo in (composite.photo, *results))
        rows.append(np.hstack([ImageOps.pad(tile, tile_size) for tile in tiles]))
    write_image(output_path, np.vstack(rows))


def measure_full_size_model() -> None:
    """Time the full-size SIDNet, with random weights, on a 640x480 frame with a 410 px figure."""
    torch.manual_seed(0)
    model = build_model(MODEL_CONFIGS["sidnet"]).eval()
    for parameter in model.parameters():
        if parameter.ndim > 1 and not parameter.any():  # zero output layers give the identity
            torch.nn.init.normal_(parameter, std=0.15)
    frame = np.random.default_rng(0).random((480, 640, 3), np.float32)
    mask = np.zeros((480, 640), np.float32)
    mask[35:445, 250:390] = 1
    background = torch.rand(1, 3, *[model.config.background_px] * 2)
    whole_frame = ModelInput(
        to_tensor(frame)[None], to_tensor(mask)[None], background, background[:, :1]
    )
    with torch.inference_mode():
        baseline_s = measure_call(model, whole_frame)
    composite = Composite.from_arrays(frame, mask)
    pipeline, float32_pipeline = (
        PhotoPipeline(Harmonizer(model, "cpu", precision)) for precision in ("auto", "float32")
    )
    result = pipeline.harmonize(composite).photo.pixels
    times_s = np.median([measure_call(pipeline.harmonize, composite) for _ in range(3)], axis=0)
    wall_speedup, cpu_speedup = baseline_s / times_s
    print(f"float32, whole frame: {format_times(baseline_s)}")
    print(f"apply: {format_times(times_s)}: {wall_speedup:.1f}x ({cpu_speedup:.1f}x)")
    for name, reference in (
        ("the crop in float32", float32_pipeline.harmonize(composite).photo.pixels),
        ("the input", frame),
    ):
        mse = ((result - reference)[mask > 0] ** 2).mean()
        print(f"against {name}: {-10 * np.log10(max(mse, MIN_MSE)):.1f} dB")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {
            "full-size": measure_full_size_model,
            "large": measure_large_photos,
            "held-out": score_held_out_tuples,
            "sheet": write_comparison_sheet,
        }
    )
