"""Inferring asset ids and groups from file names."""

import hashlib
import re
import unicodedata
from collections.abc import Container
from itertools import dropwhile
from pathlib import Path, PurePath, PureWindowsPath

from assets_manifest.schema import Asset, Model

MAX_SLUG_LENGTH = 90
# Default file names of download sites and exporters. The directory name identifies such a file.
GENERIC_FILE_NAME = re.compile(
    r"scene|model|mesh|untitled|source|export|textured(_output|mesh)?|gltf|obj|fbx"
)
WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
RESOLUTION_TOKEN = re.compile(r"_(\d{1,3}k|\d{3,5}x\d{3,5})(?=_|$)")
# Words that identify no location. A number after only such words does, as in "img_0042".
GENERIC_WORD = re.compile(
    r"(img|image|dscf?|pano(rama)?|hdri?|exr|env(map|ironment)?|map|sky|scene|place|site|location"
    r"|day|sun|indoor|outdoor|the|train|val|test|[a-z]{0,2})(\d+[a-z]?)?"
)
# Weather, times of day and versions: what differs between the captures of one location.
CONDITION_WORD = re.compile(
    r"clear|partly|sunny|cloudy|overcast|misty|foggy|rainy?|puresky|sunrise|sunset|dawn|dusk"
    r"|twilight|early|late|(mid)?(morning|afternoon|day|night)?|noon|evening|moon(rise|lit|less)?"
    r"|copy|hdr|exr"
)
SHOT_NUMBER = re.compile(r"\d\d?d?")
MODEL_VARIANT_SUFFIX = re.compile(
    r"(_(rigged|posed|static|animated|facial|[ta]_?pose|pose_?\d+|lod_?\d|(low|high)_?(poly|res)?"
    r"|draco|meshopt|optimized|compressed|copy|v\d+|idle|(walk|runn?|stand|sitt?)(ing)?))+$"
)
# The naming schemes of VALID, Renderpeople and Rocketbox. Group 1 identifies the person.
PERSON_PATTERNS = (
    re.compile(r"((?:x_)?(?:aian|asian|black|hispanic|mena|nhpi|white)_[fm]_\d+)(?:_|$)"),
    re.compile(r"^(rp_[a-z]+)_(?:posed|rigged|animated)"),
    re.compile(r"((?:fe)?male_(?:adult|child)_\d+)(?:_|$)"),
)


def slugify(text: str) -> str:
    """Return lower-case ASCII words joined by "_". A short hash replaces non-ASCII letters."""
    unaccented = _fold_text(text)
    tokens = re.findall(r"[a-z0-9]+", unaccented)
    if not tokens or any(char.isalpha() and not char.isascii() for char in unaccented):
        tokens.append(hashlib.sha256(unaccented.encode(errors="replace")).hexdigest()[:6])
    return "_".join(tokens)[:MAX_SLUG_LENGTH].rstrip("_")


def split_words(name: str) -> list[str]:
    """Return the words of `name`, which may be in CamelCase, in lower case and without accents."""
    words = WORD_BOUNDARY.split(unicodedata.normalize("NFC", name))
    return [unicodedata.normalize("NFC", _fold_text(word)) for word in words if word] or [
        slugify(name)
    ]


def get_source_name(path: PurePath) -> str:
    """Return the file's stem or, if that is generic, the name of a parent directory."""
    names = [path.stem, *(parent.name for parent in path.parents[:2])]
    return next(
        (name for name in names if name and not GENERIC_FILE_NAME.fullmatch(slugify(name))),
        path.stem,
    )


def infer_asset_name(path: Path) -> str:
    return slugify(get_source_name(path.absolute()))


def make_unique_id(name: str, sha256: str, existing_ids: Container[str]) -> str:
    return f"{name}-{sha256[:8]}" if name in existing_ids else name


def strip_resolution(name: str) -> str:
    """Remove tokens such as "_4k" and "_2048x1024"."""
    return RESOLUTION_TOKEN.sub("", name)


def infer_location_group(name: str) -> str:
    """Map "kloofendal_43d_clear_4k" and "KloofendalOvercast" to "kloofendal"."""
    words = _normalize_name(name).split("_")
    is_serial = not infer_location_prefixes(name) and any(
        GENERIC_WORD.fullmatch(word) for word in words if not SHOT_NUMBER.fullmatch(word)
    )
    while len(words) > 1 and (
        CONDITION_WORD.fullmatch(words[-1]) or (SHOT_NUMBER.fullmatch(words[-1]) and not is_serial)
    ):
        words.pop()
    return "_".join(words)


def infer_location_prefixes(name: str) -> list[str]:
    """Return the prefixes of `name` from its first distinctive word on, the shortest first.

    "sunny_zwartkops_curve" gives "zwartkops" and "zwartkops_curve"; "img_0042" gives none.
    """
    words = list(
        dropwhile(
            lambda word: GENERIC_WORD.fullmatch(word) or CONDITION_WORD.fullmatch(word),
            _normalize_name(name).split("_"),
        )
    )
    return ["_".join(words[: count + 1]) for count in range(len(words))]


def infer_person_group(name: str) -> str:
    """Map "asian_f_1_casual" and "Asian_F_1_Busi" to "asian_f_1"."""
    name = _normalize_name(name)
    for pattern in PERSON_PATTERNS:
        if match := pattern.search(name):
            return match[1]
    return MODEL_VARIANT_SUFFIX.sub("", name)


def get_asset_source_name(asset: Asset) -> str:
    """Return the name of the asset's file, which unlike its id has the original letter case."""
    return get_source_name(PureWindowsPath(asset.file))  # splits at both kinds of separator


def infer_subject(asset: Asset) -> str:
    """Return the person or location that the asset's file name states, whatever its group is."""
    infer_group = infer_person_group if isinstance(asset, Model) else infer_location_group
    return infer_group(get_asset_source_name(asset))


def _normalize_name(name: str) -> str:
    return strip_resolution("_".join(split_words(name)))


def _fold_text(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return "".join(char for char in decomposed if not unicodedata.combining(char))
