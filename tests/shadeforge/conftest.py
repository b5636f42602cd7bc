import pytest

from tests.support.synthetic_dataset import write_synthetic_dataset


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("dataset"), size="96x72")
