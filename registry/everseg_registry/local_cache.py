"""Where this machine keeps what it could fetch or compute again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("EVERSEG_CACHE") or platformdirs.user_cache_dir("everseg"))
