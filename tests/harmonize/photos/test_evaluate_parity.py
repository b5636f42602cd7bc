"""`evaluate` scores exactly the pixels that `apply` and `shadeforge.harmonize` produce."""

import numpy as np
import pytest
from PIL import Image

from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.evaluator import create_evaluator
from harmonize.inference import Harmonizer
from shadeforge import harmonize
from tests.support.photo_scenes import compute_max_error, make_composite

pytestmark = [
    pytest.mark.parametrize("model", ["sidnet-small", "parametric"]),
    pytest.mark.parametrize("restraint", [True, False]),
]


def generate_evaluated_image(directory, model, **options):
    """Return the first example in `directory`, and the model's image that `evaluate` scores."""
    config = EvaluationConfig(lpips="off", **options)
    evaluator = create_evaluator(directory, Harmonizer.load(model_name=model), config)
    example, images = next(evaluator.generate_images([next(iter(evaluator.source))]))
    return example, dict(zip(evaluator.methods, images, strict=True))["model"]


def test_image_directory_gets_the_pixels_of_apply(run_cli, save_image, tmp_path, model, restraint):
    photo, mask = make_composite((30, 30, 30))
    photo[20:30, 52:66] = 235  # highlights
    mask[19, 52:66] = 100  # a soft edge
    save_image(photo, "pairs/a_before.png")
    save_image(photo, "pairs/a_after.png")
    mask_path = save_image(mask, "pairs/a_mask.png")
    example, evaluated = generate_evaluated_image(
        mask_path.parent, model, size="full", restraint=restraint
    )
    args = "--model", model, "--restraint" if restraint else "--no-restraint"
    run_cli("apply", save_image(example.composite), mask_path, tmp_path / "out.png", *args)
    assert compute_max_error(evaluated, example.composite) > 2
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), evaluated)


def test_rendered_tuple_gets_the_pixels_of_harmonize(stored_directory, model, restraint):
    example, evaluated = generate_evaluated_image(
        stored_directory / "dataset", model, split="train", restraint=restraint
    )
    result = harmonize(example.composite, example.mask, model=model, restraint=restraint)
    assert compute_max_error(evaluated, example.composite) > 0
    np.testing.assert_array_equal(result, evaluated)
