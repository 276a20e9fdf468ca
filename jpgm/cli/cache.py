"""Keeping compiled programs from one run of the command to the next."""

import contextlib
import os
import warnings

import platformdirs

_MOST_BYTES = 2**29


def use_compilation_cache() -> None:
    """JAX reads these when it is imported. The user's own settings win."""
    # The cache only saves time, so a full disk or a damaged entry is not worth a report.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = platformdirs.user_cache_path("jpgm", appauthor=False)
    with contextlib.suppress(OSError):
        # What the cache holds is run as code, so nobody else may write to it.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_shared = os.name == "posix" and folder.stat().st_mode & 0o022
        if os.access(folder, os.W_OK) and not is_shared:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
