"""Times every command, public call and page action, on a small and on a large input.

    python -m benchmarks.commands ASSETS WORK [--again CASE...] [--skip CASE...]

ASSETS holds models/ (VALID avatars as valid_*.glb) and panoramas/ (.hdr). WORK takes 8 GB and keeps
the results, so a run that was stopped resumes. The cases are in `cases` and `pages`. Wall times
need an idle machine.
"""

import json
import re
import shutil
import subprocess
import sys
import threading
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

import tyro

from benchmarks.commands.cases import CASES, MIRROR_PORT, SIZES, Case
from benchmarks.commands.pages import PAGES
from benchmarks.harness import measure_python
from shadeforge.cli.dispatch import COMMANDS

CaseResults = dict[str, list[float]]
"""CPU seconds, wall seconds and peak MB, by size."""


class ResultStore:
    """The results in `directory`, by name and size. Each is saved as soon as it is measured."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self._path = directory, directory / "results.json"
        self._results = json.loads(self._path.read_text()) if self._path.exists() else {}

    def measure_missing(
        self, name: str, sizes: list[str], measure: Callable[[Path], Any], again: tuple[str, ...]
    ) -> dict[str, Any]:
        """Return the result of each size, calling `measure` with its directory if there is none."""
        if name.startswith(again):
            self._results.pop(name, None)
        results = self._results.setdefault(name, {})
        for size in sizes[len(results) :]:
            results[size] = measure(self.directory / size)
            self._path.write_text(json.dumps(self._results, indent=1))
        return results


class SilentFileHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serve_mirror(directory: Path) -> Iterator[None]:
    """The mirror that `assets fetch` downloads from."""
    handler = partial(SilentFileHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", MIRROR_PORT), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield


def measure_case(case: Case, assets: Path, directory: Path) -> list[float]:
    for path in (directory / name for name in case.output_paths.split()):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for path in (directory / name for name in case.input_names.split()):
        if not path.exists():
            measure_python("-m", "benchmarks.commands.inputs", path, assets)
    text = case.command.format(name=directory.name, **SIZES[directory.name]._asdict())
    is_program = re.match(r"import \w", text)
    args = ["-c", text] if is_program else ["-m", "shadeforge", *text.split()]
    stop_condition = case.stop_condition and partial(case.stop_condition, directory)
    cost = measure_python(
        *(arg.replace("@", f"{directory}/") for arg in args), stop_condition=stop_condition
    )
    return [cost.cpu_s, cost.wall_s, cost.peak_mb]


def format_row(case: Case, measurements: CaseResults) -> str:
    cells = [f"{cpu:.1f} / {wall:.1f} / {peak:,.0f}" for cpu, wall, peak in measurements.values()]
    if len(measurements) < len(SIZES):
        return f"| {case.name} | {case.input_labels[0]} | {cells[0]} | | |"
    ratio = measurements["large"][0] / measurements["small"][0]
    return f"| {case.name} | {'; '.join(case.input_labels)} | {' | '.join(cells)} | {ratio:.1f} |"


def measure_slowest_help() -> str:
    def measure_median_s(name: str) -> float:
        # Not through the harness, whose polling is too coarse for so short a run.
        args = [sys.executable, "-m", "shadeforge", *name.split(), "--help"]
        run = partial(subprocess.run, args, capture_output=True, check=True)
        return median(timeit.repeat(run, number=1, repeat=3))

    seconds, name = max((measure_median_s(name), name) for name in ("", *COMMANDS))
    return f"The slowest --help, of `{name}`: {seconds:.2f} s as a median of 3."


def print_command_table(
    assets: Path, results: ResultStore, again: tuple[str, ...], skip: tuple[str, ...]
) -> None:
    print("CPU seconds / wall seconds / peak MB\n")
    print("| Command or call | Small; large | Small | Large | CPU ratio |\n|---|---|---|---|---|")
    with serve_mirror(results.directory):
        for case in (case for case in CASES if not case.name.startswith(skip)):
            measurements = results.measure_missing(
                case.name,
                list(SIZES)[: len(case.input_labels)],
                partial(measure_case, case, assets),
                again,
            )
            print(format_row(case, measurements), flush=True)


def print_page_table(name: str, results: ResultStore, again: tuple[str, ...]) -> None:
    input_label, measure_page = PAGES[name]
    small, large = results.measure_missing(
        name, list(SIZES), lambda directory: dict(measure_page(directory)), again
    ).values()
    print(f"\n| {name}, in ms | {input_label.replace(';', ' |')} |\n|---|---|---|")
    for action in small:
        print(f"| {action} | {small[action]:,.0f} | {large[action]:,.0f} |", flush=True)


def main(
    assets: Path, work: Path, /, again: tuple[str, ...] = (), skip: tuple[str, ...] = ()
) -> None:
    """Time the cases that have no result in WORK yet, and print the tables.

    Args:
        again: Also time again the cases and pages whose names start with one of these.
        skip: Leave out the cases and pages whose names start with one of these.
    """
    results = ResultStore(work.resolve())
    print_command_table(assets, results, again, skip)
    for name in (name for name in PAGES if not name.startswith(skip)):
        print_page_table(name, results, again)
    if not "help".startswith(skip):
        print(f"\n{measure_slowest_help()}")


if __name__ == "__main__":
    tyro.cli(main)
