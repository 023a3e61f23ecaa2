"""The link between hosts: where it listens, what others on the network can learn or change, and what callers
without the secret can hold. The hosts that these tests play speak OpenSSL's TLS."""

import contextlib
import functools
import hashlib
import hmac
import os
import re
import select
import socket
import ssl
import struct
import threading
from pathlib import Path

import pytest
from harness import error_of, free_port, output_of, tool
from nodes import SECRET, answer_of, first_host, further_host

from tools.process import PATIENCE_S, wait_for

PROTOCOL = "plimsoll-hosts"
CLOSE_FRAME, OFFER = 0xFFFFFFFF, 1
MOST_STRANGERS = 64


@pytest.fixture
def port():
    return free_port()


@contextlib.contextmanager
def waiting_node(model, port, *flags, **options):
    """A first host that starts no rank, since one of its three hosts never comes."""
    with first_host(model(), port, *flags, hosts=3, **options) as server:
        server.wait_for_log("waiting on port")
        yield server
        server.send_signal(9)
        server.wait()


def dial(port, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", port), PATIENCE_S, (source, 0))


def read_exactly(connection, count):
    data = b""
    while len(data) < count and (more := connection.recv(count - len(data))):
        data += more
    return data


def is_closed(connection):
    """Reads and drops whatever has come."""
    try:
        return bool(select.select([connection], [], [], 0)[0]) and not connection.recv(1 << 16)
    except ConnectionError:
        return True


@functools.cache
def stretched_secret():
    return hashlib.pbkdf2_hmac("sha256", SECRET.encode(), b"plimsoll hosts", 600_000)


class Peer:
    """One end of a link's TLS."""

    def __init__(self, plain, folder, certificate=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if certificate else ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols([PROTOCOL])
        context.keylog_filename = self._secrets = folder / f"secrets-{os.urandom(8).hex()}"
        if certificate:
            context.load_cert_chain(certificate)
        self.tls = context.wrap_socket(plain, server_side=bool(certificate))
        assert self.tls.version() == "TLSv1.3"

    def proof(self, side):
        """Python has no call for the exporter, so this follows section 7.5 of RFC 8446."""
        secret = bytes.fromhex(re.search(r"EXPORTER_SECRET \w+ (\w+)", self._secrets.read_text())[1])
        digest = f"sha{8 * len(secret)}"
        nothing = hashlib.new(digest).digest()
        for label, size in ((b"tls13 EXPORTER-Channel-Binding", len(secret)), (b"tls13 exporter", 32)):
            info = struct.pack(">HB", size, len(label)) + label + bytes([len(nothing)]) + nothing
            secret = hmac.digest(secret, info + b"\1", digest)[:size]
        return hmac.digest(stretched_secret(), side + secret, "sha256")

    def send(self, body, kind=0):
        self.tls.sendall(struct.pack("<II", kind, len(body)) + body)

    def receive(self):
        """The next frame that is not a keep-alive, or None at the end."""
        with contextlib.suppress(ConnectionError):
            while header := read_exactly(self.tls, 8):
                kind, size = struct.unpack("<II", header)
                if size:
                    return kind, read_exactly(self.tls, size)
        return None

    def refusal(self):
        kind, body = self.receive()
        assert kind == CLOSE_FRAME
        return body[8:].rstrip(b"\0").decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tls.close()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    file = tmp_path_factory.mktemp("impostor") / "both.pem"
    kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=first"]
    file.write_text(output_of("openssl", "req", *kind, "-keyout", "-"))
    return file


@contextlib.contextmanager
def impostor(tmp_path, certificate):
    """A real host, and the other end of its first connection."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        further_host(listener.getsockname()[1]) as joiner,
    ):
        listener.settimeout(PATIENCE_S)
        with Peer(listener.accept()[0], tmp_path, certificate) as peer:
            yield joiner, peer


class Tap:
    """Carries one connection to `port`, a TLS record at a time, and keeps what it sees. Once `meddle` is
    set, the next two records from the listener pass through it, with the joiner's latest."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.seen, self.meddle = b"", None
        threading.Thread(target=self._carry, args=(port,), daemon=True).start()

    def _carry(self, port):
        with self._listener:
            joiner = self._listener.accept()[0]
        with joiner, dial(port) as first, contextlib.suppress(OSError):
            held, joiners_latest = [], b""
            while header := read_exactly(source := select.select([joiner, first], [], [])[0][0], 5):
                record = header + read_exactly(source, int.from_bytes(header[3:], "big"))
                self.seen += record
                if source is joiner:
                    first.sendall(joiners_latest := record)
                elif not self.meddle:
                    joiner.sendall(record)
                elif len(held := [*held, record]) == 2:
                    joiner.sendall(self.meddle(*held, joiners_latest))
                    self.meddle = None


def listening_addresses(port):
    found = set()
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        file = Path("/proc/net", table)
        rows = re.findall(
            rf"^ *\d+: (\w+):{port:04X} \S+ 0A ", file.read_text() if file.exists() else "", re.M
        )
        for words in rows:
            packed = b"".join(struct.pack("=I", int(word, 16)) for word in re.findall(".{8}", words))
            found.add(socket.inet_ntop(family, packed))
    return found


@pytest.mark.parametrize(
    ("name", "allowed"), [("localhost", {"127.0.0.1", "::1"}), ("127.0.0.2", {"127.0.0.2"})]
)
def test_the_first_host_listens_on_its_address_alone(model, port, name, allowed):
    with waiting_node(model, port, address=name), further_host(port, address=name) as other:
        assert set() < listening_addresses(port) <= allowed
        other.wait_for_log("joined as host")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("twice", {"127.0.0.2", "127.0.0.3"}),
        ("gpu-a.example", {"::", "0.0.0.0"}),  # its own, which is loopback only here
        ("192.0.2.1", {"::", "0.0.0.0"}),  # a NAT's
    ],
)
def test_names_as_machines_list_them(model, port, tmp_path, name, expected):
    (tmp_path / "hosts").write_text("127.0.1.1 gpu-a.example gpu-a\n127.0.0.2 twice\n127.0.0.3 twice\n")
    script = 'hostname gpu-a && ip link set lo up && mount --bind "$0" /etc/hosts && exec "$@"'
    apart = ["unshare", "--uts", "--mount", "--net", "sh", "-c", script, tmp_path / "hosts"]
    try:
        output_of(*apart, "true")
    except (AssertionError, OSError):
        pytest.skip("making namespaces needs root and iproute2")
    with waiting_node(model, port, address=name, wrapper=apart) as server:
        addresses = set(re.findall(r"hosts may join at \[?(.*?)\]?:\d+$", server.stderr, re.M))
        everywhere = "::" in expected
        assert addresses < expected if everywhere else addresses == expected
        assert addresses
        assert ("every address is open" in server.stderr) == everywhere


def test_nothing_crosses_in_the_clear(model, port):
    with first_host(model(), port) as server:
        server.wait_for_log("waiting on port")
        tap = Tap(port)
        with further_host(tap.port):
            server.wait_until_ready()
            before = len(tap.seen)
            answer_of(server, prompt_token_ids=[77] * 40, repetition_penalty=1.2)
            assert len(tap.seen) > before + 40 * 4
            server.stop()
    assert tap.seen.count(struct.pack("<I", 77)) < 2  # once in 50,000 runs, chance gives one
    for text in (SECRET, str(model())):
        assert text.encode() not in tap.seen


def test_a_record_that_is_altered_repeated_reordered_dropped_or_sent_back_ends_the_link(model, port):
    meddlings = [
        lambda a, b, _: a[:-1] + bytes([a[-1] ^ 1]) + b,
        lambda a, b, _: a + a + b,
        lambda a, b, _: b + a,
        lambda _a, b, _: b,
        lambda a, b, joiners: joiners + a + b,
    ]
    with waiting_node(model, port):
        for meddle in meddlings:
            tap = Tap(port)
            with further_host(tap.port) as other:
                other.wait_for_log("joined as host")
                tap.meddle = meddle
                assert (
                    other.wait_for_log("first host is lost: (.*)\n")[1]
                    == "what it sent was changed on the way"
                )


def test_another_version_and_a_senseless_offer_are_refused_and_the_node_waits_on(model, port, tmp_path):
    with first_host(model(), port) as server:
        server.wait_for_log("waiting on port")
        with Peer(dial(port), tmp_path) as old:
            old.send(old.proof(b"J") + b"0.0.1")
            version = re.search(r"runs Plimsoll 0.0.1, and the first runs (\S+);", old.refusal())[1]
        with Peer(dial(port), tmp_path) as senseless:
            senseless.send(senseless.proof(b"J") + version.encode())
            assert senseless.receive() == (0, senseless.proof(b"L"))
            senseless.send(b"short", OFFER)
            assert "makes no sense" in senseless.refusal()
        with further_host(port):
            server.wait_until_ready()
            server.stop()


def test_one_in_the_middle_cannot_pass_a_proof_on_or_back(model, port, tmp_path, certificate):
    with waiting_node(model, port), impostor(tmp_path, certificate) as (joiner, middle):
        _, opening = middle.receive()
        assert opening.startswith(middle.proof(b"J"))
        with Peer(dial(port), tmp_path) as onward:
            onward.send(opening)
            assert "has another secret" in onward.refusal()  # and it gets no proof to try guesses against
        middle.send(opening)
        assert middle.receive() is None
        assert joiner.wait() == 2
        assert "does not hold the secret" in error_of(joiner)


def test_an_impostor_cannot_end_a_host_as_if_all_were_well(tmp_path, certificate):
    with impostor(tmp_path, certificate) as (joiner, peer):
        peer.send(bytes(4 + 1024), CLOSE_FRAME)
        assert joiner.wait() == 1
        assert "refuses this host" in error_of(joiner)


def test_a_flood_of_strangers_is_capped_and_displaces_only_itself(model, port, tmp_path):
    with waiting_node(model, port, "--host-timeout", 600) as server, contextlib.ExitStack() as held:
        descriptors = Path(f"/proc/{server.pid}/fd")
        before = len(list(descriptors.iterdir()))
        patient = held.enter_context(dial(port))
        flood = [held.enter_context(dial(port, source="127.0.0.2")) for _ in range(4 * MOST_STRANGERS)]
        for stranger in flood[1 - MOST_STRANGERS :]:
            stranger.sendall(b"\x16\x03\x01\x02\x00")  # the start of a handshake
        wait_for(lambda: all(map(is_closed, flood[: 1 - MOST_STRANGERS])), "the oldest to give way")
        assert len(list(descriptors.iterdir())) <= before + MOST_STRANGERS
        with Peer(patient, tmp_path) as late:
            late.send(late.proof(b"J") + b"0.0.1")
            assert "runs Plimsoll 0.0.1" in late.refusal()
        with further_host(port) as other:
            other.wait_for_log("joined as host")


def test_a_stranger_has_one_deadline_and_little_room(model, port, tmp_path):
    def trickle(connection):
        with contextlib.suppress(ConnectionError):
            connection.send(b"\0")
        return is_closed(connection)

    with waiting_node(model, port, "--host-timeout", 1), dial(port) as silent, dial(port) as slow:
        slow.sendall(b"\x16\x03\x01\x3f\xff")  # a record that 60 s of trickling would not fill
        wait_for(lambda: trickle(slow) and is_closed(silent), "both to be cut off", 60)
    with waiting_node(model, port, "--host-timeout", 600), Peer(dial(port), tmp_path) as greedy:
        greedy.tls.sendall(struct.pack("<II", 0, 1 << 20))
        assert greedy.receive() is None


def test_a_strangers_handshake_is_cut_long_before_it_is_whole(model, port):
    """GnuTLS alone would gather all 16 MB that this one declares."""
    message = b"\1" + (16_000_000).to_bytes(3, "big") + bytes(63_996)
    records = [b"\x16\x03\x01\x3e\x80" + message[at : at + 16_000] for at in range(0, len(message), 16_000)]
    with waiting_node(model, port, "--host-timeout", 600), dial(port) as greedy:
        with contextlib.suppress(ConnectionError):
            greedy.sendall(b"".join(records))
        wait_for(lambda: is_closed(greedy), "it to be cut off", 30)


def test_few_strangers_can_wait_to_be_accepted(model, port):
    with waiting_node(model, port, address="127.0.0.1"):
        _, _, backlog, *_ = output_of(tool("ss"), "-Hltn", f"sport = :{port}").split()
        assert int(backlog) == MOST_STRANGERS
