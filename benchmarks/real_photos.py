"""Scores of a model on real photographs, through `shadeforge.harmonize` with default options.

python -m benchmarks.real_photos DIRECTORY [--weights WEIGHTS] [--model parametric]

DIRECTORY holds people/NAME/{photo.jpg,mask.png}, and optionally captures/NAME/ with left.png,
right.png, mask.png and lights.json: one subject lit from either side, and each side's lamps as rows
of x (right), y (up), z (toward the camera) and weight.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import tyro
from PIL import Image
from scipy import stats

import shadeforge
from datagen.dataset.tuple_difference import apply_color_oracle
from datagen.geometry.equirect import angles_to_direction, compute_pixel_angles
from harmonize.models.config import ShippedModelName
from shadeforge_core.imaging.color import DISPLAY_GAMMA, FloatArray, dequantize, quantize

MAX_PSNR_DB = 50.0
DAMAGE_THRESHOLD_DB = 25.0
EDGE_KERNEL = np.ones((5, 5), np.uint8)

type Method = Callable[..., FloatArray]
type Mismatch = Callable[[FloatArray, np.ndarray, int, np.random.Generator], FloatArray]


def shift_exposure(
    photo: FloatArray, mask: np.ndarray, sign: int, rng: np.random.Generator
) -> FloatArray:
    """0.6 to 1.4 stops, and up to 0.35 stops between red and green."""
    color_ev = rng.uniform(-0.35, 0.35) * np.array([1, 0, -1])
    return photo * np.exp2((sign * rng.uniform(0.6, 1.4) + color_ev) / DISPLAY_GAMMA)


def scale_contrast(
    photo: FloatArray, mask: np.ndarray, sign: int, rng: np.random.Generator
) -> FloatArray:
    """A factor of 1.25 to 1.6 about the subject's mean value."""
    mean = photo[mask].mean()
    return mean + (photo - mean) * rng.uniform(1.25, 1.6) ** sign


def scale_saturation(
    photo: FloatArray, mask: np.ndarray, sign: int, rng: np.random.Generator
) -> FloatArray:
    """A factor of 1.4 to 2 on the difference from gray."""
    gray = photo.mean(2, keepdims=True)
    return gray + (photo - gray) * rng.uniform(1.4, 2) ** sign


def add_side_light(
    photo: FloatArray, mask: np.ndarray, sign: int, rng: np.random.Generator
) -> FloatArray:
    """A horizontal ramp that reaches 0.8 to 1.6 stops at the subject's left and right ends."""
    columns = np.flatnonzero(mask.any(0))
    ramp = np.interp(np.arange(mask.shape[1]), columns[[0, -1]], [-sign, sign])
    return photo * np.exp2(rng.uniform(0.8, 1.6) * ramp[:, None] / DISPLAY_GAMMA)


MISMATCHES: dict[str, Mismatch] = {
    "exposure": shift_exposure,
    "contrast": scale_contrast,
    "saturation": scale_saturation,
    "side light": add_side_light,
}


def load_image(path: Path, mode: str = "RGB") -> FloatArray:
    return dequantize(np.asarray(Image.open(path).convert(mode)))


def compute_psnr(image: FloatArray, target: FloatArray, mask: np.ndarray) -> float:
    """`mask` weights the pixels."""
    mse = np.average(np.square(image - target).mean(2), weights=mask)
    return min(-10 * np.log10(mse + 1e-12), MAX_PSNR_DB)


def score_people(method: Method, directory: Path) -> dict[str, list[float]]:
    """Return each photo's PSNR when it is untouched, and its mean gain on each mismatch."""
    scores: dict[str, list[float]] = {name: [] for name in ("untouched", *MISMATCHES)}
    rngs = {name: np.random.default_rng(0) for name in MISMATCHES}
    for path in sorted(directory.iterdir()):
        photo, mask = load_image(path / "photo.jpg"), load_image(path / "mask.png", "L") > 0.5
        scores["untouched"].append(compute_psnr(method(photo, mask), photo, mask))
        # The edge is inpainted, so that no perturbed background pixel reveals the mismatch.
        interior = cv2.erode(mask.view(np.uint8), EDGE_KERNEL) > 0
        hole = cv2.dilate(mask.view(np.uint8), EDGE_KERNEL)
        background = cv2.inpaint(quantize(photo), hole, 3, cv2.INPAINT_TELEA)
        for name, perturb in MISMATCHES.items():
            gains_db = []
            for sign in (-1, 1):
                subject = quantize(perturb(photo, interior, sign, rngs[name]).clip(0, 1))
                composite = dequantize(np.where(interior[..., None], subject, background))
                before, after = (
                    compute_psnr(image, photo, interior)
                    for image in (composite, method(composite, interior))
                )
                gains_db.append(after - before)
            scores[name].append(float(np.mean(gains_db)))
    return scores


def create_lamp_panorama(lamps: FloatArray) -> FloatArray:
    directions = angles_to_direction(*compute_pixel_angles(128))
    lamp_directions = lamps[:, [0, 2, 1]] * [1, -1, 1]
    radiance = 30 * np.exp(60 * (directions @ lamp_directions.T - 1)) @ lamps[:, 3] + 0.03
    return np.dstack([radiance] * 3).astype(np.float32)


def score_captures(method: Method, directory: Path) -> Iterator[float]:
    """Yield each subject's gain from relighting. Input and result both get the color oracle."""
    for path in sorted(directory.iterdir()):
        mask, lamps = (
            load_image(path / "mask.png", "L"),
            json.loads((path / "lights.json").read_text()),
        )
        interior, gains_db = mask > 0.5, []
        for source_side, target_side in (("left", "right"), ("right", "left")):
            source, target = (
                load_image(path / f"{side}.png") for side in (source_side, target_side)
            )
            result = method(
                source, mask, panorama=create_lamp_panorama(np.array(lamps[target_side]))
            )
            before, after = (
                compute_psnr(
                    apply_color_oracle(image, interior.astype(np.float32), target), target, interior
                )
                for image in (source, result)
            )
            gains_db.append(after - before)
        yield float(np.mean(gains_db))


def format_mean(values: list[float]) -> str:
    """Return the mean, and its 95% interval over the subjects."""
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{np.mean(values):.2f} ± {margin:.2f} dB ({len(values)} subjects)"


def main(
    directory: Path, /, weights: Path | None = None, model: ShippedModelName | None = None
) -> None:
    method = partial(shadeforge.harmonize, weights=weights, model=model)
    scores = score_people(method, directory / "people")
    damaged_fraction = np.mean(np.less(scores["untouched"], DAMAGE_THRESHOLD_DB))
    print(f"untouched photos below {DAMAGE_THRESHOLD_DB:g} dB: {damaged_fraction:.0%}")
    if (directory / "captures").is_dir() and model != "parametric":
        scores["captures"] = list(score_captures(method, directory / "captures"))
    for name, values in scores.items():
        print(f"{name}: {format_mean(values)}")


if __name__ == "__main__":
    tyro.cli(main)
