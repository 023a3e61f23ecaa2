"""Generates models with their weights in memory, since a GPU machine's disk may be slow or small."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from tools.models.make_model import make_model
from tools.models.recipes import PRESETS, Recipe

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def generate(recipe: Recipe | str, folder: Path) -> Path:
    """The folder's weights are a link to an anonymous file of this process. That needs no room in /dev/shm,
    and its memory comes back however the stage ends. A folder that is there already is used again."""
    if (folder / "config.json").exists():
        return folder
    folder.mkdir(parents=True)
    (folder / "model.safetensors").symlink_to(f"/proc/{os.getpid()}/fd/{os.memfd_create(folder.name)}")
    return make_model(replace(PRESETS[recipe] if isinstance(recipe, str) else recipe, files=1), folder)


def available_host_bytes() -> int:
    available = re.findall(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text())
    limits = [1024 * int(kib) for kib in available]
    for path in CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # it is absent, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits, default=0)
