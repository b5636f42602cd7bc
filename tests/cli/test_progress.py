"""Progress lines when stderr is not a terminal."""

import logging
from logging.handlers import QueueHandler
from queue import Queue

import pytest

from shadeforge.cli import output
from shadeforge_core.progress import track_progress


@pytest.fixture
def log_records(monkeypatch):
    monkeypatch.setattr(output, "FIRST_PROGRESS_LOG_S", 0.01)
    monkeypatch.setattr(output, "PROGRESS_LOG_INTERVAL_S", 0.01)
    records: Queue[logging.LogRecord] = Queue()
    monkeypatch.setattr(output.logger, "handlers", [QueueHandler(records)])
    with output.configure_output("INFO"):
        yield records


def test_progress_is_logged_before_any_item_finishes(log_records):
    with track_progress("Rendering", 2000):
        assert log_records.get(timeout=60).getMessage().startswith("Rendering: 0/2,000 after")


def test_progress_estimates_remaining_time(log_records):
    with track_progress("Rendering", 4) as advance:
        log_records.get(timeout=60)
        advance(1)
        messages = (log_records.get(timeout=60).getMessage() for _ in range(1000))
        assert any(message.endswith(" left") for message in messages)


def test_items_of_an_earlier_run_give_no_estimate(log_records, monkeypatch):
    monkeypatch.setattr(output, "FIRST_PROGRESS_LOG_S", 0.5)
    with track_progress("Training", 4) as advance:
        advance(3)
        messages = [log_records.get(timeout=60).getMessage() for _ in range(3)]
    assert not any(message.endswith(" left") for message in messages)
