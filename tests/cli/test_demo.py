import re
import shlex

import numpy as np
import pytest
from PIL import Image

from shadeforge import open_dataset


def compute_foreground_psnr(image, target, mask):
    squared_error = np.square(image - target).mean(axis=2)
    return -10 * np.log10(np.average(squared_error, weights=mask))


def read_image(path):
    return np.asarray(Image.open(path)) / 255


def test_demo_runs_from_figures_to_report(run_cli, tmp_path, monkeypatch, require_blender):
    monkeypatch.chdir(tmp_path)
    options = ("--figures", 5, "--size", "96x72", "--lightings", 12, "--steps", 6)
    result = run_cli("demo", "my demo", *options)
    assert "report.html" in result.stdout
    assert "`" not in result.stderr
    page = (tmp_path / "my demo" / "report.html").read_text()
    assert page.count("<img") == 3 * 6 + 4 * 2 + 3 * 4
    assert "<polyline" in page

    composite_db = float(re.search(r"trained here</th><td>\d+</td><td>([\d.]+)", page)[1])
    samples = open_dataset("my demo/dataset").tuples("test")
    scores = [compute_foreground_psnr(item.composite, item.target, item.mask) for item in samples]
    assert composite_db == pytest.approx(np.mean(scores), abs=0.5)

    # The printed command reproduces the report's first result, which improves on its input.
    run_cli(*shlex.split(re.search(r"shadeforge (apply .*)", result.stdout)[1]))
    before_db, after_db = map(float, re.findall(r"([\d.]+) dB</span>", page)[:2])
    target, mask = (
        read_image(f"my demo/examples/park/{name}") for name in ("target.jpg", "mask.png")
    )
    actual_db = compute_foreground_psnr(read_image("out.png"), target, mask)
    assert after_db == pytest.approx(actual_db, abs=0.1)
    assert after_db > before_db + 2


def test_demo_refuses_directory_with_other_files(run_cli, tmp_path):
    (tmp_path / "thesis.tex").touch()
    assert "holds other data" in run_cli("demo", tmp_path).stderr
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("option", ["--size=5", "--figures=100000", "--lightings=1", "--steps=0"])
def test_demo_rejects_invalid_option_before_writing(run_cli, tmp_path, option):
    assert option.partition("=")[0] in run_cli("demo", tmp_path / "demo", option).stderr
    assert not any(tmp_path.iterdir())
