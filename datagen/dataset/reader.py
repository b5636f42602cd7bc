"""The Python interface of a dataset: its renders, and its tuples as full frames."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, overload

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import ArrayLike, NDArray

from datagen.dataset.compositing import (
    OutputGrid,
    compose_layers,
    compute_frame_box,
    merge_figure_layers,
    prefilter_lighting,
    prefilter_surface,
    project_render_corners,
    stack_layers,
)
from datagen.dataset.errors import (
    CorruptImportError,
    EmptySplitError,
    NoGroundError,
    NoRendersError,
    NoShadowsError,
    NoSplitAssetsError,
)
from datagen.dataset.frame_encoding import (
    align_to_jpeg_blocks,
    encode_camera_frames,
    encode_plain_frames,
)
from datagen.dataset.image_formation import blur_figure, blur_shadow, defocus_backdrop, meter_gains
from datagen.dataset.imported import ImportedTupleIndex, ImportedTupleSampler
from datagen.dataset.labels import Labeler
from datagen.dataset.metadata import DatasetMetadata, ViewConfig
from datagen.dataset.sampler import (
    EpochSampler,
    RenderRef,
    TupleIndex,
    TupleSampler,
    TupleSpec,
    TupleSplit,
)
from datagen.dataset.shard import Passes, ShardReader, Surface
from datagen.dataset.tuple_slice import TupleSlice
from datagen.geometry.camera import RenderCamera
from datagen.geometry.equirect import rotate_panorama
from datagen.geometry.perspective import extract_perspective_view
from datagen.geometry.shadow_map import ShadowMap
from shadeforge_core.errors import InvalidArgumentError, UserError
from shadeforge_core.imaging.color import DisplayRGB, FloatArray, LinearRGB
from shadeforge_core.imaging.transforms import MIN_BILINEAR_SCALE, invert_alpha, resize_image

ShadowMode = Literal["layer", "target", "off"]
"""Whether a stored ground shadow is a separate layer, also darkens the target, or is not read."""

NO_SHADOW = np.empty((0, 0, 3), np.float32)  # not None, which torch's DataLoader cannot collate
PANORAMA_CACHE_SIZE = 128  # each memory map holds a file descriptor
SURFACE_CACHE_BYTES = 128 << 20


@dataclass(frozen=True, kw_only=True)
class Render(Passes):
    """The passes of one lighting, linear and cropped to the figure, with their metadata."""

    model: str
    model_yaw_deg: float
    panorama: str
    light_yaw_deg: float
    """The panorama's azimuth behind the figure."""
    lighting: str
    """The panorama's lighting class."""
    split: str
    framing: RenderCamera
    normals: FloatArray | None
    """Unit vectors: X to the right, Y away from the camera and Z up. None if not stored."""
    depth_m: FloatArray | None
    """The distance from the camera along Y; 0 outside the mask."""


class Sample(NamedTuple):
    """Full frames, (h, w, 3) float32. Display values are in 0..1; linear ones are unclipped.

    With a `sensor`, the linear fields have the lens blur, but not the exposure or the tone curve.
    """

    composite: DisplayRGB
    """The figure under a different lighting than the backdrop's."""
    target: DisplayRGB
    mask: FloatArray
    """(h, w): the figure's alpha."""
    background: DisplayRGB
    """Black under the figure, unless the dataset's `background` setting is "clean"."""
    albedo: LinearRGB
    """Premultiplied by `mask`."""
    shading: LinearRGB
    """The shading of `target`."""
    source_shading: LinearRGB
    """The shading of `composite`."""
    backdrop: LinearRGB
    """The view without the figure."""
    illumination: LinearRGB
    """The panorama at 128x64, centered on the azimuth that the figure was lit for."""
    model: str
    panorama: str
    lighting: str
    name: str
    foot_azimuth_deg: float
    foot_elevation_deg: float
    shadow: FloatArray
    """The fraction of the backdrop's linear light that the figure blocks. Empty if not stored."""
    source_panorama: str
    """The panorama that lights the figure in `composite`."""
    camera_matrix: FloatArray
    """(3, 3): maps camera space (x right, y down, z forward) to pixels, with centers at +0.5."""
    camera_to_world: FloatArray
    """(4, 4), in meters. The world has the panorama's axes, and its origin below the figure."""
    sun_direction: FloatArray
    """(3,): the unit vector to the sun in camera space; without a sun, to the sky's mean light."""
    sun_fraction: float
    """The sun's fraction of the flux above the horizon, or 0 without a sun."""
    spherical_harmonics: FloatArray
    """(9, 3): the radiance around the figure in camera space, including the sun and the floor."""
    normals: FloatArray
    """Unit vectors in camera space, and 0 outside the figure. Empty if not stored."""
    depth_m: FloatArray
    """(h, w): the camera-space z, and 0 outside the figure. Empty if not stored."""


class FileCache:
    """LRU caches of the images that tuples share, by panorama index and by shard index."""

    def __init__(self, metadata: DatasetMetadata) -> None:
        self._metadata = metadata
        self.get_backdrop: Callable[[int], LinearRGB] = lru_cache(PANORAMA_CACHE_SIZE)(
            lambda panorama: metadata.get_panorama_files(panorama).read_backdrop()
        )
        self.get_illumination: Callable[[int], LinearRGB] = lru_cache(PANORAMA_CACHE_SIZE)(
            lambda panorama: metadata.get_panorama_files(panorama).read_illumination()
        )
        surfaces: LRUCache[Any, Surface] = LRUCache(
            SURFACE_CACHE_BYTES, lambda surface: sum(image.nbytes for image in surface)
        )
        self.get_surface: Callable[[int], Surface] = cached(surfaces, lock=threading.Lock())(
            lambda shard: _read_shared_surface(metadata.get_shard_path(shard))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling the entries would copy the memory-mapped files.
        return type(self), (self._metadata,)


class Tuples:
    """A sequence with one `Sample` for each render whose view has ground."""

    def __init__(
        self,
        metadata: DatasetMetadata,
        split: TupleSplit,
        seed: int,
        shards: NDArray[np.integer],
        shadow: ShadowMode = "layer",
        view_config: ViewConfig | None = None,
    ) -> None:
        if shadow not in get_args(ShadowMode):
            raise ValueError(f"shadow is {shadow!r}, expected one of {get_args(ShadowMode)}")
        if shadow == "target" and not metadata.settings.shadows:
            raise NoShadowsError(f"{metadata.directory} stores no shadows.")
        if len(shards) and shards.max() >= metadata.shard_count:
            raise InvalidArgumentError(
                f"{metadata.directory} lacks shards that were requested: it has "
                f"{metadata.shard_count}, and index {shards.max()} is needed. "
                "It may be a different dataset."
            )
        self.metadata = metadata
        self.split = split
        self.seed = seed
        self.shards = shards
        self.shadow = shadow
        self.view_config = view_config or metadata.view_config
        index_type = ImportedTupleIndex if metadata.is_imported else TupleIndex
        sampler_type = ImportedTupleSampler if metadata.is_imported else TupleSampler
        self.tuple_index = index_type(metadata, split, shards, self.view_config)
        self._sampler = sampler_type(self.tuple_index)
        self._epoch_sampler = EpochSampler(len(self), seed)
        self._cache = FileCache(metadata)
        self._labeler = Labeler(metadata)

    def __len__(self) -> int:
        return len(self.tuple_index)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> TupleSlice: ...
    def __getitem__(self, index: int | slice) -> Sample | TupleSlice:
        if isinstance(index, slice):
            return TupleSlice(self, range(len(self))[index])
        return self.compose_sample(self.get_spec(index))

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def draw(self, number: int) -> Sample:
        """Return tuple `number` of an endless stream.

        Each epoch has a new order, new sources and new placements.
        """
        return self.compose_sample(self.draw_spec(number))

    def get_spec(self, index: int, epoch: int = 0) -> TupleSpec:
        """Return the random choices of `self[index]`, or new ones for each later `epoch`."""
        return self._sampler.sample_tuple_spec(self.seed, index, epoch)

    def draw_spec(self, stream_index: int) -> TupleSpec:
        """Return the random choices of `self.draw(stream_index)`."""
        self.check_not_empty()
        return self.get_spec(*self._epoch_sampler.locate_item(stream_index))

    def get_target(self, index: int) -> RenderRef:
        """Return the target render of `self[index]`, without reading a file."""
        return self.tuple_index.get_target(index)

    def check_not_empty(self) -> None:
        """Raise a UserError that names the cause if there are no tuples."""
        if not len(self):
            raise self._create_empty_error()

    @property
    def empty_reason(self) -> str:
        """The message of the error that `check_not_empty` raises."""
        return str(self._create_empty_error())

    def read_surface(self, spec: TupleSpec) -> Surface:
        """Return the read-only mask and albedo of the tuple's pose."""
        return self._cache.get_surface(spec.target.shard)

    def read_passes(self, spec: TupleSpec, render: RenderRef, *, shadow: bool = False) -> Passes:
        """Return the passes of `spec.target` or `spec.source`.

        Both get the target's surface, so that they differ only in illumination.
        """
        path = self.metadata.get_shard_path(render.shard)
        with ShardReader(path, self.read_surface(spec)) as reader:
            return reader.read_passes(render.lighting, shadow=shadow)

    def read_backdrop(self, spec: TupleSpec, size: tuple[int, int]) -> LinearRGB:
        """Return the view without the figure, at a `size` with the frame's aspect ratio."""
        if isinstance(self._sampler, ImportedTupleSampler):
            view = self._sampler.get_view(spec.panorama, spec.yaw_deg)
            return LinearRGB(np.ascontiguousarray(resize_image(view, *size)[..., :3]))
        camera = replace(spec.placement.camera, width_px=size[0], height_px=size[1])
        view = extract_perspective_view(self._cache.get_backdrop(spec.panorama), camera)
        return defocus_backdrop(view, spec)

    def read_illumination(self, spec: TupleSpec) -> LinearRGB:
        """Return the panorama at 128x64, centered on the azimuth behind the figure."""
        panorama = self._cache.get_illumination(spec.panorama)
        return LinearRGB(rotate_panorama(panorama, spec.yaw_deg))

    def compose_sample(self, spec: TupleSpec) -> Sample:
        """Compose a tuple in the pixel grid of the full frame."""
        frame_size = spec.placement.camera.size_px
        target = self.read_passes(spec, spec.target, shadow=self.shadow != "off")
        source = self.read_passes(spec, spec.source)
        backdrop = self.read_backdrop(spec, frame_size)
        shadow = _project_shadow(target, spec)

        # Outside the render's bounding box the figure's layers are 0, and need no sampling.
        corners = project_render_corners(spec)
        box = compute_frame_box(corners, frame_size)
        if spec.capture:
            box = align_to_jpeg_blocks(box, frame_size)
        scale = np.ptp(corners[:, 1]) / spec.render_camera.height_px
        size = np.multiply(spec.render_camera.size_px, min(1.0, scale / MIN_BILINEAR_SCALE))
        width, height = np.ceil(size).astype(int).tolist()
        prefilter = partial(resize_image, width=width, height=height)
        figure = merge_figure_layers(
            prefilter_surface((target.mask, target.albedo), prefilter),
            prefilter_lighting(target, prefilter),
            prefilter_lighting(source, prefilter),
        )
        composition = compose_layers(
            stack_layers([blur_figure(figure, spec)], [backdrop]),
            [spec],
            OutputGrid.from_frame_box(box),
        )
        mask = composition.mask[0, 0]

        def expand_layer(layer: FloatArray) -> LinearRGB:
            frame = np.zeros(backdrop.shape[:2] + layer.shape[2:], np.float32)
            frame[box] = layer
            return LinearRGB(frame)

        shadowed = LinearRGB(backdrop * (1 - shadow)) if self.shadow == "target" else None
        illumination = self.read_illumination(spec)
        if spec.capture:
            gains = meter_gains(figure, illumination, spec)
            frames = encode_camera_frames(composition, box, backdrop, shadowed, spec.capture, gains)
        else:
            frames = encode_plain_frames(composition, box, backdrop, shadowed)
        composite, target_image, background = frames
        if self.view_config.background == "masked":
            background[box] *= invert_alpha(mask)
        panorama = self.metadata.get_panorama(spec.panorama)
        frame_mask = expand_layer(mask)
        normals, depth_m = self._labeler.project_geometry(
            spec, self.read_surface(spec), prefilter, frame_mask
        )
        return Sample(
            composite=composite,
            target=target_image,
            mask=frame_mask,
            background=background,
            albedo=expand_layer(_to_image(composition.albedo)),
            shading=expand_layer(_to_image(composition.target.shading)),
            source_shading=expand_layer(_to_image(composition.source.shading)),
            backdrop=backdrop,
            illumination=illumination,
            model=self.metadata.get_model(spec.target.shard).id,
            panorama=panorama.id,
            lighting=panorama.lighting,
            name=spec.name,
            foot_azimuth_deg=spec.placement.foot_azimuth_deg,
            foot_elevation_deg=spec.placement.foot_elevation_deg,
            shadow=shadow,
            normals=normals,
            depth_m=depth_m,
            **self._labeler.compute_labels(spec),
        )

    def _create_empty_error(self) -> UserError:
        prefix = f"{self.metadata.directory} has no {self.split} tuples:"
        if self.metadata.is_imported:
            return CorruptImportError(
                f"{prefix} the source lists none, or the import did not finish."
            )
        if self.split == "val":
            return EmptySplitError(
                f"{prefix} it is too small to hold any out, or they are not rendered yet."
            )
        if not self.metadata.get_split_mask(self.split).any():
            return NoSplitAssetsError(f"{prefix} it needs a model and a panorama in that split.")
        if not len(self.tuple_index.rows):
            return NoRendersError(f"{prefix} no shard of that split is rendered.")
        return NoGroundError(f"{prefix} no view has ground.")


class Dataset:
    """A snapshot of the shards that were finished when the dataset was opened."""

    def __init__(self, metadata: DatasetMetadata) -> None:
        self.metadata = metadata
        self.settings = metadata.settings
        self.shards = np.flatnonzero(metadata.find_rendered_mask()).astype(np.uint32)

    def renders(self) -> Iterator[Render]:
        """Yield every render, in the order of the plan."""
        for shard in self.shards.tolist():
            yield from self.read_shard_renders(shard)

    def read_shard_renders(self, shard: int) -> Iterator[Render]:
        """Yield the renders of one shard, except those of retired panoramas."""
        lightings = self.metadata.plan.get_lightings(shard).tolist()
        with ShardReader(self.metadata.get_shard_path(shard)) as reader:
            normals, depth_m = reader.read_geometry()
            for lighting_index, (panorama, yaw_deg) in enumerate(lightings):
                entry = self.metadata.panoramas[panorama]
                if entry.retired:
                    continue
                yield Render(
                    **vars(reader.read_passes(lighting_index)),
                    model=reader.info.model,
                    model_yaw_deg=reader.info.model_yaw_deg,
                    panorama=entry.asset.id,
                    light_yaw_deg=float(yaw_deg),
                    lighting=entry.asset.lighting,
                    split=entry.asset.split,
                    framing=reader.info.framing,
                    normals=normals,
                    depth_m=depth_m,
                )

    def tuples(
        self,
        split: TupleSplit,
        seed: int = 0,
        shards: ArrayLike | None = None,
        shadow: ShadowMode = "layer",
        view_config: ViewConfig | None = None,
    ) -> Tuples:
        """Return the tuples of `split`.

        Pass an earlier `Tuples.shards` to get the same tuples after more shards are rendered.
        `view_config` overrides the dataset's camera, placement rule, background and sensor.
        """
        shards = self.shards if shards is None else np.asarray(shards, np.uint32)
        return Tuples(self.metadata, split, seed, shards, shadow, view_config)


def open_dataset(path: str | PathLike[str]) -> Dataset:
    """Open a dataset directory, finished or not. It needs neither Blender nor the library."""
    return Dataset(DatasetMetadata.load(Path(path)))


def _read_shared_surface(shard_path: Path) -> Surface:
    with ShardReader(shard_path) as reader:
        surface = reader.read_surface()
    for image in surface:
        image.setflags(write=False)
    return surface


def _project_shadow(passes: Passes, spec: TupleSpec) -> FloatArray:
    if passes.shadow is None:
        return NO_SHADOW
    frame_size = spec.placement.camera.size_px
    shadow_map = ShadowMap.from_camera(spec.render_camera, frame_size)
    shadow = shadow_map.project_to_view(passes.shadow, spec.placement.ground_homography, frame_size)
    return blur_shadow(shadow, spec)


def _to_image(batch: FloatArray) -> FloatArray:
    """Convert a batch of one image to (height, width, channel)."""
    return batch[0].transpose(1, 2, 0)
