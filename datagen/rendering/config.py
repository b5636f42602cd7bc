"""The settings of rendering. Importing them is fast."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from shadeforge_core.config import FrozenModel

Device = Literal["auto", "gpu", "cpu", "optix", "cuda", "hip", "oneapi", "metal"]


class SlurmConfig(FrozenModel):
    parts: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Tasks to divide the plan into. By default 16, or one for each shard of a smaller plan."""
    partition: str | None = None
    """By default the cluster's default partition."""
    account: str | None = None
    """The account to charge."""
    time: str = "4:00:00"
    """Time limit of one task, at least 10 minutes. A task that reaches it requeues itself."""
    gpus: Annotated[str, Field(pattern=r"^([\w.-]+:)?\d+$")] = "0"
    """GPUs for each task, as 2 or a100:2."""
    cpus: Annotated[int, Field(ge=1)] | None = None
    """Cores for each task. By default 8 for each GPU, or 1."""
    mem: str | None = None
    """Memory for each task, as 16G. Allow 2G for each core. By default, Slurm decides."""
    max_running: Annotated[int, Field(ge=1)] | None = None
    """Maximum number of tasks that run concurrently. By default, there is no limit."""
    device: Device | None = None
    """As for `render`. By default gpu with --gpus, and cpu without."""
    image: Path | None = None
    """An Apptainer image to render in, built from docker/render.Dockerfile."""
    sbatch: tuple[str, ...] = ()
    """More options for sbatch, without their dashes, as qos=low constraint=avx512."""

    @property
    def gpu_count(self) -> int:
        return int(self.gpus.split(":")[-1])
