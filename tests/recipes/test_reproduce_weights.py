import threading
import tomllib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from datagen.dataset.config import DatasetSettings
from harmonize.training.config import TrainConfig
from harmonize.weights import get_shipped_weights_path, load_model
from recipes import reproduce_weights
from recipes.reproduce_weights import RECIPE_DIRECTORY, Source, export_weights, read_sources

RECIPE = tomllib.loads((RECIPE_DIRECTORY / "shipped.toml").read_text())


def test_recipe_describes_the_shipped_design():
    config = TrainConfig.parse(RECIPE["training"], "recipe").resolve_model_config()
    assert config == load_model(get_shipped_weights_path()).config


def test_recipe_has_valid_dataset_settings():
    assert DatasetSettings.parse(RECIPE["dataset"], "recipe").frame_px == (192, 144)


def test_sources_have_distinct_destinations():
    destinations = [source.destination for source in read_sources()]
    assert len(set(destinations)) == len(destinations)


@pytest.mark.parametrize("table_name", ["models.tsv", "panoramas.tsv"])
def test_sources_exclude_the_test_split(reference_data_directory, table_name):
    rows = (reference_data_directory / "training" / table_name).read_text().splitlines()
    test_paths = tuple(row.split("\t")[-1] for row in rows if "\ttest\t" in row)
    assert test_paths
    assert not [source for source in read_sources() if source.path.startswith(test_paths)]


def test_download_fetches_only_missing_sources(tmp_path, monkeypatch):
    served = tmp_path / "server" / "owner" / "name" / "raw" / "HEAD"
    served.mkdir(parents=True)
    (served / "a scan #1.obj").write_text("mesh")
    (tmp_path / "present.jpg").write_text("photo")
    sources = [
        Source("objects/scan/model.obj", "owner/name", "a scan #1.obj"),
        Source("present.jpg", "owner/name", "not served.jpg"),
    ]
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "server")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(reproduce_weights, "GITHUB_URL", url)
        monkeypatch.setattr(reproduce_weights, "read_sources", lambda: sources)
        reproduce_weights.download_sources(tmp_path)
        server.shutdown()
    actual = {path.name: path.read_bytes() for path in (tmp_path / "objects" / "scan").iterdir()}
    assert actual == {"model.obj": b"mesh", "material_0.mtl": reproduce_weights.SCAN_MATERIAL}


def test_shipped_parametric_model_is_the_tone_branch_of_the_default_model(tmp_path):
    export_weights(get_shipped_weights_path(), tmp_path)
    expected = get_shipped_weights_path("parametric").read_bytes()
    assert (tmp_path / "parametric.safetensors").read_bytes() == expected
