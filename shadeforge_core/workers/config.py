"""The device and threads of one worker process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Gpu(NamedTuple):
    id: str
    name: str


@dataclass(frozen=True)
class WorkerConfig:
    backend: str = "cpu"
    thread_count: int = 1
    gpu: Gpu | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    """Set before the process starts, because GPU drivers read it only once."""

    @property
    def device_name(self) -> str:
        return f"{self.backend} {self.gpu.name}" if self.gpu else self.backend
