"""Random access to single members of an uncompressed ZIP file.

`zipfile` parses the whole central directory when it opens a file. For a shard that costs as much
as decoding an image, and a tuple needs only three of several hundred members.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_STORED, BadZipFile

# The records of PKWARE's APPNOTE.TXT, section 4.3. Unused fields are padding.
END_RECORD = struct.Struct("<4s8xII2x")  # signature, directory size, directory offset
ZIP64_END_RECORDS = struct.Struct("<4s36xQQ20x")  # the same, followed by the locator
# Signature, compression method, CRC, size, name length, extra field length, header offset.
DIRECTORY_ENTRY = struct.Struct("<4s6xH4xI4xIHH10xI")
LOCAL_HEADER = struct.Struct("<26xHH")  # name length, extra field length
END_SIGNATURE, ZIP64_END_SIGNATURE, ENTRY_SIGNATURE = b"PK\x05\x06", b"PK\x06\x06", b"PK\x01\x02"
ZIP64_PLACEHOLDER = 0xFFFFFFFF


class _Member(NamedTuple):
    compression_method: int
    crc: int
    size: int
    header_offset: int


class StoredZipReader:
    """An open ZIP file without an archive comment. Corruption raises BadZipFile."""

    def __init__(self, path: Path) -> None:
        self._stream = path.open("rb", buffering=0)
        try:
            self._file_size = os.fstat(self._stream.fileno()).st_size
            self._directory = self._read_directory()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stream.close()

    def __contains__(self, name: str) -> bool:
        return self._find_member(name) is not None

    def read_member(self, name: str) -> bytes:
        """Return the content of a member, after checking its CRC."""
        if (member := self._find_member(name)) is None:
            raise BadZipFile(f"member {name} is missing")
        if member.compression_method != ZIP_STORED:
            raise BadZipFile(f"member {name} is compressed")
        lengths = LOCAL_HEADER.unpack(self._read_range(member.header_offset, LOCAL_HEADER.size))
        offset = member.header_offset + LOCAL_HEADER.size + sum(lengths)
        content = self._read_range(offset, member.size)
        if zlib.crc32(content) != member.crc:
            raise BadZipFile(f"member {name} has a wrong CRC")
        return content

    def _read_directory(self) -> bytes:
        end_offset = self._file_size - END_RECORD.size
        signature, size, offset = END_RECORD.unpack(self._read_range(end_offset, END_RECORD.size))
        if signature != END_SIGNATURE:
            raise BadZipFile("it is truncated, or is not a ZIP file")
        if offset + size != end_offset:
            records = self._read_range(end_offset - ZIP64_END_RECORDS.size, ZIP64_END_RECORDS.size)
            signature, size, offset = ZIP64_END_RECORDS.unpack(records)
            if signature != ZIP64_END_SIGNATURE:
                raise BadZipFile("its central directory is invalid")
        return self._read_range(offset, size)

    def _find_member(self, name: str) -> _Member | None:
        """Search the directory for `name`, and parse only the entry that precedes the match."""
        encoded_name = name.encode()
        name_offset = DIRECTORY_ENTRY.size - 1
        while (name_offset := self._directory.find(encoded_name, name_offset + 1)) >= 0:
            signature, method, crc, size, name_length, extra_length, header_offset = (
                DIRECTORY_ENTRY.unpack_from(self._directory, name_offset - DIRECTORY_ENTRY.size)
            )
            if signature != ENTRY_SIGNATURE or name_length != len(encoded_name):
                continue
            if header_offset == ZIP64_PLACEHOLDER:  # the offset ends the ZIP64 extra field
                entry_end = name_offset + name_length + extra_length
                header_offset = int.from_bytes(self._directory[entry_end - 8 : entry_end], "little")
            return _Member(method, crc, size, header_offset)
        return None

    def _read_range(self, offset: int, size: int) -> bytes:
        if 0 <= offset <= self._file_size - size:
            content = os.pread(self._stream.fileno(), size, offset)
            if len(content) == size:
                return content
        raise BadZipFile("it is truncated")
