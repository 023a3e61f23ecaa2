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

from cgroup import CgroupError, MemoryCgroup
from make_model import PRESETS, make_model
from served import MIB, PROGRAM, Served, mib, report

Check = tuple[bool, str]
STAGING_BYTES = 256 * MIB
READ_BYTES = 8 * MIB
READERS = 8


def verify(program: Path, model: Path, *flags: object, wrapper: list[str] | None = None) -> Any:
    command = [*(wrapper or []), program, "verify", model, "--json", "--log-level", "warning", *flags]
    return json.loads(
        subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE).stdout
    )


def measure_memory(program: Path, folder: Path) -> list[Check]:
    whole = replace(PRESETS["xverse-moe-a36b"], sparse=True)
    checks, peaks = [], []
    for name, recipe in [("tenth", replace(whole, layers=5, files=6)), ("whole", whole)]:
        model = make_model(recipe, folder / name)
        with MemoryCgroup(1024 * MIB) as cgroup:
            found = verify(program, model, "--tp", 8, "--staging", STAGING_BYTES, wrapper=cgroup.wrapper)
            peaks.append(max(cgroup.peak_bytes() or 0, found["peak_host_bytes"]))
            text = (
                f"{found['bytes'] / 2**30:.1f} GiB in {found['files']} files, {found['seconds']:.0f} s: the cgroup's peak is "
                f"{mib(cgroup.peak_bytes() or 0)}, and PSS {mib(found['peak_host_bytes'])}"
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


def direct_read_seconds(file: Path) -> float:
    """Through a ring's worth of buffers, with as many reads at once as the loader has."""
    descriptor = os.open(file, os.O_RDONLY | os.O_DIRECT)
    buffers = memoryview(mmap.mmap(-1, STAGING_BYTES, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))

    def read(offset: int) -> None:
        os.preadv(descriptor, [buffers[offset % STAGING_BYTES :][:READ_BYTES]], offset)

    start = time.monotonic()
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(read, range(0, file.stat().st_size, READ_BYTES)))
    os.close(descriptor)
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

    reads, shares, margins, starts = [], [], [], []
    for _ in range(rounds):
        reads.append(direct_read_seconds(file))
        shares.append(reads[-1] / verify(program, model)["seconds"])
        start = time.monotonic()
        with Served(program, model, ["--device", "cpu", "--max-model-len", "2048", "--kv-tokens", "2048"]):
            starts.append(time.monotonic() - start)
        margins.append(starts[-1] / (1.3 * reads[-1] + 1))
    read, share, margin = (statistics.median(each) for each in (reads, shares, margins))
    return [
        *checks,
        (
            share >= 0.9,
            f"verify runs at {share:.0%} ({min(shares):.0%} to {max(shares):.0%}) of a direct read of {size / 2**30:.1f} GiB, at {size / read / 1e9:.2f} GB/s",
        ),
        (
            margin <= 1,
            f"serve is ready in {statistics.median(starts):.2f} s, {margin:.2f} of 1.3 times the read's {read:.2f} s plus 1 s",
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the loader's host memory, or its speed.")
    parser.add_argument("what", choices=["memory", "speed"])
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--folder", type=Path, help="on the disk to measure (the temporary folder)")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        try:
            if args.what == "memory":
                return report(measure_memory(args.program, Path(folder)))
            return report(measure_speed(args.program, Path(folder), args.rounds))
        except (CgroupError, subprocess.CalledProcessError) as error:
            parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
