"""What the machine has: GPUs, NVIDIA's libraries and NVIDIA's tools."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

DRIVER_FOLDER = Path("/usr/local/nvidia")  # where some container runtimes mount it


def output_of(*command: object, env: Mapping[str, str] | None = None) -> str:
    """It is empty if the command is missing, fails or hangs."""
    try:
        words = [str(word) for word in command]
        return subprocess.run(words, capture_output=True, text=True, env=env, timeout=8, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def _toolkits() -> list[Path]:
    """The folders in which CUDA or NCCL may be installed."""
    named = [os.environ.get(name) for name in ("NCCL_ROOT", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    return [*(Path(folder) for folder in named if folder), *sorted(Path("/usr/local").glob("cuda*"))]


def find_tool(name: str) -> str | None:
    folders = [folder / "bin" for folder in (*_toolkits(), DRIVER_FOLDER)]
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))


def _library_folders() -> Iterator[Path]:
    for toolkit in _toolkits():
        yield from (toolkit / "lib64", toolkit / "lib")
    for python in dict.fromkeys(
        filter(None, (sys.executable, shutil.which("python3"), shutil.which("python")))
    ):
        for packages in output_of(python, "-c", "import sys; print(*sys.path[1:], sep='\\n')").splitlines():
            yield from sorted(Path(packages).glob("nvidia/*/lib"))


def libraries_of(program: Path, env: Mapping[str, str] | None = None) -> dict[str, str | None]:
    """Each library's path, or None if the loader cannot find it."""
    found = re.findall(
        r"^\s*(\S+) => (?:not found|(.*) \(0x\w+\))$", output_of("ldd", program, env=env), re.M
    )
    return {name: path or None for name, path in found}


def library_path(worker: Path) -> str:
    """LD_LIBRARY_PATH, extended by the folders that hold what the worker would otherwise lack."""
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    lacking = [name for name, path in libraries_of(worker).items() if path is None]
    candidates = list(_library_folders()) if lacking else []
    for name in lacking:
        folders += [str(folder) for folder in candidates if (folder / name).exists()][:1]
    if (DRIVER_FOLDER / "lib64/libcuda.so.1").exists():
        folders.append(str(DRIVER_FOLDER / "lib64"))
    return ":".join(dict.fromkeys(folders))


def query_gpus(fields: str) -> list[list[str]]:
    """A row for each GPU, visible or not. There are none without nvidia-smi."""
    tool = find_tool("nvidia-smi")
    text = output_of(tool, f"--query-gpu={fields}", "--format=csv,noheader,nounits") if tool else ""
    return [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]


def describe_cards() -> list[str]:
    form = "{}, {} MiB with {} in use, compute capability {}, driver {}"
    fields = "name,memory.total,memory.used,compute_cap,driver_version"
    return [form.format(*row) for row in query_gpus(fields) if len(row) == len(fields.split(","))]


def used_mib() -> list[int] | None:
    """The memory in use on each GPU, or None where that cannot be read, as on a MIG slice."""
    cells = [row[0] for row in query_gpus("memory.used")]
    return [int(cell) for cell in cells] if cells and all(map(str.isdigit, cells)) else None


def free_mib() -> int:
    """The free memory of the fullest GPU, or 0 where that cannot be read."""
    return min((int(row[0]) if row[0].isdigit() else 0 for row in query_gpus("memory.free")), default=0)
