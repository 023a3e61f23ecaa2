"""Holds a server between the reading of its model's headers and the load, at its start or in a restart."""

from __future__ import annotations

import os
from pathlib import Path

from tools.paths import BUILD


class Gate:
    """The workers of a server with these `flags` start only while the gate is open, as it is at first."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "gate"
        self.flags = ("--worker-dir", folder)
        self.worker = folder / "plimsoll-worker-cpu"
        os.mkfifo(folder / "silence")  # bash waits by reading it, since `sleep` would be one more process
        self.worker.write_text(
            f'#!/bin/bash\nuntil [ -e "{self._file}" ]; do read -r -t 0.02 <> "{folder}/silence"; done\n'
            f'exec "{BUILD}/bin/{self.worker.name}"\n'
        )
        self.worker.chmod(0o755)
        self.open()

    def open(self) -> None:
        self._file.touch()

    def close(self) -> None:
        self._file.unlink()
