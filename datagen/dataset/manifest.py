"""The schemas of dataset.json and ground.json. Field names are stored keys."""

from functools import cached_property

from pydantic import Field, field_serializer

from assets_manifest.schema import AssetId, Ground, Model, Panorama
from datagen.dataset.config import DatasetSettings
from datagen.dataset.digests import compute_digest
from shadeforge_core.config import FrozenModel


class AssetEntry(FrozenModel):
    validation: bool = False
    """Whether the asset is held out of the training tuples."""
    retired: bool = False
    """Whether the asset has since changed or left the library. Its files are kept but unused."""


class ModelEntry(AssetEntry):
    asset: Model

    @cached_property
    def key(self) -> str:
        """A digest that changes when the model's renders would."""
        return compute_digest(self.asset.id, self.asset.split, self.asset.get_appearance_key())


class PanoramaEntry(AssetEntry):
    asset: Panorama

    @cached_property
    def key(self) -> str:
        """A digest that changes when the panorama's radiance or split does."""
        asset = self.asset
        return compute_digest(asset.id, asset.split, asset.sha256, asset.exposure_ev)


class ImportOrigin(FrozenModel):
    """The external dataset that a dataset was imported from."""

    layout: str
    """The name of its format."""
    lists: str
    """A digest of its training and test lists."""


class DatasetManifest(FrozenModel):
    """The settings, and the assets that the plan refers to by index."""

    format: int = 2
    settings: DatasetSettings
    library: str
    """The library's path, relative to the dataset. Only rendering needs the library."""
    models: tuple[ModelEntry, ...] = ()
    panoramas: tuple[PanoramaEntry, ...] = ()
    test_shards: int = 0
    """Test tuples use only the plan's shards with an index below this."""
    imported: ImportOrigin | None = None
    """If set, `library` is the source directory of the import, and nothing can be rendered."""

    @field_serializer("format")
    def _get_required_format(self, _: int) -> int:
        settings = self.settings
        return 2 if settings.is_framed or settings.motion or settings.sensor else 1


class GroundAnnotations(FrozenModel):
    """The ground polygons that figures are placed on, by panorama id."""

    format: int = 1
    panoramas: dict[AssetId, Ground] = Field(default_factory=dict)
