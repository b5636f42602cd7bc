import json
import re

import pytest

from harmonize.evaluation.comparison import name_locations
from tests.support.known_models import write_sidnet_weights
from tests.support.synthetic_dataset import write_synthetic_dataset


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("dataset"), size="96x72")


@pytest.fixture
def weights_path(tmp_path):
    return write_sidnet_weights(tmp_path / "dark.safetensors", (0.5,) * 3)


def test_rows_equal_those_of_evaluate(run_cli, dataset_directory, weights_path, tmp_path):
    run_cli("evaluate", dataset_directory, "--write-inputs", tmp_path / "inputs")
    methods = [weights_path, f"unchanged={tmp_path / 'inputs' / 'composites'}", "parametric"]
    table = json.loads(run_cli("compare", dataset_directory, *methods, "--json").stdout)
    result = run_cli("evaluate", dataset_directory, "--weights", weights_path, "--json")
    expected = json.loads(result.stdout)["model"]["all"]
    assert list(table)[3:] == ["dark", "unchanged", "parametric", "protocol"]
    assert table["dark"]["all"]["fpsnr"] == pytest.approx(expected["fpsnr"])
    difference = table["unchanged"]["all"]["difference_db"]
    assert difference == pytest.approx(-expected["gain_db"], abs=0.1)  # the files have 8 bits


def test_every_format_has_the_scores_and_escapes_names(
    run_cli, dataset_directory, weights_path, tmp_path
):
    paths = {"--markdown": "table.md", "--latex": "table.tex", "--html": "gallery.html"}
    flags = [arg for flag, name in paths.items() for arg in (flag, tmp_path / name)]
    methods = [f"<b>|a_&={weights_path}", "parametric"]
    stdout = run_cli("compare", dataset_directory, *methods, *flags).stdout
    score = re.search(r"^  <b>\S+ +\S+ +(\S+)", stdout, re.MULTILINE)[1]
    markdown, latex, page = ((tmp_path / name).read_text() for name in paths.values())
    assert rf"| \<b\>\|a\_\& | {score} |" in markdown
    assert rf"\textless{{}}b\textgreater{{}}\textbar{{}}a\_\& & {score} &" in latex
    assert "Worst cases of &lt;b&gt;|a_&amp;" in page
    assert "<figcaption>parametric" in page


def test_rows_with_equal_or_reserved_names_take_their_paths():
    arguments = ["a/run", "b/run", "c/oracle", "d/weights.safetensors", "e/f.safetensors"]
    assert list(name_locations(arguments)) == ["a/run", "b/run", "c/oracle", "d", "f"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "at least one method"),
        (["missing"], "missing does not exist"),
        (["parametric", "parametric"], "same name"),
        (["parametric", "--latex", "weights.safetensors"], "does not end in .tex"),
    ],
)
def test_invalid_arguments_are_explained(run_cli, dataset_directory, args, message):
    assert message in run_cli("compare", dataset_directory, *args).stderr
