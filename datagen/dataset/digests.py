"""Stable hashes. They name stored files and seed the plan, so their values must never change."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

DIGEST_BYTES = 12


class DigestRecord:
    """A structured value with a fixed serialization, `tag(key=value, ...)`.

    Digests hash `repr()` of built-in values. Pass any other object as a DigestRecord: its tag and
    keys are part of the stored format, and do not follow the names of classes or fields.
    """

    def __init__(self, tag: str, /, **fields: object) -> None:
        arguments = ", ".join(f"{key}={value!r}" for key, value in fields.items())
        self._text = f"{tag}({arguments})"

    def __repr__(self) -> str:
        return self._text


def compute_bytes_digest(payload: bytes) -> str:
    return hashlib.blake2b(payload, digest_size=DIGEST_BYTES).hexdigest()


def compute_digest(*values: object) -> str:
    """Return the hexadecimal digest of built-in values and DigestRecords."""
    return compute_bytes_digest(repr(values).encode())


def compute_hash64(*values: object) -> np.uint64:
    """Return the first 64 bits of `compute_digest`."""
    return np.uint64(int(compute_digest(*values)[:16], 16))


def splitmix64(state: ArrayLike, counter: ArrayLike) -> NDArray[np.uint64]:
    """Return output number `counter` of SplitMix64 seeded with `state`. The arrays broadcast."""
    increment = np.atleast_1d(counter).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = np.atleast_1d(state).astype(np.uint64) + increment
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)
