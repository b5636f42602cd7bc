"""Slices of tuples, and the torch datasets."""

import itertools

import numpy as np
import pytest
from torch.utils.data import DataLoader

import shadeforge


@pytest.fixture(scope="module")
def tuples(dataset_directory):
    return shadeforge.open_dataset(dataset_directory).tuples("train")


@pytest.mark.parametrize("selection", [np.s_[:3], np.s_[-2:], np.s_[::-3], np.s_[5:2]], ids=str)
def test_slice_behaves_like_that_of_a_list(tuples, selection):
    names = [tuples.get_spec(index).name for index in range(len(tuples))]
    assert [sample.name for sample in tuples[selection]] == names[selection]
    assert [sample.name for sample in tuples[selection][1:]] == names[selection][1:]


def test_item_has_the_sample_with_channels_first(tuples):
    item, sample = shadeforge.TupleDataset(tuples[2:])[1], tuples[3]
    np.testing.assert_array_equal(item["composite"].permute(1, 2, 0), sample.composite)
    np.testing.assert_array_equal(item["mask"], sample.mask[None])
    np.testing.assert_array_equal(item["camera_matrix"], sample.camera_matrix)


def test_ranks_have_equal_lengths_and_cover_all_tuples(tuples):
    shares = [list(shadeforge.TupleDataset(tuples[:5], rank, 2)) for rank in range(2)]
    assert list(map(len, shares)) == [3, 3]
    assert {item["name"] for item in shares[0] + shares[1]} == {item.name for item in tuples[:5]}


def test_set_epoch_reaches_persistent_workers(tuples):
    dataset = shadeforge.TupleDataset(tuples[:1])
    loader = DataLoader(
        dataset, num_workers=1, persistent_workers=True, multiprocessing_context="fork"
    )
    (first,) = loader
    dataset.set_epoch(1)
    (second,) = loader
    assert second["composite"][0].equal(dataset[0]["composite"])
    assert not second["composite"].equal(first["composite"])


def test_ranks_and_workers_divide_one_stream(tuples, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    names = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        stream = shadeforge.TupleStream(tuples, start=3)
        loader = DataLoader(stream, None, num_workers=2, multiprocessing_context="fork")
        names.append([item["name"] for item in itertools.islice(loader, 8)])
    expected = [tuples.draw_spec(index).name for index in range(3, 19)]
    assert names == [expected[::2], expected[1::2]]
