#!/usr/bin/env python3
"""Measures the loader: its host memory on a huge sparse checkpoint, and its speed on a real, uncached one.

.tools/venv/bin/python bench/loading.py memory    # needs the right to make a memory cgroup
.tools/venv/bin/python bench/loading.py speed
"""

from __future__ import annotations

import argparse
import json
import mmap
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import tools_path

import numpy as np

from tools.cgroup import CgroupError, MemoryCgroup
from tools.checks import Check, report
from tools.models.make_model import make_model
from tools.models.recipes import PRESETS
from tools.paths import PLIMSOLL
from tools.process import RunError

from measured_server import MIB, MeasuredServer, mib

STAGING_BYTES = 256 * MIB
READ_BYTES = 8 * MIB
READERS = 8
SETTLE_SECONDS = 5  # in which a virtual machine hands freed memory back


def verify(program: Path, model: Path, *flags: object, wrapper: list[str] | None = None) -> Any:
    command = [*(wrapper or []), program, "verify", model, "--json", "--log-level", "warning", *flags]
    return json.loads(
        subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE).stdout
    )


def measure_memory(program: Path, folder: Path) -> list[Check]:
    whole = replace(PRESETS["xverse-moe-a36b"], sparse=True)
    recipes = {
        "tenth": replace(whole, layers=5, files=6),
        "whole": whole,
        "stacks": replace(PRESETS["gpt-oss-120b"], sparse=True),  # each tensor holds all of a layer's experts
    }
    checks, peaks = [], []
    for name, recipe in recipes.items():
        model = make_model(recipe, folder / name)
        with MemoryCgroup(1024 * MIB) as cgroup:
            found = verify(program, model, "--tp", 8, "--staging", STAGING_BYTES, wrapper=cgroup.wrapper)
            peaks.append(max(cgroup.peak_bytes() or 0, found["peak_host_bytes"]))
            text = (
                f"{found['bytes'] / 2**30:.1f} GiB in {found['files']} files, {found['seconds']:.0f} s: "
                f"cgroup peak {mib(cgroup.peak_bytes() or 0)}, and PSS {mib(found['peak_host_bytes'])}"
            )
        checks.append((peaks[-1] <= STAGING_BYTES + 256 * MIB, text))
    return [
        *checks,
        (peaks[1] <= 1.1 * peaks[0], f"the whole takes {peaks[1] / peaks[0]:.3f} times what a tenth does"),
    ]


def evict(file: Path) -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(file: Path) -> int:
    return int(subprocess.check_output(["fincore", "--bytes", "--noheadings", "--output", "RES", file]))


def touched_memory(size_bytes: int) -> mmap.mmap:
    """Memory whose every page has been written. It is in huge pages, as the ring and a rank's block are."""
    memory = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory[:: mmap.PAGESIZE] = bytes(len(range(0, size_bytes, mmap.PAGESIZE)))
    return memory


def direct_read_seconds(file: Path, scan: bool = False) -> float:
    """Reads the file through as many buffers as the ring has, with as many reads at once as the loader has.
    With `scan`, each buffer is also read once by a core, which shows if a virtual disk shares the cores."""
    descriptor = os.open(file, os.O_RDONLY | os.O_DIRECT)
    buffers = memoryview(touched_memory(STAGING_BYTES))

    def read(offset: int) -> None:
        buffer = buffers[offset % STAGING_BYTES :][:READ_BYTES]
        os.preadv(descriptor, [buffer], offset)
        if scan:
            np.frombuffer(buffer, np.uint64).max()

    start = time.monotonic()
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(read, range(0, file.stat().st_size, READ_BYTES)))
    os.close(descriptor)
    return time.monotonic() - start


def touch_memory(size_bytes: int) -> float:
    """Returns how long it takes to write to this much memory. A virtual machine may hand free pages back to
    its host, which makes their next use slow for any program. This keeps that out of a later timing."""
    start = time.monotonic()
    touched_memory(size_bytes).close()
    return time.monotonic() - start


def seconds_until_ready(program: Path, model: Path) -> float:
    start = time.monotonic()
    with MeasuredServer(
        model, "--device", "cpu", "--max-model-len", 2048, "--kv-tokens", 2048, program=program
    ):
        return time.monotonic() - start


def disk_bytes_read() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512


def measure_speed(program: Path, folder: Path, rounds: int) -> list[Check]:
    model = make_model(replace(PRESETS["llama-3.1-8b"], layers=8, files=1), folder / "model")
    file = model / "model.safetensors"
    size = file.stat().st_size
    checks = []
    for ranks in (1, 2, 8):
        evict(file)
        before = disk_bytes_read()
        verify(program, model, "--tp", ranks)
        share, cached = (disk_bytes_read() - before) / size, cached_bytes(file)
        checks.append(
            (
                0.99 < share <= 1.02 and cached < 64 * MIB,
                f"{ranks} ranks read {share:.4f} times the file, and leave {mib(cached)} cached",
            )
        )

    reads, shares, scans, touches, starts, cold_starts = [], [], [], [], [], []
    for _ in range(rounds):
        reads.append(direct_read_seconds(file))
        shares.append(reads[-1] / verify(program, model)["seconds"])
        scans.append(reads[-1] / direct_read_seconds(file, scan=True))
    for _ in range(rounds):
        reads.append(direct_read_seconds(file))
        touches.append(touch_memory(size + 2 * STAGING_BYTES))
        starts.append(seconds_until_ready(program, model))
        time.sleep(SETTLE_SECONDS)
        cold_starts.append(seconds_until_ready(program, model))
        time.sleep(SETTLE_SECONDS)
    read, share, touch, ready, cold = map(statistics.median, (reads, shares, touches, starts, cold_starts))
    return [
        *checks,
        (
            share >= 0.9,
            f"verify runs at {share:.0%} ({min(shares):.0%} to {max(shares):.0%}) of a direct read of "
            f"{size / 2**30:.1f} GiB, at {size / read / 1e9:.2f} GB/s; "
            f"a read that scans its buffers runs at {statistics.median(scans):.0%}",
        ),
        (
            ready <= 1.3 * read + 1,
            f"serve is ready in {ready:.2f} s, where the read's {read:.2f} s allows {1.3 * read + 1:.2f} s; "
            f"and in {cold:.2f} s in memory that has lain free, which one thread touches in {touch:.2f} s",
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the loader's host memory, or its speed.")
    parser.add_argument("what", choices=["memory", "speed"])
    parser.add_argument("--program", type=Path, default=PLIMSOLL)
    parser.add_argument("--folder", type=Path, help="on the disk to measure (the temporary folder)")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        try:
            if args.what == "memory":
                return report(measure_memory(args.program, Path(folder)))
            return report(measure_speed(args.program, Path(folder), args.rounds))
        except (CgroupError, RunError, subprocess.CalledProcessError) as error:
            parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
