"""Data as bytes for other processes: pickles that can name only containers, and so run no code."""

import io
import pickle
from typing import Any

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.types import pd

# By package. jpgm's own named tuples pass too.
_ALLOWED = {
    "numpy": {"ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar"},
    "pandas": {"DataFrame", "Series", "Categorical", "array", "Interval", "NA"},
    "scipy": {"csr_array"},
    "collections": {"Counter"},
}


def packed(value: object) -> bytes:
    _Packer(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def unpacked(message: bytes) -> Any:
    return _Unpacker(io.BytesIO(message)).load()


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Tables go by their public constructors, without their index."""
        from scipy import sparse

        if sparse.issparse(value):
            return sparse.csr_array, ((value.data, value.indices, value.indptr), value.shape)
        if isinstance(value, pd.DataFrame):
            return pd.DataFrame, (dict(value.items()),)
        if isinstance(value, pd.Series):
            return pd.Series, (value.to_numpy() if isinstance(value.dtype, np.dtype) else value.array,)
        if isinstance(value, pd.Categorical):
            return pd.Categorical, (np.asarray(value, object), value.categories.tolist())
        if isinstance(value, pd.api.extensions.ExtensionArray):
            return pd.array, (np.asarray(value, object), str(value.dtype))
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if name in _ALLOWED.get(package, ()):
            return super().find_class(module, name)
        is_own = package == "jpgm" and "__" not in module
        if (
            is_own
            and isinstance(found := super().find_class(module, name), type)
            and issubclass(found, tuple)
        ):
            return found
        raise JpgmError(f"x: it holds a {module}.{name}, which cannot be sent to another process.")
