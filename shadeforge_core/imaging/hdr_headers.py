"""What the header of a Radiance or OpenEXR file says about the meaning of its pixels.

Each such field is either represented in a PixelEncoding, or raises an error that names it.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import OpenImageIO as oiio

from shadeforge_core.errors import InvalidImageError
from shadeforge_core.imaging.primaries import (
    ACES_AP0,
    CIE_XYZ,
    INTEROP_PRIMARIES,
    REC_709,
    Chromaticities,
    are_valid_chromaticities,
)

RADIANCE_MAGIC = b"#?"
MAX_RADIANCE_HEADER_BYTES = 1 << 20
RADIANCE_HEADER = re.compile(
    rb"(.*?)\n\r?\n([-+][XY]) +(\d{1,9}) +([-+][XY]) +(\d{1,9})[ \r]*\n", re.DOTALL
)
XYZE_FORMAT = "32-bit_rle_xyze"
RGBE_FORMAT = "32-bit_rle_rgbe"

RGB_CHANNEL_NAMES = (("r", "g", "b"), ("red", "green", "blue"))
LUMINANCE_CHROMA_NAMES = ("y", "ry", "by")
# Names of a part or a layer, in lower case.
MAIN_LAYER_NAME = re.compile(r"(.*\.)?(|rgba?|beauty|combined|color|image|subimage\d+)")
DATA_LAYER_NAME = re.compile(
    r"(.*[._ ])?([znp]|z?depth|mist|normals?|position|vector|motion|uv|albedo|alpha|mask|crypto.*)"
)


@dataclass(frozen=True)
class PixelEncoding:
    """How to get radiance from the values that OpenImageIO reads."""

    part_index: int = 0
    channel_indices: tuple[int, ...] = (0, 1, 2)
    """Of red, green and blue; of Y, RY and BY; or of luminance alone."""
    is_luminance_chroma: bool = False
    chromaticities: Chromaticities = REC_709
    channel_gains: tuple[float, ...] = (1.0, 1.0, 1.0)
    is_bottom_up: bool = False
    is_mirrored: bool = False


class RadianceHeader(NamedTuple):
    encoding: PixelEncoding
    size_bytes: int
    standard_header: bytes
    """The header of an RGBE file with the same pixel data, which OpenImageIO can read."""


def read_radiance_header(path: Path) -> RadianceHeader | None:
    """Return None unless `path` begins with a complete Radiance header."""
    with path.open("rb") as stream:
        if stream.read(len(RADIANCE_MAGIC)) != RADIANCE_MAGIC:
            return None
        if not (match := RADIANCE_HEADER.match(stream.read(MAX_RADIANCE_HEADER_BYTES))):
            return None
    text, row_axis, height, column_axis, width = (part.decode("latin1") for part in match.groups())
    if (row_axis[1], column_axis[1]) != ("Y", "X"):
        raise InvalidImageError(
            f"{path} has the scan order {row_axis} {column_axis}, which stores columns. "
            "Export it in rows (-Y +X)."
        )
    # Indented lines are the history of the files that this one was made from.
    fields = re.findall(r"^([A-Z]+)=[ \t]*(.*?)\s*?$", text, re.MULTILINE)
    chromaticities, channel_gains = _parse_radiance_fields(fields, path)
    encoding = PixelEncoding(
        chromaticities=chromaticities,
        channel_gains=channel_gains,
        is_bottom_up=row_axis == "+Y",
        is_mirrored=column_axis == "-X",
    )
    standard_header = f"#?RADIANCE\nFORMAT={RGBE_FORMAT}\n\n-Y {height} +X {width}\n".encode()
    return RadianceHeader(encoding, len(RADIANCE_MAGIC) + match.end(), standard_header)


def _parse_radiance_fields(
    fields: list[tuple[str, str]], path: Path
) -> tuple[Chromaticities, tuple[float, ...]]:
    """Return the chromaticities, and the gains that undo EXPOSURE and COLORCORR."""
    chromaticities: Chromaticities = REC_709
    gains = [1.0, 1.0, 1.0]
    for name, value in fields:
        error = InvalidImageError(
            f"{path} has the header line {name}={value}, so it is not a linear equirectangular "
            "RGBE or XYZE image. Export it as one, or remove the line if it is wrong."
        )
        if (name == "FORMAT" and value not in (RGBE_FORMAT, XYZE_FORMAT)) or (
            name == "VIEW" and "-vt" in value
        ):
            raise error
        if name not in ("EXPOSURE", "COLORCORR", "PRIMARIES", "GAMMA", "PIXASPECT"):
            continue
        try:
            numbers = [float(number) for number in value.split()]
        except ValueError:
            raise error from None
        if not any(numbers):  # several programs write zeros for a field that is not set
            continue
        if name == "PRIMARIES":
            chromaticities = _validate_chromaticities(tuple(numbers), path)
        elif name in ("GAMMA", "PIXASPECT"):
            if not math.isclose(numbers[0], 1, abs_tol=0.01):
                raise error
        else:
            factors = numbers * 3 if name == "EXPOSURE" else numbers
            if len(factors) != 3 or not all(1e-30 < factor < 1e30 for factor in factors):
                raise error
            gains = [gain / factor for gain, factor in zip(gains, factors, strict=True)]
    return CIE_XYZ if ("FORMAT", XYZE_FORMAT) in fields else chromaticities, tuple(gains)


class _ColorLayer(NamedTuple):
    name: str
    part_index: int
    channel_indices: tuple[int, ...]
    is_luminance_chroma: bool


def read_exr_encoding(source: oiio.ImageInput, path: Path) -> PixelEncoding:
    """Select the color layer among all parts, and seek `source` to its part."""
    specs: list[oiio.ImageSpec] = []
    while source.seek_subimage(len(specs), 0):
        specs.append(source.spec(len(specs)))
    source.geterror()
    layer = _select_color_layer(specs, path)
    source.seek_subimage(layer.part_index, 0)
    spec = specs[layer.part_index]
    unsupported_features = {
        "deep samples": spec.deep,
        "the cube-map layout (envmap)": "cube"
        in spec.get_string_attribute("textureformat").lower(),
        "a pixelAspectRatio other than 1": not math.isclose(
            spec.get_float_attribute("PixelAspectRatio", 1.0), 1, abs_tol=0.01
        ),
        "integer color channels": any(
            spec.channelformat(index) == oiio.UINT for index in layer.channel_indices
        ),
    }
    for feature, is_present in unsupported_features.items():
        if is_present:
            raise InvalidImageError(
                f"{path} has {feature}. Export it as equirectangular float RGB."
            )
    return PixelEncoding(
        part_index=layer.part_index,
        channel_indices=layer.channel_indices,
        is_luminance_chroma=layer.is_luminance_chroma,
        chromaticities=_get_exr_chromaticities([spec, specs[0]], path),
    )


def _select_color_layer(specs: list[oiio.ImageSpec], path: Path) -> _ColorLayer:
    layers = [layer for index, spec in enumerate(specs) for layer in _list_layers(index, spec)]
    if len(layers) > 1 or len(specs) > 1:
        layers = [layer for layer in layers if not DATA_LAYER_NAME.fullmatch(layer.name)]
    layers = [layer for layer in layers if len(layer.channel_indices) == 3] or layers
    layers = [layer for layer in layers if MAIN_LAYER_NAME.fullmatch(layer.name)] or layers
    if not layers:
        names = ", ".join(name for spec in specs for name in spec.channelnames)
        raise InvalidImageError(f"{path} has no color layer, only the channels {names}.")
    if len(layers) > 1:
        names = ", ".join(layer.name or "(unnamed)" for layer in layers)
        raise InvalidImageError(f"{path} has several color layers ({names}). Export only one.")
    return layers[0]


def _list_layers(part_index: int, spec: oiio.ImageSpec) -> list[_ColorLayer]:
    """Return the groups of a part's channels that may hold color or luminance."""
    part_name = spec.get_string_attribute("name").lower()
    channels_by_layer: dict[str, dict[str, int]] = {}
    for index, full_name in enumerate(spec.channelnames):
        layer_name, _, channel_name = full_name.lower().rpartition(".")
        channels_by_layer.setdefault(layer_name or part_name, {})[channel_name] = index
    layers = []
    for layer_name, channels in channels_by_layer.items():
        for names in (*RGB_CHANNEL_NAMES, LUMINANCE_CHROMA_NAMES, ("y",), ("r",)):
            is_gray = len(names) == 1
            if channels.keys() - {"a"} == {*names} if is_gray else channels.keys() >= {*names}:
                indices = tuple(channels[name] for name in names)
                is_chroma = names == LUMINANCE_CHROMA_NAMES
                layers.append(_ColorLayer(layer_name, part_index, indices, is_chroma))
                break
    return layers


def _get_exr_chromaticities(specs: list[oiio.ImageSpec], path: Path) -> Chromaticities:
    """Read the color tags of the first of `specs` that has any."""
    for spec in specs:
        if spec.get_int_attribute("acesImageContainerFlag"):
            return ACES_AP0
        interop_id = spec.get_string_attribute("colorInteropID")
        match = re.fullmatch(r"lin_(\w+)_(scene|display)", interop_id)
        if match and match[1] in INTEROP_PRIMARIES:
            return INTEROP_PRIMARIES[match[1]]
        if interop_id not in ("", "unknown", "data"):
            raise InvalidImageError(
                f"{path} has the colorInteropID {interop_id}, which is not a known linear color "
                "space. Export it as linear Rec.709."
            )
        if chromaticities := spec.getattribute("chromaticities"):
            return _validate_chromaticities(chromaticities, path)
    return REC_709


def _validate_chromaticities(chromaticities: Chromaticities, path: Path) -> Chromaticities:
    if not are_valid_chromaticities(chromaticities):
        raise InvalidImageError(f"{path} states impossible primaries. Export it again, as Rec.709.")
    return chromaticities
