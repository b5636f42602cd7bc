"""shadeforge preview"""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from shadeforge_core.config import Seed

MAX_ROW_COUNT = 100


def run_preview(
    dataset: Path,
    out: Path,
    /,
    count: Annotated[int, Field(ge=1, le=MAX_ROW_COUNT)] = 8,
    seed: Seed = 0,
) -> None:
    """Draw a contact sheet of tuples: input, target, passes and light.

    Args:
        dataset: A dataset with at least one finished shard.
        out: The image to write, .png or .jpg.
        count: The number of tuples to show.
        seed: Selects the tuples.
    """
    from datagen.dataset.preview import build_preview_sheet
    from datagen.dataset.reader import open_dataset
    from shadeforge_core.imaging.image_io import check_image_path, write_image

    check_image_path(out)
    write_image(out, build_preview_sheet(open_dataset(dataset), count, seed))
    print(f"Wrote {out}.")
