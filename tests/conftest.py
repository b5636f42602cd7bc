import gc
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from filelock import FileLock
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

REPOSITORY_DIRECTORY = Path(__file__).parents[1]
os.environ.setdefault("OMP_NUM_THREADS", "1")  # test processes run concurrently
# Worker processes import tests.support, and the checkout rather than an installed copy.
os.environ["PYTHONPATH"] = str(REPOSITORY_DIRECTORY)


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each directory's tests in one process, because they share slow fixtures."""
    for item in items:
        directory = item.path.parent.relative_to(REPOSITORY_DIRECTORY)
        item.add_marker(pytest.mark.xdist_group("-".join(directory.parts)))


def pytest_sessionfinish():
    """Undo the `gc.freeze` after `--help`. nanobind would report frozen objects as leaks."""
    gc.unfreeze()


@pytest.fixture(scope="session")
def reference_data_directory():
    """The directory of real assets and reference values, which $REFERENCE_DATA can name."""
    directory = Path(os.environ.get("REFERENCE_DATA", REPOSITORY_DIRECTORY.parent / "shared"))
    if not directory.is_dir():
        pytest.skip("needs the directory of real assets and reference values")
    return directory


@pytest.fixture(scope="session")
def stored_directory():
    """Files of format 1. Copy them before changing them."""
    return REPOSITORY_DIRECTORY / "tests" / "stored" / "1"


@pytest.fixture(scope="session")
def require_blender():
    if sys.version_info[:2] != (3, 13):
        pytest.skip("needs bpy, which is built only for Python 3.13")


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """`build_once(name, build)` calls `build(directory)` in only one of the test processes."""
    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base_directory = base_directory.parent

    def build_directory(name, build):
        directory, marker_path = base_directory / "shared" / name, base_directory / f"{name}.done"
        with FileLock(base_directory / f"{name}.lock"):
            if not marker_path.exists():
                shutil.rmtree(directory, ignore_errors=True)
                build(directory)
                marker_path.touch()
        return directory

    return build_directory


@pytest.fixture(scope="session")
def builtin_library(build_once, require_blender):
    """Five built-in figures and Blender's panoramas, with proposed ground. Read-only."""
    from annotate.proposals import propose_missing_ground
    from assets_manifest.library import Library
    from datagen.ingest.builtin import add_builtin_panoramas, add_figures

    def build_library(directory):
        library = Library(directory, create=True)
        add_figures(library, 5)
        add_builtin_panoramas(library)
        propose_missing_ground(library, method="colour")

    return Library(build_once("library", build_library))


@pytest.fixture(scope="session")
def tiny_dataset(build_once, builtin_library):
    """The directory of a small rendered dataset with both splits. Read-only."""
    from datagen.dataset.planner import plan_dataset
    from datagen.rendering.renderer import render_dataset

    def build_dataset(directory):
        plan_dataset(builtin_library, directory, {"size": "160x120", "poses": 1, "lightings": 16})
        render_dataset(directory, "cpu")

    return build_once("dataset", build_dataset)


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """Run a command in this process, and return its CliResult."""
    from shadeforge.cli import main, output

    monkeypatch.setattr(output, "FIRST_PROGRESS_LOG_S", 3600)  # stderr must not depend on speed

    def run_command(*args):
        exit_code = 0
        try:
            main([str(arg) for arg in args])
        except SystemExit as exit_request:
            exit_code = exit_request.code or 0
        return CliResult(exit_code, *capsys.readouterr())

    return run_command
