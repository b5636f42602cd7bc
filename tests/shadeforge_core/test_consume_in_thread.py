import itertools

import pytest

from shadeforge_core.atomic_io import open_atomic
from shadeforge_core.workers.threads import consume_in_thread


def test_consumer_receives_all_items_in_order():
    received = []
    consume_in_thread(received.extend, range(100), queue_length=3)
    assert received == list(range(100))


def test_consumer_error_stops_endless_producer():
    with pytest.raises(ZeroDivisionError):
        consume_in_thread(lambda items: 1 / next(items), itertools.count(), queue_length=3)


def test_producer_error_discards_consumer_output(tmp_path):
    def write_items(items):
        with open_atomic(tmp_path / "output") as stream:
            stream.writelines(items)

    with pytest.raises(ValueError, match="range"):
        consume_in_thread(write_items, (bytes([value]) for value in range(300)), queue_length=3)
    assert not (tmp_path / "output").exists()
