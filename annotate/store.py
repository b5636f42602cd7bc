"""Reading and writing annotations while other processes may write them too."""

import threading
from pathlib import Path

from annotate.edits import EMPTY_GROUND, Annotation, merge_annotations
from annotate.errors import WriteConflictError
from annotate.polygons import Polygons
from assets_manifest.library import Library
from assets_manifest.schema import Ground, Panorama
from shadeforge_core.errors import InvalidArgumentError, UserError

FileSignature = tuple[int, int, int] | None


def is_automatic(ground: Ground | None) -> bool:
    """Return True if `ground` holds no manual work, and so may be replaced."""
    return ground is None or ground.state == "proposed"


def replace_polygons(
    library: Library, panorama_id: str, polygons: Polygons, state: str, *, expected: Ground | None
) -> None:
    """Store `polygons` and `state` if the ground still equals `expected`. Keeps its height."""
    ground = (expected or EMPTY_GROUND).replace(polygons=polygons, state=state)
    with library.acquire_lock("ground"):
        stored = library.load_ground(panorama_id)
        if stored == ground:
            return
        if stored != expected:
            raise WriteConflictError(f"{panorama_id} was changed by another writer. Try again.")
        ground.save(library.get_ground_path(panorama_id))


class AnnotationStore:
    """The server's view of a library, which reloads each file that has changed on disk."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._manifest_signature = _get_file_signature(library.manifest_path)
        self._review_states: dict[str, tuple[FileSignature, str]] = {}
        self._write_lock = threading.Lock()

    @property
    def library(self) -> Library:
        signature = _get_file_signature(self._library.manifest_path)
        if signature != self._manifest_signature:
            self._library, self._manifest_signature = Library(self._library.directory), signature
        return self._library

    def get_panorama(self, panorama_id: str) -> Panorama:
        if panorama := self.library.panoramas.get(panorama_id):
            return panorama
        raise InvalidArgumentError(f"{panorama_id} is not in the library. Reload the page.")

    def load_annotation(self, panorama_id: str) -> Annotation:
        lighting = self.get_panorama(panorama_id).lighting
        return Annotation(lighting=lighting, ground=self.library.load_ground(panorama_id))

    def apply_edit(self, panorama_id: str, before: Annotation, after: Annotation) -> Annotation:
        """Merge an edit into the stored annotation, and return the result once it is written."""
        with self._write_lock, self.library.acquire_lock("ground"):
            stored = self.load_annotation(panorama_id)
            merged = merge_annotations(before, after, stored)
            ground_path = self.library.get_ground_path(panorama_id)
            if merged.ground is None:
                ground_path.unlink(missing_ok=True)
            elif merged.ground != stored.ground:
                merged.ground.save(ground_path)
            if merged.lighting != stored.lighting:
                panorama = self.get_panorama(panorama_id)
                self.library.save_assets([panorama.replace(lighting=merged.lighting)])
        return merged

    def get_review_state(self, panorama_id: str) -> str:
        """Return the ground's state, or "new", "groundless" or "damaged"."""
        signature = _get_file_signature(self._library.get_ground_path(panorama_id))
        cached = self._review_states.get(panorama_id)
        if cached is None or cached[0] != signature:
            try:
                ground = self._library.load_ground(panorama_id)
            except UserError:
                return "damaged"
            cached = self._review_states[panorama_id] = signature, _classify_ground(ground)
        return cached[1]


def _classify_ground(ground: Ground | None) -> str:
    if ground is None:
        return "new"
    return "groundless" if ground.state == "accepted" and not ground.polygons else ground.state


def _get_file_signature(path: Path) -> FileSignature:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
