"""Exports and imports of format 1 must resume in every later release. Never regenerate them."""

import json
import shutil

import numpy as np
import pytest

from datagen.formats.export import export_dataset
from datagen.formats.illumharmony.importer import import_illumharmony
from shadeforge import open_dataset


@pytest.fixture
def formats_copy(stored_directory, tmp_path):
    return shutil.copytree(stored_directory / "formats", tmp_path / "formats")


def list_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(directory)) for path in paths)


@pytest.mark.parametrize("format_name", ["iharmony4", "webdataset", "illumharmony"])
@pytest.mark.parametrize("dataset_name", ["dataset", "formats/imported"])
def test_export_has_stored_digest_and_files(stored_directory, tmp_path, dataset_name, format_name):
    exports = json.loads((stored_directory / "formats/exports.json").read_text())
    expected = exports[dataset_name][format_name]
    export_dataset(stored_directory / dataset_name, tmp_path, format_name, worker_count=1)
    assert json.loads((tmp_path / "export.json").read_text())["tuples"] == expected["digest"]
    assert list_files(tmp_path) == expected["files"]


def test_interrupted_export_resumes(stored_directory, formats_copy):
    directory = formats_copy / "interrupted-export"
    modification_times = {path: path.stat().st_mtime_ns for path in directory.rglob("*.jpg")}
    export_dataset(stored_directory / "dataset", directory, "iharmony4", worker_count=1)
    exports = json.loads((formats_copy / "exports.json").read_text())
    assert list_files(directory) == exports["dataset"]["iharmony4"]["files"]
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times


def test_import_has_stored_digests(formats_copy):
    source_directory, directory = formats_copy / "illumharmony", formats_copy / "new"
    import_illumharmony(source_directory, directory, licence="CC0-1.0", worker_count=1)
    expected_directory = formats_copy / "imported"
    added_files = {".lock", "plan/sources.json"}  # a dataset is complete without them
    assert set(list_files(directory)) - added_files == set(list_files(expected_directory))
    expected_manifest = json.loads((expected_directory / "dataset.json").read_text())
    assert json.loads((directory / "dataset.json").read_text()) == expected_manifest
    for name in ("plan/plan.npz", "plan/imported.npz"):
        with np.load(directory / name) as actual, np.load(expected_directory / name) as expected:
            for key in expected:
                assert actual[key].tobytes() == expected[key].tobytes()


def test_second_import_keeps_stored_shards(formats_copy):
    directory = formats_copy / "imported"
    modification_times = {path: path.stat().st_mtime_ns for path in directory.rglob("*.zip")}
    import_illumharmony(formats_copy / "illumharmony", directory, worker_count=1)
    assert {
        path: path.stat().st_mtime_ns for path in directory.rglob("*.zip")
    } == modification_times
    assert len(open_dataset(directory).shards) == len(modification_times)


def test_imported_dataset_gives_stored_tuples(stored_directory):
    tuples = open_dataset(stored_directory / "formats/imported").tuples("test")
    expected = np.load(stored_directory / "formats/imported-test-composites.npy")
    np.testing.assert_allclose([sample.composite for sample in tuples], expected, atol=0.01)
