import pytest

from datagen.formats.export import export_dataset
from datagen.formats.illumharmony.importer import import_illumharmony
from tests.support.illumharmony import write_release
from tests.support.paper_dataset import paper_dataset, paper_dataset_copy  # noqa: F401


@pytest.fixture(scope="session")
def illumharmony_export(paper_dataset, tmp_path_factory):  # noqa: F811
    directory = tmp_path_factory.mktemp("illumharmony")
    export_dataset(paper_dataset, directory, "illumharmony", worker_count=1)
    return directory


@pytest.fixture(scope="session")
def imported_dataset(illumharmony_export, tmp_path_factory):
    directory = tmp_path_factory.mktemp("imported")
    import_illumharmony(illumharmony_export, directory, worker_count=2)
    return directory


@pytest.fixture
def release_directory(tmp_path):
    return write_release(tmp_path / "IllumHarmonyDataset")


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run_export(run_cli, output_directory):
    def run_command(dataset_directory, format_name, *options, directory=output_directory):
        args = dataset_directory, directory, "--format", format_name, "--workers", 1
        return run_cli("export", *args, *options)

    return run_command
