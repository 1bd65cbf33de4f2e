"""Where tunefork keeps files that belong to no output."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or (os.environ.get("LOCALAPPDATA") if sys.platform == "win32" else None)
    return Path(folder or Path.home() / ".cache") / "tunefork"
