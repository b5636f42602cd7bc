import numpy as np
import pytest
from PIL import Image

import shadeforge
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.evaluator import Evaluator, create_evaluator, evaluate_model
from harmonize.evaluation.methods import create_method
from harmonize.evaluation.sources import open_source
from harmonize.inference import Harmonizer
from shadeforge_core.errors import InvalidArgumentError
from tests.support.image_layouts import (
    MASK,
    make_photo,
    shift_figure,
    write_iharmony4,
    write_png,
    write_retouchings,
)
from tests.support.training import STORED_DATASET

TUPLE_CONFIG = EvaluationConfig(split="train", lpips="off")
MASK_FRACTION = MASK.mean() / 255


@pytest.fixture(scope="module")
def harmonizer():
    return Harmonizer.load(precision="float32")


def test_composite_score_matches_a_direct_computation(harmonizer):
    expected = [
        -10
        * np.log10(
            np.average(((sample.composite - sample.target) ** 2).mean(2), weights=sample.mask)
        )
        for sample in shadeforge.open_dataset(STORED_DATASET).tuples("train")
    ]
    result = evaluate_model(STORED_DATASET, harmonizer, TUPLE_CONFIG)
    assert result.get_mean("composite", "fpsnr") == pytest.approx(np.mean(expected), abs=1e-3)


def test_tuple_scores_the_same_alone_and_in_a_batch(harmonizer):
    alone, batched = (
        evaluate_model(STORED_DATASET, harmonizer, TUPLE_CONFIG.replace(limit=limit)).examples
        for limit in (1, 3)
    )
    assert len(batched) == 3
    for method, scores in alone[0].scores.items():
        assert batched[0].scores[method] == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("restraint", [True, False])
def test_model_row_has_the_pixels_of_harmonize(restraint):
    config = TUPLE_CONFIG.replace(limit=1, restraint=restraint)
    evaluator = create_evaluator(STORED_DATASET, Harmonizer.load(), config)
    example, images = next(evaluator.generate_images(list(evaluator.source)))
    expected = shadeforge.harmonize(example.composite, example.mask, restraint=restraint)
    actual = dict(zip(evaluator.methods, images, strict=True))["model"]
    np.testing.assert_array_equal(actual, expected)


def test_parametric_model_has_no_true_light_row():
    harmonizer = Harmonizer.load(model_name="parametric")
    result = evaluate_model(STORED_DATASET, harmonizer, TUPLE_CONFIG.replace(limit=1))
    assert result.method_names == ["composite", "reinhard", "oracle", "model"]


def test_controls_change_the_background_and_the_input(harmonizer, tiny_dataset):
    config = TUPLE_CONFIG.replace(limit=4, controls=True)
    result = evaluate_model(tiny_dataset, harmonizer, config)
    model_fpsnr = result.get_mean("model", "fpsnr")
    assert result.get_mean("model_shuffled", "fpsnr") != pytest.approx(model_fpsnr, abs=0.01)
    assert result.get_mean("model_on_target", "fpsnr") > model_fpsnr


def test_controls_need_two_panoramas(harmonizer):
    with pytest.raises(InvalidArgumentError, match="two panoramas"):
        evaluate_model(STORED_DATASET, harmonizer, TUPLE_CONFIG.replace(controls=True))


def test_figures_option_selects_tuples(tiny_dataset):
    infos = list(open_source(tiny_dataset, TUPLE_CONFIG).iterate_infos())
    figure = infos[0].labels["figure"]
    selected = open_source(tiny_dataset, TUPLE_CONFIG.replace(figures=(figure,)))
    expected = [info for info in infos if info.labels["figure"] == figure]
    assert len(expected) < len(infos)
    assert [example.info for example in selected] == expected


def test_any_callable_is_scored_with_an_interval(tmp_path):
    config = EvaluationConfig(size="full")
    source = open_source(write_retouchings(tmp_path, 3), config)
    methods = {"offset": create_method(lambda example: (example.target + 2) / 255)}
    table = Evaluator(source, methods, config).score_methods().to_dict()
    assert table["offset"]["all"]["mse"] == 4
    assert table["offset"]["all"]["mse_ci"] == pytest.approx([4, 4])


def test_iharmony4_is_scored_by_subset(harmonizer, tmp_path):
    write_iharmony4(tmp_path, {"HCOCO": 10, "Hday2night": 30}, train_count=1)
    table = evaluate_model(tmp_path, harmonizer, EvaluationConfig(size="full")).to_dict()
    assert list(table) == ["composite", "reinhard", "model", "protocol"]
    assert table["protocol"]["name"] == "frame-full-v1"
    cells = table["composite"]
    fmse = {subset: cell["fmse"] for subset, cell in cells.items()}
    assert fmse == {"all": 500, "HCOCO": 100, "Hday2night": 900}
    assert cells["all"]["pictures"] == 4
    assert cells["HCOCO"]["mse"] == pytest.approx(100 * MASK_FRACTION)
    assert cells["all"]["psnr"] == pytest.approx(10 * np.log10(255**2 / (300 * MASK_FRACTION)))
    assert table["reinhard"]["all"]["fmse"] < 50


def test_256_protocol_resizes_and_ignores_exif_like_the_published_code(harmonizer, tmp_path):
    write_iharmony4(tmp_path, {"HFlickr": 20})
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation tag
    write_png(tmp_path / "HFlickr/real_images/F0-x.jpg", make_photo(0), exif=exif)
    images = (Image.fromarray(shift_figure(make_photo(0), offset)) for offset in (0, 20, -20))
    target, *composites = (
        np.asarray(image.resize((256, 256), Image.BILINEAR), float) for image in images
    )
    expected = np.mean([(composite - target) ** 2 for composite in composites])
    result = evaluate_model(tmp_path, harmonizer, EvaluationConfig())
    assert result.get_mean("composite", "mse") == pytest.approx(expected)
