"""Starts and stops `plimsoll serve`, for the tests, the benchmarks and gpu-check alike.

    with Server(folder, "--tp", 2) as server:
        urllib.request.urlopen(f"http://{server.http_address}/v1/models")

gpu-check uses this, so it needs only the standard library. grpc_client.py adds a client.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tools.process import PATIENCE_S, Process, RunError, describe_exit

# The kernel chooses the ports. These are variables, so that a flag can still name another port.
ANY_PORTS = dict.fromkeys(("PLIMSOLL_GRPC_PORT", "PLIMSOLL_HTTP_PORT", "PLIMSOLL_METRICS_PORT"), "0")


class Server(Process):
    """Leaving a `with` block stops it and expects exit status 0, unless the caller has already waited for
    its end. With ready=False, call `wait_until_ready` later. The other options are Process's.

    `address` is gRPC's. Each address is HOST:PORT, or empty until it is logged and for a port that is off.
    """

    def __init__(
        self,
        model: object,
        *flags: object,
        ready: bool = True,
        env: Mapping[str, object] | None = None,
        **options: Any,
    ) -> None:
        super().__init__("serve", model, *flags, env={**ANY_PORTS, **(env or {})}, **options)
        self.address = self.http_address = self.metrics_address = ""
        self._waited = False
        if ready:
            self.wait_until_ready()

    def wait_until_ready(self, timeout_s: float = PATIENCE_S) -> None:
        self.wait_until("ready", timeout_s)

    def wait_until(self, state: str, timeout_s: float = PATIENCE_S) -> None:
        """Waits until it logs that it is "listening" or "ready", as text or as JSON, and notes where."""
        try:
            line = self.wait_for_log(rf"{state}: (\w+ on .*?)\"?}}?\n", timeout_s)[1]
        except BaseException:
            status = self.returncode
            self.kill()
            if status is None:
                raise
            raise RunError(f"the server {describe_exit(status)} before it was {state}", self.stderr) from None
        addresses = dict(re.findall(r"(\w+?)S? on (\S+:\d+)", line))  # HTTPS counts as HTTP
        self.address = addresses.get("gRPC", "")
        self.http_address = addresses.get("HTTP", "")
        self.metrics_address = addresses.get("metrics", "")

    @contextlib.contextmanager
    def paused_workers(self) -> Iterator[None]:
        """Holds every request where it is."""
        workers = self.pids()[1:]
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in workers:
                with contextlib.suppress(ProcessLookupError):  # a server that stops kills them
                    os.kill(pid, signal.SIGCONT)

    def wait(self, timeout_s: float = PATIENCE_S) -> int:
        self._waited = True
        return super().wait(timeout_s)

    def stop(self) -> None:
        self.send_signal(signal.SIGTERM)
        if (status := self.wait()) != 0:
            raise RunError(f"the server {describe_exit(status)}", self.stderr)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None and not self._waited:
                self.stop()
            elif error_type not in (None, KeyboardInterrupt) and not self.shares_log:
                print(f"The log of {' '.join(self.args)}:\n{self.stderr}", file=sys.stderr)
        finally:
            self.kill()
