"""The content hash behind cache keys and job fingerprints."""

import hashlib

import numpy as np


def compute_digest(*values: bytes | str | np.ndarray) -> bytes:
    """Return the SHA-256 of `values`, each prefixed by its type and size to avoid collisions."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hasher.update(f"{value.dtype.str}{value.shape}".encode())
            hasher.update(np.ascontiguousarray(value).data)
        else:
            hasher.update(f"{type(value).__name__}{len(value)}:".encode())
            hasher.update(value.encode(errors="surrogatepass") if isinstance(value, str) else value)
    return hasher.digest()
