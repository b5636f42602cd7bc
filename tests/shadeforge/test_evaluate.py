"""`shadeforge.evaluate` and `shadeforge.metrics`."""

import json

import numpy as np
import pytest
import torch

import shadeforge
from shadeforge import metrics
from tests.support.image_layouts import write_retouchings


def keep_composite(composite, mask):
    return composite


def test_function_and_command_give_the_same_numbers(run_cli, dataset_directory):
    expected = json.loads(run_cli("evaluate", dataset_directory, "--json").stdout)
    actual = shadeforge.evaluate(dataset_directory, {"model": shadeforge.harmonize})
    assert actual["protocol"] == expected["protocol"]
    for metric in ("fmae", "fpsnr", "fssim"):
        assert actual["model"]["all"][metric] == pytest.approx(
            expected["model"]["all"][metric], 1e-3
        )
    assert shadeforge.evaluate(dataset_directory)["model"] == expected["model"]


@pytest.mark.parametrize("metric", ["fmae", "fpsnr", "fssim"])
def test_public_metric_gives_the_composite_row(dataset_directory, metric):
    function = getattr(metrics, f"compute_{metric}")
    tuples = shadeforge.open_dataset(dataset_directory).tuples("test")
    expected = np.mean([function(item.composite, item.target, item.mask) for item in tuples])
    actual = shadeforge.evaluate(dataset_directory, {})["composite"]["all"][metric]
    assert actual == pytest.approx(expected, 1e-4)


def test_metrics_of_a_constant_error_in_8_bit_images():
    target, mask = np.full((8, 8, 3), 100, np.uint8), np.eye(8, dtype=bool)
    image = np.where(mask[..., None], target + 51, 0).astype(np.uint8)
    assert metrics.compute_fmae(image, target, mask) == pytest.approx(0.2)
    assert metrics.compute_fpsnr(image, target, mask) == pytest.approx(-20 * np.log10(0.2))


def test_metric_rejects_a_tensor_mask_without_a_channel_axis():
    images = torch.zeros(3, 3, 8, 8)
    with pytest.raises(shadeforge.UserError, match="one channel"):
        metrics.compute_fmae(images, images, torch.ones(3, 8, 8))


def test_method_that_works_in_place_changes_no_other_row(dataset_directory):
    def erase_inputs(composite, mask):
        composite[:], mask[:] = 0, 0
        return composite

    table = shadeforge.evaluate(dataset_directory, {"erase": erase_inputs, "keep": keep_composite})
    expected = shadeforge.evaluate(dataset_directory, {})["composite"]["all"]["fpsnr"]
    assert table["keep"]["all"]["fpsnr"] == pytest.approx(expected)


def test_paired_interval_is_free_of_the_variance_between_photos(tmp_path):
    methods = {"first": keep_composite, "second": lambda image, mask: torch.from_numpy(image)}
    cell = shadeforge.evaluate(write_retouchings(tmp_path, 4), methods)["second"]["all"]
    assert cell["difference_db_ci"] == [0, 0]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"mine": lambda image, mask: None}, "mine, on .* returned object"),
        ({"mine": lambda image, mask: image.transpose(2, 0, 1)}, r"shape \(3, 72, 96\)"),
        ({"mine": lambda image, mask: 255 * image}, "expected 0..1"),
        ({"mine": lambda image, mask: np.nan * image}, "nan"),
        ({"mine": torch.nn.Identity()}, "result of shadeforge.train"),
        ({"composite": keep_composite}, "reserved"),
        ({"mine": "missing"}, "does not exist"),
        ([keep_composite], "dictionary"),
    ],
)
def test_invalid_method_is_named(dataset_directory, methods, message):
    with pytest.raises(shadeforge.UserError, match=message):
        shadeforge.evaluate(dataset_directory, methods)


def test_version_equals_that_of_the_command(run_cli):
    assert shadeforge.__version__ == run_cli("--version").stdout.strip()
