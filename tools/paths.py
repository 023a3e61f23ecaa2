"""Where the sources and the built programs are. PLIMSOLL_BUILD_DIR names the build folder."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build")).resolve()
PLIMSOLL = BUILD / "bin" / "plimsoll"
