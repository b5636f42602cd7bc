"""What commands print: errors, log records, progress bars, tables and JSON."""

import errno
import json
import logging
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from shadeforge.cli.hints import find_hint
from shadeforge_core.errors import UserError, escape_control_characters
from shadeforge_core.progress import Advance, use_progress_handler
from shadeforge_core.text import format_duration

if TYPE_CHECKING:
    from rich.progress import Task

PACKAGE_NAMES = (
    "shadeforge_core",
    "assets_manifest",
    "datagen",
    "annotate",
    "harmonize",
    "shadeforge",
)
FIRST_PROGRESS_LOG_S, PROGRESS_LOG_INTERVAL_S = 5.0, 30.0
MAX_TABLE_WIDTH = 10_000  # a table is never wrapped or truncated
OS_ERROR_HINTS: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, and run the command again."),
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR, errno.EISDIR), "Check the path."),
    errno.EROFS: "Choose a writable path.",
    errno.EACCES: "Change its permissions, or choose another path.",
}

option_names: set[str] = set()
"""The parameters of the running command that have a flag."""
logger = logging.getLogger(__name__)


def format_error(error: object) -> str:
    """Return a message with its backticked parameter names as flags, followed by its hint."""
    message = re.sub(r"`(\w+)`", _format_flag, str(error))
    hint = find_hint(error) if isinstance(error, BaseException) else None
    return f"{message} {hint}" if hint else message


def _format_flag(match: re.Match[str]) -> str:
    return f"--{match[1].replace('_', '-')}" if match[1] in option_names else match[0]


def format_os_error(error: OSError) -> str:
    prefix = f"{error.filename}: " if error.filename else ""
    return f"{prefix}{error.strerror or error}. {OS_ERROR_HINTS.get(error.errno, '')}".rstrip()


def print_error(message: str) -> None:
    print(escape_control_characters(f"error: {' '.join(message.splitlines())}"), file=sys.stderr)


def exit_on_errors(errors: Sequence[UserError]) -> None:
    """Print each error, then exit with status 1 if there was any."""
    for error in errors:
        print_error(format_error(error))
    if errors:
        sys.exit(1)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], *, left_aligned_count: int = 1
) -> None:
    """Print plain-text cells. Columns after the first `left_aligned_count` are right-aligned."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(Text(header), justify="left" if index < left_aligned_count else "right")
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    console = Console(width=MAX_TABLE_WIDTH)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


class _StderrHandler(logging.Handler):
    """Looks up sys.stderr for each record, because a live progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        message = format_error(record.getMessage() if record.args else record.msg)
        if record.levelno >= logging.ERROR:
            return print_error(message)
        prefix = "note: " if record.levelno >= logging.WARNING else ""
        lines = map(escape_control_characters, f"{prefix}{message}".split("\n"))
        print("\n".join(lines), file=sys.stderr, flush=True)


@contextmanager
def configure_output(log_level: str) -> Iterator[None]:
    """Send the library's log records and progress to stderr while a command runs."""
    handler = _StderrHandler()
    loggers = [logging.getLogger(name) for name in PACKAGE_NAMES]
    for package_logger in loggers:
        package_logger.setLevel(log_level)
        package_logger.addHandler(handler)
    try:
        with use_progress_handler(_display_progress):
            yield
    finally:
        option_names.clear()
        for package_logger in loggers:
            package_logger.removeHandler(handler)
            package_logger.setLevel(logging.NOTSET)


@contextmanager
def _display_progress(label: str, total: int) -> Iterator[Advance]:
    """Draw a progress bar on a terminal, and log a line periodically elsewhere."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.SpinnerColumn("line"),  # shows activity before the first item finishes
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    is_visible = console.is_terminal and logger.isEnabledFor(logging.INFO)
    with progress.Progress(*columns, console=console, disable=not is_visible) as display:
        task_id = display.add_task(label, total=total)
        is_finished = threading.Event()
        reporter = threading.Thread(
            target=_log_progress, args=(display.tasks[0], is_finished), daemon=True
        )
        if not is_visible:
            reporter.start()
        try:
            yield partial(display.advance, task_id)
        finally:
            is_finished.set()


def _log_progress(task: "Task", is_finished: threading.Event) -> None:
    """Log the state of `task` periodically, even while none of its items finishes."""
    timeout_s = FIRST_PROGRESS_LOG_S
    first_done = first_elapsed_s = 0.0  # a resumed task starts with finished items
    while not is_finished.wait(timeout_s):
        done, total, elapsed_s = task.completed, task.total or 0, task.elapsed or 0
        message = f"{task.description}: {done:,}/{total:,} after {format_duration(elapsed_s)}"
        if not first_elapsed_s:
            first_done, first_elapsed_s = done, elapsed_s
        elif first_done < done < total:
            item_s = (elapsed_s - first_elapsed_s) / (done - first_done)
            message += f"; about {format_duration(item_s * (total - done))} left"
        logger.info(message)
        timeout_s = PROGRESS_LOG_INTERVAL_S
