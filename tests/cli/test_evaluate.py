import csv
import json

import numpy as np
import pytest

from shadeforge import open_dataset
from shadeforge_core.imaging.image_io import write_image
from tests.support.image_layouts import (
    FIGURE_BOX,
    MASK,
    make_photo,
    shift_figure,
    write_iharmony4,
    write_png,
    write_realhm,
    write_retouchings,
)
from tests.support.training import STORED_DATASET

TUPLE_ARGS = [STORED_DATASET, "--split", "train", "--limit", 4, "--lpips", "off"]


def load_scores(run_cli, *args):
    result = run_cli("evaluate", *args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def read_csv_rows(path):
    with path.open() as stream:
        return list(csv.DictReader(stream))


def assert_one_line_error(result, message):
    assert result.exit_code == 1
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert message in result.stderr


@pytest.fixture
def output_paths(run_cli, tmp_path):
    """A perfect external method's outputs, with upper-case names."""
    assert run_cli("evaluate", *TUPLE_ARGS, "--write-inputs", tmp_path / "inputs").exit_code == 0
    targets = {
        sample.name: sample.target for sample in open_dataset(STORED_DATASET).tuples("train")
    }
    paths = []
    for input_path in (tmp_path / "inputs" / "composites").iterdir():
        paths.append(tmp_path / "outputs" / input_path.name.upper())
        write_image(paths[-1], targets[input_path.stem])
    return paths


@pytest.fixture
def reference_directory(tmp_path):
    composite, reference = shift_figure(make_photo(0), 50), make_photo(2)[FIGURE_BOX]
    for role, image in {"composite": composite, "mask": MASK, "reference": reference}.items():
        write_png(tmp_path / "captured" / f"<i>mug_{role}.png", image)
    return tmp_path / "captured"


def test_json_means_equal_the_csv_means(run_cli, tiny_dataset, tmp_path):
    table = load_scores(run_cli, tiny_dataset, "--lpips", "off", "--csv", tmp_path / "scores.csv")
    assert table.pop("protocol")["name"] == "corrected-v1"
    assert list(table) == ["composite", "reinhard", "oracle", "model", "model_true_light"]
    rows = read_csv_rows(tmp_path / "scores.csv")
    for method, cells in table.items():
        for lighting, cell in cells.items():
            values = [
                float(row["fpsnr"])
                for row in rows
                if row["method"] == method and lighting in ("all", row["lighting"])
            ]
            assert cell["tuples"] == len(values)
            assert cell["fpsnr"] == pytest.approx(np.mean(values), abs=1e-4)


@pytest.mark.parametrize("args", [[], ["--no-restraint"], ["--model", "parametric"]], ids=str)
def test_model_row_equals_the_output_of_apply(run_cli, tmp_path, args):
    source_args = [write_retouchings(tmp_path / "pairs", 1), "--size", "full"]
    inputs, outputs = tmp_path / "inputs", tmp_path / "outputs"
    assert run_cli("evaluate", *source_args, "--write-inputs", inputs).exit_code == 0
    assert run_cli("apply", inputs / "composites", inputs / "masks", outputs, *args).exit_code == 0
    table = load_scores(run_cli, *source_args, "--outputs", outputs, *args)
    assert table["model"] == table["outputs"]
    assert table["model"] != table["composite"]


def test_external_outputs_are_scored(run_cli, output_paths):
    table = load_scores(run_cli, *TUPLE_ARGS, "--outputs", output_paths[0].parent)
    assert len(output_paths) == 4
    assert table["outputs"]["all"]["fpsnr"] > 55  # 8-bit quantization allows 59


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: write_image(path, np.zeros((4, 4, 3), np.uint8)), "is 4x4"),
        (lambda path: path.write_bytes(b"\x89PNG"), "corrupt"),
        (lambda path: path.unlink(), "keep the names"),
    ],
)
def test_invalid_external_output_is_named(run_cli, output_paths, corrupt_file, message):
    corrupt_file(output_paths[0])
    result = run_cli("evaluate", *TUPLE_ARGS, "--outputs", output_paths[0].parent)
    assert_one_line_error(result, message)
    assert output_paths[0].stem in result.stderr.upper()


def test_written_realhm_inputs_score_like_the_composites(run_cli, tmp_path):
    args, inputs = [write_realhm(tmp_path / "RealHM", 20), "--size", "full"], tmp_path / "inputs"
    assert run_cli("evaluate", *args, "--write-inputs", inputs).exit_code == 0
    table = load_scores(run_cli, *args, "--outputs", inputs / "composites")
    assert list(table["outputs"]) == ["all", "vendor_testing_1", "vendor_testing_2"]
    assert table["outputs"] == table["composite"]
    assert table["outputs"]["all"]["fmse"] == 400
    assert table["protocol"]["layout"] == "RealHM"


def test_sidnet_gallery_has_scores_rotations_and_bases(run_cli, tmp_path):
    table = load_scores(run_cli, *TUPLE_ARGS, "--html", tmp_path / "gallery.html")
    page = (tmp_path / "gallery.html").read_text()
    for text in ("Worst cases", "turning light", "k = 31", f"{table['model']['all']['fpsnr']:.2f}"):
        assert text in page


def test_parametric_gallery_has_no_bases(run_cli, tmp_path):
    load_scores(run_cli, *TUPLE_ARGS, "--model", "parametric", "--html", tmp_path / "gallery.html")
    page = (tmp_path / "gallery.html").read_text()
    assert "Worst cases" in page
    assert "Shading bases" not in page


def test_text_and_html_name_the_protocol_and_subsets(run_cli, tmp_path):
    directory = write_iharmony4(tmp_path / "set", {"HFlickr": 20})
    result = run_cli("evaluate", directory, "--html", tmp_path / "gallery.html")
    for text in ("frame-256-v1", "test split of iHarmony4", "HFlickr (2)", "fMSE"):
        assert text in result.stdout
        assert text in (tmp_path / "gallery.html").read_text()


def test_captured_references_cannot_be_scored(run_cli, reference_directory):
    assert_one_line_error(run_cli("evaluate", reference_directory), "--html")


def test_captured_references_get_a_gallery(run_cli, reference_directory, tmp_path):
    run_cli("evaluate", reference_directory, "--html", tmp_path / "gallery.html")
    page = (tmp_path / "gallery.html").read_text()
    assert page.count("<img") == 5
    assert "captured reference</fig" in page
    assert "&lt;i&gt;mug" in page
    assert "PSNR" not in page


def test_csv_escapes_names_that_start_like_a_formula(run_cli, tmp_path):
    directory = write_retouchings(tmp_path / "set", 1, "={name}_{role}.png")
    load_scores(run_cli, directory, "--csv", tmp_path / "scores.csv")
    assert read_csv_rows(tmp_path / "scores.csv")[0]["name"] == "'=p0_before"


def test_colliding_input_names_are_rejected(run_cli, tmp_path):
    for pattern in ("a/b_{role}.png", "a_b_{role}.png"):
        write_retouchings(tmp_path / "set", 1, pattern)
    result = run_cli("evaluate", tmp_path / "set", "--write-inputs", tmp_path / "inputs")
    assert_one_line_error(result, "would both be a_b_")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--csv", "weights.safetensors"], "--csv"),
        (["--weights", "missing"], "missing does not exist"),
        (["--figures", "unknown"], "no figure unknown"),
        (["--limit", 0], "--limit"),
        (["--size", "full"], "--size applies to a directory"),
        (["--outputs", "missing"], "missing is not a directory"),
        (["--html", f"{__file__}/gallery.html"], "cannot be written"),
        (["--write-inputs", "inputs", "--json"], "scores nothing"),
    ],
)
def test_invalid_arguments_give_a_one_line_error(run_cli, args, message):
    assert_one_line_error(run_cli("evaluate", STORED_DATASET, "--split", "train", *args), message)


@pytest.mark.parametrize(
    ("corrupt_subset", "message"),
    [
        (lambda subset: (subset / "masks/C0-x_7.png").unlink(), "no image C0-x_7"),
        (lambda subset: (subset / "HCOCO_test.txt").unlink(), "no HCOCO_test.txt"),
        (lambda subset: (subset / "HCOCO_test.txt").write_text("\n"), "name no composite"),
        (lambda subset: write_png(subset / "real_images/C0-x.jpg", MASK[1:]), "is 64x47"),
        (lambda subset: write_png(subset / "real_images/C0-x.png", MASK), "C0-x.png"),
        (lambda subset: write_png(subset / "masks/C0-x_7.png", 0 * MASK), "is empty"),
        (lambda subset: (subset / "composite_images").rename(subset / "x"), "is not a dataset"),
    ],
)
def test_invalid_iharmony4_gives_a_one_line_error(run_cli, tmp_path, corrupt_subset, message):
    corrupt_subset(write_iharmony4(tmp_path, {"HCOCO": 10}) / "HCOCO")
    assert_one_line_error(run_cli("evaluate", tmp_path), message)


def test_dataset_options_are_rejected_for_image_directories(run_cli, tmp_path):
    result = run_cli("evaluate", write_retouchings(tmp_path, 1), "--protocol", "authors")
    assert_one_line_error(result, "--protocol applies to rendered datasets")
