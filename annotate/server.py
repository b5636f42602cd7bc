"""The HTTP API of the annotation page."""

import functools
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse

from annotate.config import ProposalMethod
from annotate.edits import EMPTY_GROUND, Annotation, Draft
from annotate.errors import WriteConflictError
from annotate.previews import PreviewCache, PreviewSize, read_preview_source
from annotate.proposals import GroundProposer
from annotate.store import AnnotationStore
from assets_manifest.library import Library
from assets_manifest.schema import LIGHTING_CLASSES
from shadeforge_core.errors import UserError
from shadeforge_core.web.server import RequestModel, create_local_app

PAGE_DIRECTORY = Path(__file__).with_name("page")
MAX_REQUEST_MB = 8
REVIEWED_STATES = ("accepted", "groundless")


class Edit(RequestModel):
    before: Draft
    after: Draft


def create_annotation_app(library: Library, method: ProposalMethod = "auto") -> FastAPI:
    library.get_writable_directory("ground")
    router, store, previews = APIRouter(), AnnotationStore(library), PreviewCache()
    get_proposer = functools.cache(lambda: GroundProposer(method))
    library_key = hashlib.sha256(bytes(library.directory.resolve())).hexdigest()[:16]
    _prepare_first_preview(store, previews)

    @router.get("/panoramas")
    def list_panoramas() -> dict[str, Any]:
        return {
            "library": library.directory.resolve().name,
            # The page keeps unsaved edits under this key, so that they never reach another library.
            "libraryKey": library_key,
            "lightingClasses": LIGHTING_CLASSES,
            "emptyGround": EMPTY_GROUND,
            "panoramas": [
                {"id": panorama_id, "state": store.get_review_state(panorama_id)}
                for panorama_id in sorted(store.library.panoramas)
            ],
        }

    @router.get("/panoramas/{panorama_id}")
    def get_annotation(panorama_id: str) -> Annotation:
        return store.load_annotation(panorama_id)

    @router.put("/panoramas/{panorama_id}")
    def put_edit(panorama_id: str, edit: Edit, response: Response) -> dict[str, Any]:
        """Respond with the stored annotation, also after a conflict."""
        before, after = edit.before.apply_outlines(), edit.after.apply_outlines()
        try:
            return {"stored": store.apply_edit(panorama_id, before, after)}
        except WriteConflictError as error:
            response.status_code = 409
            return {"stored": store.load_annotation(panorama_id), "error": str(error)}

    @router.get("/panoramas/{panorama_id}/{size}.jpg")
    def get_preview(panorama_id: str, size: PreviewSize) -> FileResponse:
        panorama = store.get_panorama(panorama_id)
        return FileResponse(previews.ensure_preview(store.library, panorama, size))

    @router.post("/panoramas/{panorama_id}/proposal")
    def create_proposal(panorama_id: str) -> dict[str, Any]:
        proposer = get_proposer()
        radiance = read_preview_source(store.library, store.get_panorama(panorama_id))
        return {"polygons": proposer.propose_polygons(radiance), "method": proposer.method}

    return create_local_app(router, PAGE_DIRECTORY, max_body_mb=MAX_REQUEST_MB)


def _prepare_first_preview(store: AnnotationStore, previews: PreviewCache) -> None:
    """Create the preview that the page requests first, so that it opens without delay."""
    first_panorama = min(
        store.library.panoramas.values(),
        key=lambda panorama: (store.get_review_state(panorama.id) in REVIEWED_STATES, panorama.id),
        default=None,
    )
    if first_panorama:
        with suppress(UserError):  # the page reports the error when it requests the preview
            previews.ensure_preview(store.library, first_panorama)
