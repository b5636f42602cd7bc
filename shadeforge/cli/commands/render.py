"""shadeforge render"""

from pathlib import Path
from time import monotonic
from typing import Annotated

from pydantic import Field

from datagen.rendering.config import Device
from shadeforge_core.config import WorkerCount
from shadeforge_core.text import format_count, format_duration


def run_render(
    dataset: Path,
    /,
    device: Device = "auto",
    workers: WorkerCount | None = None,
    part: str = "1/1",
    library: Path | None = None,
    patience_s: Annotated[float, Field(ge=0.001, le=1_000_000)] | None = None,
) -> None:
    """Render a dataset's missing shards. Stop it at any time, and run it again to resume.

    Args:
        dataset: A directory created by `plan`.
        device: auto tries optix, cuda, hip, oneapi, metal and then the CPU; gpu excludes the CPU.
        workers: Worker processes. By default, as many as the cores, memory and GPUs support.
        part: Render only part I of N, as I/N. The parts have equal cost.
        library: The library's directory, if it or the dataset has moved.
        patience_s: Timeout after which a worker that finishes no lighting is replaced. By default
            at least 10 minutes.
    """
    from datagen.rendering.renderer import render_dataset

    start_time = monotonic()
    render_count = render_dataset(
        dataset,
        device,
        worker_count=workers,
        part=part,
        library_directory=library,
        timeout_s=patience_s,
    )
    if render_count:
        elapsed = format_duration(monotonic() - start_time)
        print(f"Rendered {format_count(render_count, 'render')} in {elapsed}.")
    else:
        print(f"Nothing is left to render{'' if part == '1/1' else ' in this part'}.")
