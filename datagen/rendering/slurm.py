"""Rendering as a Slurm job array, with one task for each incomplete part of the plan."""

import getpass
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from datagen.dataset.cost_model import partition_shards
from datagen.dataset.digests import compute_digest
from datagen.dataset.metadata import DatasetMetadata
from datagen.ingest.model_import import prepare_missing_models
from datagen.rendering.config import SlurmConfig
from datagen.rendering.errors import ContainerImageError, SlurmError, SlurmUnavailableError
from datagen.rendering.renderer import open_library
from shadeforge_core.errors import InvalidArgumentError

DEFAULT_PART_COUNT = 16
CPUS_PER_GPU = 8
SCRIPT_TEMPLATE = """\
#!/bin/bash
# Slurm sends USR1 shortly before the time limit. After pre-emption it requeues the task by itself.
requeue_task() {{
  kill "$render_pid"
  wait "$render_pid"
  [ "${{SLURM_RESTART_COUNT:-0}}" -lt 100 ] && scontrol requeue "$task"
  exit 1
}}
task="${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID"
trap requeue_task USR1
for _ in 1 2 3; do
  {render_command} --part "$SLURM_ARRAY_TASK_ID/{part_count}" &
  render_pid=$!
  wait "$render_pid"
  exit_code=$?
  # Killed or crashed: resume from the finished shards.
  [ "$exit_code" -eq 137 ] || [ "$exit_code" -eq 139 ] || break
done
exit "$exit_code"
"""


class JobArray:
    """The array that renders a dataset's missing shards. Task n renders part n, counted from 1."""

    def __init__(
        self, metadata: DatasetMetadata, config: SlurmConfig, library_directory: Path | None = None
    ) -> None:
        self._metadata, self._config = metadata, config
        self._directory = metadata.directory.resolve()
        self._library = open_library(metadata, library_directory)
        self._missing_shards = np.flatnonzero(metadata.find_missing_mask())
        # The same for every submission of one dataset, so that its tasks can be found in the queue.
        self._name_prefix = f"shadeforge-{compute_digest(str(self._directory))[:8]}-"
        active_count = int(metadata.active_shard_mask.sum())
        self.part_count = config.parts or min(DEFAULT_PART_COUNT, active_count)
        parts = partition_shards(metadata, self.part_count)[self._missing_shards]
        self.incomplete_tasks: list[int] = np.unique(parts + 1).tolist()

    def build_command(self, tasks: list[int]) -> list[str]:
        """Pass all options as arguments, never in the script, so that no text is executed."""
        config = self._config
        throttle = f"%{config.max_running}" if config.max_running else ""
        options = {
            "job-name": f"{self._name_prefix}{self.part_count}",
            "array": _format_ranges(tasks) + throttle,
            "chdir": self._directory,
            "output": f"{self._metadata.paths.log_directory.name}/%A_%a.log",
            "open-mode": "append",
            "signal": "B:USR1@60",
            "nodes": 1,
            "cpus-per-task": config.cpus or CPUS_PER_GPU * config.gpu_count or 1,
            "gres": config.gpu_count and f"gpu:{config.gpus}",
            **{name: getattr(config, name) for name in ("time", "mem", "partition", "account")},
        }
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        extra_flags = [f"--{option}" for option in config.sbatch]
        return ["sbatch", "--parsable", "--requeue", *flags, *extra_flags]

    def build_script(self) -> str:
        device = self._config.device or ("gpu" if self._config.gpu_count else "cpu")
        args = ["render", self._directory, "--library", self._library.directory, "--device", device]
        render_command = shlex.join(map(str, [*self._build_launcher(), *args]))
        if "\n" in render_command:  # it could terminate the here-document of a dry run
            raise InvalidArgumentError("a path contains a line break. Rename that directory.")
        return SCRIPT_TEMPLATE.format(render_command=render_command, part_count=self.part_count)

    def find_unqueued_tasks(self) -> list[int]:
        """Return the incomplete tasks that are neither pending nor running."""
        listing = _run_slurm_command(
            ["squeue", "--all", "--noheader", "--array", "-u", getpass.getuser(), "-o", "%K %j"]
        )
        queued_tasks = set()
        for task, name in (line.split(" ", 1) for line in listing.splitlines()):
            if not name.startswith(self._name_prefix):
                continue
            if (part_count := name.removeprefix(self._name_prefix)) != str(self.part_count):
                raise SlurmError(
                    f"{self._directory} is queued in {part_count} parts. Pass `parts` "
                    f"{part_count}, or run `scancel --name {name}` first."
                )
            queued_tasks.add(int(task))
        return [task for task in self.incomplete_tasks if task not in queued_tasks]

    def submit_tasks(self, tasks: list[int]) -> str:
        """Submit `tasks`, and return the job id."""
        self._metadata.check_writable()
        if self.part_count > (max_index := _get_max_array_index()):
            raise SlurmError(
                f"`parts` is {self.part_count:,}, and this cluster's MaxArraySize allows at most "
                f"{max_index:,}."
            )
        # Once here, rather than in every task.
        prepare_missing_models(self._library, self._metadata.get_models(self._missing_shards))
        self._metadata.paths.log_directory.mkdir(exist_ok=True)
        reply = _run_slurm_command(self.build_command(tasks), self.build_script())
        return reply.strip().split(";")[0]

    def _build_launcher(self) -> list[object]:
        """Return the arguments that start shadeforge on a node."""
        if (image_path := self._config.image) is None:
            return [sys.executable, "-P", "-m", "shadeforge"]
        if not image_path.exists():
            raise ContainerImageError(f"`image` {image_path} does not exist.")
        args: list[object] = ["apptainer", "exec"]
        if self._config.gpu_count:
            args.append("--rocm" if self._config.device == "hip" else "--nv")
        for directory in (self._directory, self._library.directory):
            if set(",:") & set(str(directory)):
                raise InvalidArgumentError(
                    f"Apptainer cannot bind {directory}. Remove each , and : from its path."
                )
            args += ["--bind", directory]
        return [*args, image_path.absolute(), "shadeforge"]


def _get_max_array_index() -> int:
    config = _run_slurm_command(["scontrol", "show", "config"])
    match = re.search(r"^MaxArraySize\s*=\s*(\d+)", config, re.MULTILINE)
    return int(match[1]) - 1 if match else sys.maxsize


def _format_ranges(tasks: list[int]) -> str:
    """Return "1-3,7" for [1, 2, 3, 7]."""
    groups = itertools.groupby(enumerate(tasks), lambda pair: pair[1] - pair[0])
    runs = ([task for _, task in group] for _, group in groups)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)


def _run_slurm_command(command: list[str], stdin_text: str = "") -> str:
    if not shutil.which(command[0]):
        raise SlurmUnavailableError(f"{command[0]} is not on PATH.")
    # The user's SQUEUE_* defaults would filter our tasks out of the listing.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    result = subprocess.run(
        command, input=stdin_text, capture_output=True, text=True, check=False, env=environment
    )
    if result.returncode:
        raise SlurmError(f"Slurm rejected the request: {result.stderr.strip()}")
    return result.stdout
