"""shadeforge submit"""

import shlex
from pathlib import Path

from datagen.rendering.config import SlurmConfig
from shadeforge_core.text import format_count

DEFAULT_CONFIG = SlurmConfig()


def run_submit(
    dataset: Path,
    /,
    config: SlurmConfig = DEFAULT_CONFIG,
    library: Path | None = None,
    dry_run: bool = False,
) -> None:
    """Render a dataset as a Slurm job array. Run it again at any time to render what is missing.

    Args:
        dataset: A directory created by `plan`, which the nodes reach under the same path.
        library: The library's directory, if it or the dataset has moved.
        dry_run: Print the command and the script, and submit nothing.
    """
    from datagen.dataset.metadata import DatasetMetadata
    from datagen.rendering.slurm import JobArray

    metadata = DatasetMetadata.load(dataset)
    metadata.check_not_imported()
    if not metadata.find_missing_mask().any():
        return print("Nothing is left to render.")
    array = JobArray(metadata, config, library)
    if dry_run:
        command = shlex.join(array.build_command(array.incomplete_tasks))
        return print(f"{command} <<'SCRIPT'\n{array.build_script()}SCRIPT")
    if not (tasks := array.find_unqueued_tasks()):
        return print("Every incomplete part is already queued or running.")
    job_id = array.submit_tasks(tasks)
    print(f"Submitted job {job_id}: {format_count(len(tasks), 'task')} of {array.part_count}.")
    print(f"Follow it with `shadeforge status`. Its logs go to {metadata.paths.log_directory}.")
