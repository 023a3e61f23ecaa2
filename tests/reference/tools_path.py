"""Lets a script here import `tools`. Python searches a script's own folder, but not the root."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
