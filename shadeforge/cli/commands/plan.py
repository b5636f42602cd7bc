"""shadeforge plan"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro
from pydantic import Field, create_model

from datagen.dataset.config import PRESETS, RANGE_NAMES, DatasetSettings, read_settings_file
from shadeforge.cli.arguments import register_defaults
from shadeforge.cli.output import print_json
from shadeforge_core.config import FrozenModel
from shadeforge_core.resources import retain_freed_memory
from shadeforge_core.text import format_count, format_duration, format_size

if TYPE_CHECKING:
    from datagen.dataset.planner import PlanResult

# Every setting with a default of None, so that only the flags that are given act as overrides.
_FLAG_FIELDS: dict[str, Any] = {
    name: (
        Annotated[
            field.rebuild_annotation() | None,
            tyro.conf.arg(metavar="MIN MAX" if name in RANGE_NAMES else None),
        ],
        Field(None, description=field.description),
    )
    for name, field in DatasetSettings.model_fields.items()
}
SettingsFlags: Any = create_model("SettingsFlags", __base__=FrozenModel, **_FLAG_FIELDS)
NO_FLAGS = SettingsFlags()


def _resolve_defaults(flags: dict[str, str]) -> dict[str, Any]:
    defaults = {name: field.default for name, field in DatasetSettings.model_fields.items()}
    return defaults | dict(PRESETS.get(flags.get("preset", ""), {}))


@register_defaults(_resolve_defaults)
def run_plan(
    library: Path,
    dataset: Path,
    /,
    settings: SettingsFlags = NO_FLAGS,
    config: Path | None = None,
    preset: Literal["paper", "photo"] | None = None,
    new_test_tuples: bool = False,
    print_config: bool = False,
) -> None:
    """Choose the poses and lightings of a dataset.

    Run it again to add new assets, edited ground, or more poses and lightings. Finished shards are
    kept. Flags override the config file, which overrides the preset. The defaults below are
    those of a new dataset, and follow --preset if it is given together with --help.

    Args:
        library: A directory created by `assets add`.
        dataset: A new directory, or a dataset to extend.
        config: A TOML or JSON file of settings, named like the flags, or another dataset.
        preset: paper: the settings of the SIDNet paper. photo: tuples that resemble photographs.
        new_test_tuples: Let new assets and edited ground change the test tuples too.
        print_config: Plan nothing; print the value of every setting as JSON.
    """
    from assets_manifest.library import Library
    from datagen.dataset.planner import plan_dataset, resolve_settings

    overrides = dict(PRESETS[preset]) if preset else {}
    if config:
        overrides |= read_settings_file(config)
    overrides |= settings.model_dump(exclude_none=True)
    if print_config:
        return print_json(resolve_settings(dataset, overrides))
    retain_freed_memory()
    result = plan_dataset(Library(library), dataset, overrides, new_test_tuples=new_test_tuples)
    print_plan_summary(result)


def print_plan_summary(result: "PlanResult") -> None:
    from datagen.dataset.cost_model import estimate_core_seconds, estimate_disk_bytes
    from datagen.dataset.metadata import PANORAMAS_DIRECTORY_NAME
    from datagen.dataset.plan import ENGINES
    from datagen.dataset.plan_summary import count_tuples
    from datagen.rendering.throughput import estimate_wall_seconds

    metadata, previous_shard_count = result
    active_mask = metadata.active_shard_mask
    renders = format_count(metadata.count_renders(active_mask), "render")
    splits = ", ".join(
        f"{metadata.count_renders(metadata.get_split_mask(split)):,} {split}"
        for split in ("train", "test")
    )
    print(f"Planned {renders} ({splits}) in {format_count(int(active_mask.sum()), 'shard')}.")
    tuple_counts = count_tuples(metadata, active_mask)
    splits = ", ".join(f"{count:,} {split}" for split, count in tuple_counts.items())
    print(f"They give {format_count(sum(tuple_counts.values()), 'usable tuple')} ({splits}).")
    if previous_shard_count:
        new_mask = active_mask.copy()
        new_mask[:previous_shard_count] = False
        print(f"New: {format_count(metadata.count_renders(new_mask), 'render')}.")
    for engine in ENGINES:
        if render_count := metadata.count_renders(active_mask & metadata.get_engine_mask(engine)):
            print(f"Engine: {engine}, for {format_count(render_count, 'render')}.")
    panorama_paths = (metadata.directory / PANORAMAS_DIRECTORY_NAME).glob("*/*")
    panorama_size = format_size(sum(path.stat().st_size for path in panorama_paths))
    print(f"The dataset's copies of the panoramas take {panorama_size}.")
    if (missing_mask := metadata.find_missing_mask()).any():
        duration = format_duration(estimate_core_seconds(metadata)[missing_mask].sum())
        size = format_size(estimate_disk_bytes(metadata)[missing_mask].sum())
        print(f"Estimate for what is left: {duration} of one CPU core, {size} of disk.")
        for node, wall_s in estimate_wall_seconds(metadata).items():
            print(f"At the rate last measured on {node}: {format_duration(wall_s)}.")
