"""The data card of an export: README.md, and the same information as card.json."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from typing import Any

from assets_manifest.licenses import (
    has_unknown_license,
    has_unrecognized_license,
    is_non_commercial,
    is_restricted,
)
from assets_manifest.schema import Asset
from datagen.dataset.metadata import DatasetMetadata, ViewConfig
from datagen.dataset.statistics import DatasetStatistics
from datagen.formats.exporter import Exporter
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.text import format_names

CARD_FILE_NAME = "README.md"
CARD_JSON_FILE_NAME = "card.json"
# The other settings describe shadeforge's renderer, which did not make an imported dataset.
IMPORTED_SETTING_NAMES = {"size", "fov_x_deg", "placement", "background"}
# Excludes the fields that hold local paths.
PUBLIC_ASSET_FIELDS = {"id", "split", "group", "lighting", "licence", "credit", "sha256"}
LICENSE_NOTES = (
    (is_restricted, "Do not redistribute these files. They show restricted assets"),
    (has_unknown_license, "Check before sharing: the license of some assets is unknown"),
    (is_non_commercial, "Some assets are licensed for non-commercial use only"),
)


def get_license_notes(statistics: DatasetStatistics) -> Iterator[str]:
    for predicate, text in LICENSE_NOTES:
        if asset_ids := [asset.id for asset in statistics.assets if predicate(asset)]:
            yield f"{text} ({format_names(asset_ids)})."
    ids_by_license = defaultdict(list)
    for asset in filter(has_unrecognized_license, statistics.assets):
        ids_by_license[asset.licence].append(asset.id)
    for license_text, asset_ids in ids_by_license.items():
        yield (
            f'Check before sharing: "{license_text}" is not a recognized open license '
            f"({format_names(asset_ids)})."
        )


def get_public_settings(
    metadata: DatasetMetadata, view_config: ViewConfig | None = None
) -> dict[str, object]:
    """Return the settings that describe the tuples, when they are composed with `view_config`."""
    camera, placement, background, sensor = view_config or metadata.view_config
    names = IMPORTED_SETTING_NAMES if metadata.is_imported else None
    view_settings: dict[str, object] = {
        "fov_x_deg": camera.fov_x_deg,
        "placement": placement,
        "background": background,
    }
    if metadata.settings.sensor:
        view_settings["sensor"] = sensor
    if metadata.settings.is_framed:  # each pose has its own field of view
        return metadata.settings.model_dump(exclude={"fov_x_deg"})
    return metadata.settings.model_dump(include=names) | view_settings


def format_redistribution(asset: Asset) -> str:
    return "no" if is_restricted(asset) else "yes" if asset.redistributable else "see license"


def write_data_card(
    exporter: Exporter[Any], statistics: DatasetStatistics, notes: Sequence[str]
) -> None:
    """Write both files. All text from users and their files is escaped."""
    settings = get_public_settings(exporter.metadata, exporter.view_config)
    generator = f"shadeforge {version('shadeforge')}"
    is_imported = exporter.metadata.is_imported
    origin = "imported from another dataset" if is_imported else "rendered from 3D models"
    blocks = [
        "# Data card",
        f"{statistics.tuple_count:,} tuples for image harmonization, {origin} and exported by "
        f"{generator}. A tuple shows one figure twice on one backdrop: under the backdrop's own "
        "light (the target), and under another (the composite). These are renders, not photos.",
        *(f"> {_escape_markdown(note)}" for note in notes),
        "## Counts",
        _format_table(*statistics.format_table()),
        "The class is that of the target's panorama. Unless it was set manually, it was inferred "
        "from the panorama's name and pixels.",
        "## Files",
        exporter.description,
        "## Settings",
        _format_table(
            ("Setting", "Value"), *((key, str(value)) for key, value in settings.items())
        ),
        "## Assets",
        "The images are derived from these assets, whose licenses apply to them.",
        _format_asset_table("Model", statistics.models),
        _format_asset_table("Panorama", statistics.panoramas),
    ]
    card = {
        "format": 1,
        "maker": generator,
        "tuples": statistics.tuple_counts,
        "settings": settings,
        "notes": list(notes),
        "models": list(map(_get_public_fields, statistics.models)),
        "panoramas": list(map(_get_public_fields, statistics.panoramas)),
    }
    directory = exporter.output_directory
    write_bytes_atomic(directory / CARD_JSON_FILE_NAME, json.dumps(card, indent=1).encode())
    markdown = "\n\n".join(blocks) + "\n"
    write_bytes_atomic(directory / CARD_FILE_NAME, markdown.encode(errors="replace"))


def _get_public_fields(asset: Asset) -> dict[str, object]:
    redistributable = False if is_restricted(asset) else asset.redistributable
    return asset.model_dump(include=PUBLIC_ASSET_FIELDS) | {"redistributable": redistributable}


def _format_asset_table(title: str, assets: Sequence[Asset]) -> str:
    rows = (
        (asset.id, asset.split, asset.licence, asset.credit, format_redistribution(asset))
        for asset in assets
    )
    return _format_table((title, "Split", "License", "Credit", "Redistributable"), *rows)


def _format_table(*rows: Iterable[str]) -> str:
    header, *body = (list(map(_escape_markdown, row)) for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def _escape_markdown(text: str) -> str:
    """Return `text` as one line without active Markdown or HTML syntax."""
    line = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    # An underscore inside a word is literal, and leaving it unescaped keeps ids searchable.
    line = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    return html.escape(line, quote=False)
