import pytest

from tests.support.synthetic_dataset import write_synthetic_dataset


@pytest.fixture(scope="session")
def synthetic_directory(tmp_path_factory):
    """A synthetic dataset that is large enough for a validation split. Do not modify it."""
    return write_synthetic_dataset(tmp_path_factory.mktemp("dataset"), 2, 20, size="640x480")
