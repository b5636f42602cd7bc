"""shadeforge demo"""

import shlex
from pathlib import Path
from time import monotonic
from typing import Annotated

from pydantic import Field

from datagen.rendering.config import Device
from shadeforge.cli.output import print_table
from shadeforge_core.text import format_duration


def run_demo(
    directory: Path = Path("shadeforge-demo"),
    /,
    figures: Annotated[int, Field(ge=5, le=1000)] = 12,
    size: str = "320x240",
    lightings: Annotated[int, Field(ge=8, le=1000)] = 96,
    steps: Annotated[int, Field(ge=2, le=1_000_000)] = 350,
    device: Device = "auto",
) -> None:
    """Create figures, render them, train SIDNet, evaluate it and write a report, all offline.

    Args:
        directory: A new directory, or an interrupted demo to resume.
        figures: Number of built-in figures, at least 5. A fifth of them form the test split.
        size: Frame size of renders and tuples, as WIDTHxHEIGHT.
        lightings: Lightings for each of a figure's two poses.
        steps: Training steps.
        device: The device that renders, as for `render`.
    """
    from shadeforge.demo import build_demo

    start_time = monotonic()
    result = build_demo(
        directory,
        figure_count=figures,
        size=size,
        lighting_count=lightings,
        step_count=steps,
        device=device,
    )

    from shadeforge.reports.demo import SUMMARY_HEADERS, summarize_gains  # imports torch

    print_table(SUMMARY_HEADERS, summarize_gains(result.scores))
    example = shlex.quote(str(result.example_directories[0]))
    print(
        "\nTo harmonize an example yourself:\n"
        f"  shadeforge apply {example}/composite.jpg {example}/mask.png out.png "
        f"--panorama {example}/light.exr --shadow"
    )
    print(f"\nDone in {format_duration(monotonic() - start_time)}. Open {result.report_path}")
