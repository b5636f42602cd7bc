"""The HTTP API of the studio page."""

import mimetypes
import threading
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

from harmonize.inference import Harmonizer
from harmonize.photos.config import (
    Curves,
    HarmonizeOptions,
    OutputFormat,
    Placement,
    Selection,
    ShadowOptions,
)
from harmonize.photos.files import encode_photo
from harmonize.photos.illumination import find_sun_azimuth_deg
from harmonize.photos.masks import decode_mask
from harmonize.photos.photo import Photo
from harmonize.photos.pipeline import PhotoPipeline
from harmonize.photos.segmentation import Segmenter
from harmonize.photos.shadowing import ShadowPipeline
from harmonize.shadows.network import load_shadow_network
from harmonize.studio.subjects import SelectionService, Subject
from harmonize.studio.uploads import (
    UploadCache,
    UploadedPhoto,
    classify_image,
    decode_upload,
    receive_upload,
)
from shadeforge_core.imaging.color import LinearRGB
from shadeforge_core.imaging.image_io import encode_image
from shadeforge_core.web.server import RequestModel, create_local_app

PAGE_DIRECTORY = Path(__file__).with_name("page")
MAX_UPLOAD_MB = 1024
MAX_SUBJECT_COUNT = 4
NO_STORE_HEADERS = {"Cache-Control": "no-store"}
"""Keeps users' photos out of the browser's disk cache."""


class Scene(RequestModel):
    """The state of the page's controls. Uploads and the subject are referenced by key."""

    subject: str
    background: str | None = None
    placement: Placement | None = None
    panorama: str | None = None
    options: HarmonizeOptions
    curves: Curves | None = None
    shadow: ShadowOptions | None = None


class SubjectRequest(RequestModel):
    """An image, and what selects its subject: `mask`, or else `selection`, or else its alpha."""

    image: str
    mask: str | None = None
    selection: Selection | None = None


def create_studio_app(harmonizer: Harmonizer, segmenter: Segmenter) -> FastAPI:
    router, render_lock = APIRouter(), threading.Lock()
    images, panoramas = UploadCache[UploadedPhoto]("image"), UploadCache[LinearRGB]("panorama")
    subjects = UploadCache[Subject]("subject", MAX_SUBJECT_COUNT)
    selections, shadow_network = SelectionService(segmenter, images), load_shadow_network()

    def store_upload(name: str, path: Path) -> dict[str, Any]:
        upload = decode_upload(name, path)
        if isinstance(upload, UploadedPhoto):
            width, height = upload.original.size
            key, kind = images.add(upload), classify_image(upload)
            return {"key": key, "kind": kind, "width": width, "height": height}
        harmonizer.check_accepts_panorama()
        key, azimuth_deg = panoramas.add(upload), find_sun_azimuth_deg(upload)
        return {"key": key, "kind": "panorama", "sunAzimuthDeg": azimuth_deg}

    def render_scene(scene: Scene, *, full_size: bool) -> Photo:
        subject = subjects[scene.subject]
        background = images[scene.background] if scene.background else None
        panorama = panoramas[scene.panorama] if scene.panorama else None
        settings = harmonizer, scene.options, panorama, scene.curves
        pipeline = PhotoPipeline(*settings)
        if scene.shadow:
            pipeline = ShadowPipeline(*settings, shadow_network, scene.shadow)
        with render_lock:
            composite = subject.compose(background, scene.placement, full_size=full_size)
            return pipeline.harmonize(composite).photo

    @router.get("/model")
    def get_model_info() -> dict[str, int]:
        return {"acceptsPanorama": harmonizer.accepts_panorama, "maxUploadMb": MAX_UPLOAD_MB}

    @router.post("/uploads")
    async def add_upload(name: str, request: Request) -> dict[str, Any]:
        async with receive_upload(request.stream()) as path:
            return await run_in_threadpool(store_upload, name, path)

    @router.post("/stored-keys")
    def filter_stored_keys(keys: list[str]) -> list[str]:
        return [key for key in keys if key in images or key in panoramas or key in subjects]

    @router.get("/images/{key}")
    def get_image_preview(key: str) -> Response:
        return _create_preview_response(images[key].preview)

    @router.post("/main-person")
    def find_main_person(request: SubjectRequest) -> Selection | None:
        return selections.find_main_person(request.image)

    @router.post("/selection-mask")
    def get_selection_mask(request: SubjectRequest) -> Response:
        mask = selections.predict_preview_mask(request.image, request.selection)
        return Response(encode_image(255 - mask), 200, NO_STORE_HEADERS, "image/png")

    @router.post("/subjects")
    def add_subject(request: SubjectRequest) -> dict[str, Any]:
        source, mask = images[request.image], None
        if request.mask:
            mask = decode_mask(source.original, images[request.mask].original)
        elif request.selection:
            mask = selections.compute_coverage(request.image, request.selection)
        subject = Subject.from_upload(source, mask)
        width, height = subject.cutout.original.size
        key = subjects.add(subject)
        return {"key": key, "width": width, "height": height, "offset": subject.offset}

    @router.get("/subjects/{key}")
    def get_cutout_preview(key: str) -> Response:
        return _create_image_response(subjects[key].cutout.preview, "png")

    @router.post("/preview")
    def render_preview(scene: Scene) -> Response:
        return _create_preview_response(render_scene(scene, full_size=False))

    @router.post("/download")
    def render_download(scene: Scene, format: OutputFormat) -> Response:
        return _create_image_response(render_scene(scene, full_size=True), format)

    return create_local_app(router, PAGE_DIRECTORY, max_body_mb=MAX_UPLOAD_MB)


def _create_preview_response(photo: Photo) -> Response:
    return _create_image_response(photo, "png" if photo.has_transparency else "jpg")


def _create_image_response(photo: Photo, output_format: OutputFormat) -> Response:
    path = Path(f"image.{output_format}")
    return Response(encode_photo(photo, path), 200, NO_STORE_HEADERS, mimetypes.guess_type(path)[0])
