"""A client for Poly Haven's catalog of HDR panoramas."""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from assets_manifest.config import POLYHAVEN_API_URL, PanoramaFormat, PanoramaQuery, Resolution
from assets_manifest.download import Downloader, RemoteFile
from assets_manifest.errors import UnexpectedResponseError
from assets_manifest.schema import LightingClass
from assets_manifest.sites import cluster_sites
from shadeforge_core.config import format_validation_error
from shadeforge_core.errors import InvalidArgumentError

LICENSE = "CC0-1.0"
CREDIT = "Poly Haven (polyhaven.com)"
PURE_SKY_CATEGORY = "Pure Skies"
# Names become file names, so they contain no path separator and do not start with a dot.
VALID_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,79}")
CATALOG_ENDPOINT = "/assets?type=hdris"

Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]


class CatalogAttributes(BaseModel):
    time_of_day: str | None = None
    weather: str | None = None
    environment: str | None = None
    pure_sky: bool | None = None
    """Poly Haven has replaced this by PURE_SKY_CATEGORY. A mirror may still send it."""


class CatalogEntry(BaseModel):
    """One value of the /assets response."""

    category: str | None = None
    attributes: CatalogAttributes = CatalogAttributes()
    coords: tuple[Latitude, Longitude] | None = None

    @field_validator("coords", mode="wrap")
    @classmethod
    def _drop_invalid_coords(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Treat a malformed value, or the placeholder (0, 0), as unknown."""
        try:
            coordinates_deg = validate(value)
        except ValidationError:
            return None
        return None if coordinates_deg == (0, 0) else coordinates_deg

    @property
    def lighting(self) -> LightingClass | None:
        """The lighting class, or None if the attributes do not determine it (partly cloudy)."""
        attributes = self.attributes
        if attributes.environment == "indoor":
            return "indoor"
        if attributes.time_of_day == "night":
            return "night"
        if attributes.weather in ("overcast", "fog", "storm", "rain"):
            return "cloudy"
        if attributes.time_of_day in ("sunrise", "sunset", "dusk"):
            return "sunrise_sunset"
        return "sunny" if attributes.time_of_day and attributes.weather == "clear" else None

    @property
    def is_pure_sky(self) -> bool:
        return (self.category or "").startswith(PURE_SKY_CATEGORY) or bool(self.attributes.pure_sky)

    def matches_filters(self, query: PanoramaQuery) -> bool:
        return (
            (query.pure_skies or not self.is_pure_sky)
            and (not query.time_of_day or self.attributes.time_of_day in query.time_of_day)
            and (not query.weather or self.attributes.weather in query.weather)
        )


class FilesResponse(BaseModel):
    """The /files response."""

    hdri: dict[str, dict[str, RemoteFile]] = {}
    """Files by resolution, then by format."""


type Catalog = dict[str, CatalogEntry]


class PolyHavenClient:
    def __init__(self, downloader: Downloader, api_url: str = POLYHAVEN_API_URL) -> None:
        self._downloader = downloader
        self._api_url = api_url.rstrip("/")

    def search_panoramas(self, query: PanoramaQuery) -> Catalog:
        """Return all matches, ignoring `query.limit`. Every prefix is balanced by lighting."""
        endpoint = CATALOG_ENDPOINT
        if not query.names and query.environment != "any":
            endpoint += f"&environment={query.environment}"
        entries = self._fetch_validated(endpoint, dict[str, CatalogEntry])
        catalog = {name: entry for name, entry in entries.items() if VALID_NAME.fullmatch(name)}
        if query.names:
            return _select_by_name(catalog, query.names)
        return _interleave_lighting_classes(
            {name: entry for name, entry in catalog.items() if entry.matches_filters(query)}
        )

    def fetch_sites(self) -> dict[str, str]:
        """Return `cluster_sites` of the whole catalog, which does not depend on any query."""
        catalog = self._fetch_validated(CATALOG_ENDPOINT, dict[str, CatalogEntry])
        return cluster_sites({name: item.coords for name, item in catalog.items() if item.coords})

    def get_remote_file(
        self, name: str, resolution: Resolution, file_format: PanoramaFormat
    ) -> RemoteFile:
        files = self._fetch_validated(f"/files/{name}", FilesResponse).hdri
        if remote_file := files.get(resolution, {}).get(file_format):
            return remote_file
        available = ", ".join(key for key, formats in files.items() if file_format in formats)
        raise InvalidArgumentError(
            f"no {resolution} .{file_format} file exists (available: {available or 'none'}). "
            "Choose another `resolution` or `format`."
        )

    def _fetch_validated[Response](self, endpoint: str, schema: type[Response]) -> Response:
        url = self._api_url + endpoint
        try:
            return TypeAdapter(schema).validate_python(self._downloader.fetch_json(url))
        except ValidationError as error:
            raise UnexpectedResponseError(
                f"{url}: the response has an unexpected schema ({format_validation_error(error)})."
            ) from None


def _select_by_name(catalog: Catalog, requested_names: Sequence[str]) -> Catalog:
    """Look up `requested_names` case-insensitively."""
    canonical_names = {name.lower(): name for name in catalog}
    selected = {}
    for requested_name in requested_names:
        name = canonical_names.get(requested_name.lower())
        if name is None:
            raise InvalidArgumentError(
                f"Poly Haven has no panorama named {requested_name}. Use the last segment of its "
                "page's URL, such as noon_grass."
            )
        selected[name] = catalog[name]
    return selected


def _interleave_lighting_classes(catalog: Catalog) -> Catalog:
    """Shuffle deterministically, then order the entries round-robin by lighting class."""
    names_by_class = defaultdict(list)
    for name in sorted(catalog, key=lambda name: hashlib.sha256(name.encode()).digest()):
        names_by_class[catalog[name].lighting].append(name)
    interleaved = itertools.chain.from_iterable(itertools.zip_longest(*names_by_class.values()))
    return {name: catalog[name] for name in interleaved if name}
