import zipfile
from contextlib import closing

import pytest

from datagen.dataset.stored_zip import StoredZipReader

# Some names contain others, which a plain substring search would confuse.
MEMBERS = {"old/1.exr": b"first" * 20, "1.exr.bak": b"second" * 20, "1.exr": b"third" * 20}


def write_archive(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in MEMBERS.items():
            archive.writestr(name, content)
    return path


def read_members(path):
    with closing(StoredZipReader(path)) as reader:
        return {name: reader.read_member(name) for name in MEMBERS}


@pytest.mark.parametrize("zip64_limit", [zipfile.ZIP64_LIMIT, 130], ids=["zip", "zip64"])
def test_reads_what_zipfile_writes(tmp_path, monkeypatch, zip64_limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    assert read_members(write_archive(tmp_path / "archive.zip")) == MEMBERS


def test_partial_name_is_not_a_member(tmp_path):
    with closing(StoredZipReader(write_archive(tmp_path / "archive.zip"))) as reader:
        assert "exr" not in reader


def test_changed_content_fails_crc_check(tmp_path):
    path = write_archive(tmp_path / "archive.zip")
    path.write_bytes(path.read_bytes().replace(b"third", b"thirt", 1))
    with pytest.raises(zipfile.BadZipFile, match="CRC"):
        read_members(path)


@pytest.mark.parametrize("size", [0, 10, 200, -1])
def test_truncated_file_is_rejected(tmp_path, size):
    path = write_archive(tmp_path / "archive.zip")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(zipfile.BadZipFile, match="truncated"):
        read_members(path)
