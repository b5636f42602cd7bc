"""Reading and editing the manifest, and verifying source files."""

import hashlib
import os

import pytest

from assets_manifest import hashing
from assets_manifest.errors import AssetSourceError
from assets_manifest.hashing import HashCache
from assets_manifest.library import Library
from assets_manifest.schema import Panorama
from shadeforge_core.errors import UserError

CONTENT = b"panorama"
PARK = Panorama(
    id="park",
    file="hdri/park.hdr",
    sha256=hashlib.sha256(CONTENT).hexdigest(),
    split="train",
    group="park",
    lighting="sunny",
    width_px=256,
)


@pytest.fixture
def library(tmp_path):
    library = Library(tmp_path / "library", create=True)
    (library.directory / "hdri").mkdir()
    (library.directory / PARK.file).write_bytes(CONTENT)
    library.save_assets([PARK])
    return library


def edit_manifest(library, old_text, new_text):
    """Replace text, and save with a BOM and CRLF line endings as Notepad does."""
    text = library.manifest_path.read_text("utf-8-sig").replace(old_text, new_text)
    library.manifest_path.write_text(text, "utf-8-sig", newline="\r\n")


def test_saving_preserves_comments_and_key_case(library):
    edit_manifest(library, "format = 1", "# Our library\nformat = 1")
    edit_manifest(library, 'split = "train"', 'Split = "train"  # reviewed')
    library.save_assets([PARK.replace(credit="Ann")])
    text = library.manifest_path.read_text()
    assert "# Our library" in text
    assert 'Split = "train"  # reviewed' in text


@pytest.mark.parametrize(
    "header", ['[panoramas."park"]', "  [ panoramas.park ]", "[Panoramas.PARK]"]
)
def test_equivalent_table_header_is_updated_in_place(library, header):
    edit_manifest(library, "[panoramas.park]", header)
    assets = [PARK.replace(credit="Ann"), PARK.replace(id="other")]
    library.save_assets(assets)
    assert library.assets == assets


def test_toml_syntax_in_a_value_is_escaped(library):
    asset = PARK.replace(licence='CC "BY"\n[panoramas.x]')
    library.save_assets([asset])
    assert library.assets == [asset]


def test_keys_choices_and_hashes_are_case_insensitive(library):
    edit_manifest(library, 'split = "train"', 'Split = "Train"')
    edit_manifest(library, PARK.sha256, PARK.sha256.upper())
    assert Library(library.directory).assets == [PARK]


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ('"train"', '"training"', "panoramas.park.split"),
        ("licence", "license", "license is not a known field"),
        ("format = 1", "Format = 2", "Upgrade"),
        ("group", 'SPLIT = "test"\ngroup', "split"),
        ('"train"', "train", "line 6"),
        ("panoramas.park", 'panoramas."../park"', "should match pattern"),
    ],
)
def test_invalid_manifest_is_reported_and_not_overwritten(
    library, old_text, new_text, expected_message
):
    edit_manifest(library, old_text, new_text)
    content = library.manifest_path.read_bytes()
    with pytest.raises(UserError) as error:
        library.save_assets([PARK])
    assert expected_message in str(error.value)
    assert library.manifest_path.read_bytes() == content


def test_source_path_accepts_windows_separators(library):
    source_path = library.get_source_path(PARK.replace(file=r"hdri\park.hdr"))
    assert source_path == library.directory / "hdri/park.hdr"


def test_invalid_ground_file_has_damaged_state(library):
    library.get_ground_path("park").parent.mkdir()
    library.get_ground_path("park").write_text("{")
    assert library.get_ground_state("park") == "damaged"


def test_cached_hash_is_reused_unless_reread(library, monkeypatch):
    monkeypatch.setattr(hashing, "MIN_FILE_AGE_NS", -1)
    with HashCache(library) as hash_cache:
        hash_cache.verify_asset(PARK)
    cache_path = library.directory / hashing.CACHE_NAME
    cache_path.write_text(cache_path.read_text().replace(PARK.sha256, "0" * 64))
    assert not HashCache(library).is_asset_intact(PARK)
    assert HashCache(library, reread=True).is_asset_intact(PARK)


def test_changed_file_invalidates_cached_hash(library, monkeypatch):
    monkeypatch.setattr(hashing, "MIN_FILE_AGE_NS", -1)
    hash_cache = HashCache(library)
    hash_cache.verify_asset(PARK)
    library.get_source_path(PARK).write_bytes(b"other content")
    with pytest.raises(AssetSourceError, match="has changed"):
        hash_cache.verify_asset(PARK)


def test_fifo_source_is_rejected_without_blocking(library):
    os.mkfifo(library.directory / "fifo")
    with pytest.raises(AssetSourceError, match="not a regular file"):
        HashCache(library).verify_asset(PARK.replace(file="fifo"))
