"""The cache of compiled kernels on disk, made safe against damage and against edits.

It builds on private parts of Numba. If a release of Numba changes those, importing this module or
making a `KernelCache` raises an error, and `jit` goes on without a cache.
"""

# mypy: allow-untyped-calls

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).digest()
"""Every entry is stamped with this hash of the whole folder, so kernels may call across files."""


class _CheckedFiles(IndexDataCacheFile):
    """Machine code is saved with its hash, since damaged code can still unpickle, and crash."""

    def _save_data(self, name: str, data: Any) -> None:
        content = self._dump(data)
        super()._save_data(name, (hashlib.sha256(content).digest(), content))

    def _load_data(self, name: str) -> Any:
        digest, content = super()._load_data(name)
        if hashlib.sha256(content).digest() != digest:
            raise ValueError("The cached machine code is damaged.")
        return pickle.loads(content)


class KernelCache(FunctionCache):
    """Numba's cache of one function, except that whatever goes wrong with it is a miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # If Numba renamed this attribute, merely assigning it would leave its own files in use.
        del self._cache_file
        self._cache_file = _CheckedFiles(self._cache_path, self._impl.filename_base, SOURCES)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            found = super().load_overload(signature, context)
            # Two processes that save at once can file their code under each other's signature.
            return found if found and found.signature.args == signature else None
        except Exception:  # Unpickling damaged bytes can raise anything.
            with suppress(Exception):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)
