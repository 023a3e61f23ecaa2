"""A memory cgroup, v1 or v2, that lasts for a `with` block.

with MemoryCgroup(limit_bytes) as cgroup:
    subprocess.run([*cgroup.wrapper, "program"])
    print(cgroup.peak_bytes(), cgroup.kills())
"""

from __future__ import annotations

import mmap
import os
from pathlib import Path


class CgroupError(Exception):
    pass


def own_memory_cgroup(proc: Path = Path("/proc/self")) -> Path:
    """This process's folder in the hierarchy that has the memory controller."""
    memberships = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
    v1_paths = [path for _, controllers, path in memberships if "memory" in controllers.split(",")]
    paths = v1_paths or [path for _, controllers, path in memberships if not controllers]
    for line in (proc / "mountinfo").read_text().splitlines():
        mount, _, source = line.partition(" - ")
        root, mount_point = mount.split()[3:5]
        kind, *_, options = source.split()
        matches = kind == "cgroup" and "memory" in options.split(",") if v1_paths else kind == "cgroup2"
        if matches and paths and Path(paths[0]).is_relative_to(root):
            return mount_point / Path(paths[0]).relative_to(root)
    raise CgroupError("no memory cgroup hierarchy is mounted")


def default_parent(own: Path) -> Path:
    """In v2 a cgroup that holds processes cannot limit its children, so the new one may be a sibling."""
    if (own / "memory.limit_in_bytes").exists():
        return own
    for folder in (own, own.parent):
        control = folder / "cgroup.subtree_control"
        if control.exists() and "memory" in control.read_text().split():
            return folder
    raise CgroupError(f"neither {own} nor its parent gives its children the memory controller")


class MemoryCgroup:
    """It may not use swap, so that the limit cannot be met by paging out."""

    def __init__(self, limit_bytes: int, parent: Path | None = None) -> None:
        self.folder = (parent or default_parent(own_memory_cgroup())) / f"plimsoll-{os.getpid()}"
        self.version = 1 if (self.folder.parent / "memory.limit_in_bytes").exists() else 2
        self._limit_bytes = limit_bytes + -limit_bytes % mmap.PAGESIZE  # the kernel would round it down

    def __enter__(self) -> MemoryCgroup:
        try:
            self.folder.mkdir()
        except OSError as error:
            raise CgroupError(f"cannot create {self.folder}: {error.strerror}") from None
        limit, swap, swap_bytes = (
            ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", self._limit_bytes)
            if self.version == 1
            else ("memory.max", "memory.swap.max", 0)
        )
        try:
            (self.folder / limit).write_text(str(self._limit_bytes))
            if (self.folder / swap).exists():
                (self.folder / swap).write_text(str(swap_bytes))
        except OSError as error:
            self.folder.rmdir()
            raise CgroupError(f"cannot set the limit of {self.folder}: {error.strerror}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self.folder.rmdir()

    @property
    def wrapper(self) -> list[str]:
        """A command that joins the cgroup and then executes its arguments."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self.folder / "cgroup.procs")]

    def peak_bytes(self) -> int | None:
        """This includes the page cache and the kernel's memory. It is None in v2 before Linux 5.19."""
        file = self.folder / ("memory.max_usage_in_bytes" if self.version == 1 else "memory.peak")
        return int(file.read_text()) if file.exists() else None

    def kills(self) -> int:
        """How many processes the kernel has killed for exceeding the limit."""
        file = self.folder / ("memory.oom_control" if self.version == 1 else "memory.events")
        return int(dict(line.split() for line in file.read_text().splitlines())["oom_kill"])
