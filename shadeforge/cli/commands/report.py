"""shadeforge report"""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from shadeforge.cli.text_files import HTML_EXTENSIONS, check_output_file, write_text


def run_report(
    dataset: Path, out: Path, /, tuples: Annotated[int, Field(ge=1, le=1_000_000)] = 300
) -> None:
    """Describe a dataset in one page: counts, sunlight, shading, realism and panoramas.

    Args:
        dataset: A dataset with at least one finished shard.
        out: The .html file to write.
        tuples: The number of random tuples that are measured.
    """
    from datagen.dataset.metadata import DatasetMetadata

    check_output_file("OUT", out, HTML_EXTENSIONS)
    metadata = DatasetMetadata.load(dataset)

    from shadeforge.reports.dataset import render_dataset_report

    write_text(out, render_dataset_report(metadata, tuples))
    print(f"Wrote {out}.")
