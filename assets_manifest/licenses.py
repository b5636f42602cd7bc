"""Classifying an asset's license text."""

import re

from assets_manifest.schema import Asset

# A render is a derivative work, so the NoDerivatives licenses also prohibit its distribution.
RESTRICTED_TERMS = re.compile(
    r"\b(all rights reserved|proprietary|confidential|editorial|(personal|internal|private) use"
    r"|(no|non|not|never|don t)( (be|for|to|public|publicly))* ?(re ?)?distribut\w*|no ?deriv\w*"
    r"|(re)?distribution (is )?(forbidden|prohibited|not)|do not share|by( nc)? nd)\b"
)
NON_COMMERCIAL_TERMS = re.compile(r"\b(by nc|non ?commercial)\b")
# Open and Creative Commons licenses, by their SPDX ids and common names. Any further word, as in
# "MIT, research only", may be a restriction.
OPEN_LICENSE_NAME = re.compile(
    r"\b(cc ?0|cc ?by|(cc|creative commons) (attribution|zero)|public domain|cc pddc|unlicense|mit"
    r"|apache|0?bsd|isc|zlib|[al]?gpl(v\d)?|mpl|odbl|pddl|odc by)\b"
)
LICENSE_WORD = re.compile(
    rf"{OPEN_LICENSE_NAME.pattern}|\b(v?\d+|sa|nc|share ?alike|non ?commercial|clause|licen[cs]e"
    r"|version|international|universal|unported|dedication|creative commons"
    r"|only|later|the|or|and)\b"
)
URL = re.compile(r"https?://\S+")


def has_unknown_license(asset: Asset) -> bool:
    return _normalize_license(asset) in ("", "unknown")


def has_unrecognized_license(asset: Asset) -> bool:
    """Return whether the license is stated, but neither its text nor a mark settles sharing."""
    is_settled = asset.redistributable is not None or is_restricted(asset)
    if is_settled or has_unknown_license(asset):
        return False
    name = _normalize_license(asset.replace(licence=URL.sub("", asset.licence)))
    return not OPEN_LICENSE_NAME.search(name) or bool(LICENSE_WORD.sub("", name).strip())


def is_non_commercial(asset: Asset) -> bool:
    return bool(NON_COMMERCIAL_TERMS.search(_normalize_license(asset)))


def is_restricted(asset: Asset) -> bool:
    """Return whether renders must not be distributed. `redistributable` overrides the license."""
    if asset.redistributable is not None:
        return not asset.redistributable
    return bool(RESTRICTED_TERMS.search(_normalize_license(asset)))


def _normalize_license(asset: Asset) -> str:
    """Return the license as lower-case words without punctuation."""
    return " ".join(re.findall(r"[^\W_]+", asset.licence.casefold()))
