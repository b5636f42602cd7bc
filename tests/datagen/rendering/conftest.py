import shutil

import pytest

from datagen.dataset.planner import plan_dataset
from datagen.rendering.renderer import render_dataset


@pytest.fixture(scope="session")
def reference_dataset(build_once, builtin_library):
    """Fifteen small shards, rendered without interruption. Read-only."""

    def build_dataset(directory):
        plan_dataset(builtin_library, directory, {"size": "48x36", "poses": 3, "lightings": 6})
        render_dataset(directory, "cpu")

    return build_once("uninterrupted", build_dataset)


@pytest.fixture
def planned_dataset(reference_dataset, builtin_library, tmp_path):
    """An unrendered copy of `reference_dataset`, whose name has shell metacharacters."""
    shutil.copytree(builtin_library.directory, tmp_path / "library")
    directory = tmp_path / "it's $(touch injected) data"
    return shutil.copytree(reference_dataset, directory, ignore=shutil.ignore_patterns("shards"))


@pytest.fixture
def rendered_dataset(planned_dataset, reference_dataset):
    shutil.copytree(reference_dataset / "shards", planned_dataset / "shards")
    return planned_dataset
