"""Checks that includes go only the way that the architecture allows: python3 includes.py FILE...

Files are named from the repository's root. A folder may include its own headers, common/base, what RULES
lists for it, and the headers of the system that are not another folder's business.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder comes after all that it may include, so the edges form no circle. test_includes.py checks
# that, and that every edge is in use. A name such as "util" stands for "coordinator/util".
_SHARED = {
    "common/base": "",
    "common/tensor": "",
    "common/step": "",
    "common/choice": "common/tensor",
    "kernels": "common/tensor common/step",
    "kernels/cpu": "common/tensor common/step kernels",
    "kernels/cuda": "common/choice common/step kernels",
    "kernels/cuda/device": "common/tensor kernels/cuda",
    "kernels/cuda/hopper": "common/tensor kernels/cuda kernels/cuda/device",
    "kernels/cuda/host": "common/choice common/tensor kernels/cuda kernels/cuda/hopper",
    "kernels/cuda/choice": "common/choice common/tensor kernels kernels/cuda kernels/cuda/device "
    "kernels/cuda/host",
    "kernels/cuda/kernels": "common/tensor kernels/cuda kernels/cuda/device",
    "kernels/check": "common/tensor common/step kernels",
    "common/model": "common/tensor common/step",
    "common/layout": "common/tensor common/step kernels common/model",
    "common/wire": "common/step common/model",
    "worker": "common/choice common/step kernels kernels/check common/layout common/wire",
    "proto": "",
}
_COORDINATOR = {
    "util": "",
    "net": "common/step util",
    "text": "util",
    "grammar": "text",
    "grammar/regex": "util grammar",
    "grammar/schema": "util grammar grammar/regex",
    "reply": "util text grammar grammar/regex grammar/schema",
    "sampling": "common/step text",
    "scheduler": "common/step",
    "checkpoint": "common/tensor common/model util sampling",
    "machine": "common/step common/wire",
    "ranks": "common/choice common/step common/layout common/wire machine",
    "loader": "common/tensor common/layout common/wire util checkpoint machine ranks",
    "cluster": "common/step util net checkpoint machine ranks loader",
    "engine": "common/step util text grammar reply sampling scheduler ranks",
    "api": "util net text sampling engine",
    "api/http": "util net api",
    "api/grpc": "util net engine api",
    "api/openai": "util text api api/http",
    "api/adapter": "util engine api api/http",
    "api/responses": "api api/adapter",
    "api/anthropic": "util api/http api/adapter",
    "api/open_inference": "common/tensor proto util net text engine api api/http api/grpc",
    "api/native": "proto util net sampling engine api api/grpc",
    "api/ops": "proto util api/http api/grpc",
    "api/routes": "api/http api/grpc api/openai api/responses api/anthropic api/open_inference api/native "
    "api/ops",
    "options": "common/tensor common/step common/model common/wire util reply sampling checkpoint loader",
    "plan": "common/choice common/tensor common/step common/layout util text checkpoint machine ranks loader "
    "scheduler "
    "cluster engine api api/http api/grpc api/routes options",
    "node": "util net text reply checkpoint machine loader cluster engine api/http api/grpc api/routes plan",
    "cli": "common/choice common/model util net api/native options plan node",
}
_TOOLS = {"tools/manual": "util sampling options"}


def _in_full(name: str) -> str:
    return f"coordinator/{name}" if name in _COORDINATOR else name


RULES = {
    _in_full(folder): [_in_full(name) for name in names.split()]
    for folder, names in (_SHARED | _COORDINATOR | _TOOLS).items()
}
CONFINED = {
    r"cuda|cublas|nccl": ["kernels/cuda", "kernels/cuda/host", "kernels/cuda/device", "kernels/cuda/hopper"],
    r"cute/|cutlass/": ["kernels/cuda/hopper"],
    r"grpc/": ["coordinator/net", "coordinator/api/grpc", "coordinator/api/native"],
    r"microhttpd": ["coordinator/api/http"],
}
# The only places where the product knows of the emulated GPU.
EXCEPTIONS = {
    ("kernels/cuda/device/primitives.cuh", "tests/emulator/primitives.h"),
    ("kernels/cuda/hopper/warpgroup.cuh", "tests/emulator/warpgroup.h"),
}
UNCHECKED = ["tests", "bench"]
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')


def _within(path: str, place: str) -> bool:
    return path == place or path.startswith(f"{place}/")


def folder_of(path: str) -> str | None:
    return max((folder for folder in RULES if _within(path, folder)), key=len, default=None)


def _objection(folder: str, header: str, quoted: bool) -> str | None:
    if ".." in header.split("/"):
        return "name headers from the repository's root"
    owner = folder_of(header)
    if owner is None and not any(_within(header, place) for place in UNCHECKED):
        for pattern, users in CONFINED.items():
            if re.match(pattern, header) and folder not in users:
                return f"only {' and '.join(users)} may include it"
        return "name headers from the repository's root" if quoted else None
    allowed = ["common/base", *RULES[folder]]
    if owner == folder or owner in allowed:
        return None
    return f"{folder} may include only {', '.join(allowed)}"


def problems(path: str, text: str) -> Iterator[str]:
    if any(_within(path, place) for place in UNCHECKED):
        return
    folder = folder_of(path)
    if folder is None:
        yield f"{path}: its folder has no rule; add one to tests/tooling/includes.py"
        return
    for number, line in enumerate(text.splitlines(), 1):
        match = INCLUDE.match(line)
        if not match or (path, match[2]) in EXCEPTIONS:
            continue
        if objection := _objection(folder, match[2], match[1] == '"'):
            yield f"{path}:{number}: includes {match[2]}: {objection}"


if __name__ == "__main__":
    found = [line for path in sys.argv[1:] for line in problems(path, Path(path).read_text(encoding="utf-8"))]
    sys.exit("\n".join(found) or 0)
