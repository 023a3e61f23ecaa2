"""Makes TLS certificates for servers on loopback, with OpenSSL."""

from __future__ import annotations

import subprocess
from pathlib import Path


def make_certificates(folder: Path) -> Path:
    """Writes NAME.pem and NAME.key for a CA, for a server and two clients that it signed, and for a
    self-signed stranger. Returns the folder."""
    leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    for name, more in (
        ("ca", "-addext keyUsage=keyCertSign"),
        ("server", leaf),
        ("client", leaf),
        ("other-client", leaf),
        ("stranger", ""),
    ):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.pem {more}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def tls_flags(certificates: Path) -> tuple[str, ...]:
    return "--ssl-certfile", f"{certificates}/server.pem", "--ssl-keyfile", f"{certificates}/server.key"
