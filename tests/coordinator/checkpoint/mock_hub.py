"""A Hugging Face hub on loopback, with one model, that can be told to misbehave.

As on the real one, small files come from the hub itself, and weights from another host by a redirect.
"""

import contextlib
import gzip
import hashlib
import json
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

MODEL = "someone/tiny"
LIST = "the list of files"  # as the name of a request


@dataclass
class Request:
    host: str  # "hub" or "store"
    method: str
    name: str
    authorization: str | None
    range: str | None


@dataclass
class Reply:
    status: int
    headers: dict[str, str | int] = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # the body ends here, short of its stated length
    stall: bool = False  # and the connection then stays open
    sized: bool = True  # else no length is stated, and the body ends with the connection


def etag(name: str, data: bytes) -> str:
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        reply = self.server.hub.answer(self.server.host, self.command, self.path, self.headers)
        self.send_response(reply.status)
        length = {"Content-Length": len(reply.body)} if reply.sized else {}
        for name, value in (length | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut_at])
        if reply.stall:
            self.rfile.read()  # until the client hangs up
        self.close_connection = reply.cut_at is not None or not reply.sized

    do_HEAD = do_GET

    def handle(self):
        with contextlib.suppress(ConnectionError):  # a client may refuse the rest of a reply
            super().handle()

    def log_message(self, *_):
        pass


class MockHub:
    def __init__(self):
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.token: str | None = None  # needed, if set
        self.expired_token: str | None = None  # rejected, even for a public model
        self.requests: list[Request] = []
        # For a method and a file's name: functions that each spoil one reply, in turn.
        self.faults: dict[tuple[str, str], list] = defaultdict(list)
        self._servers = {host: self._serve(host) for host in ("hub", "store")}

    def _serve(self, host: str) -> ThreadingHTTPServer:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.host = self, host
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self) -> None:
        for server in self._servers.values():
            server.shutdown()
            server.server_close()

    def url(self, host: str = "hub") -> str:
        return f"http://127.0.0.1:{self._servers[host].server_port}"

    def publish(self, files: dict[str, bytes], ref: str = "main") -> str:
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.refs[ref] = dict(files), commit
        return commit

    def downloads(self) -> list[Request]:
        """The requests that a file's bytes answer."""
        return [
            r for r in self.requests if r.method == "GET" and r.name != LIST and self._holds(r.host, r.name)
        ]

    @staticmethod
    def _holds(host: str, name: str) -> bool:
        return (host == "store") == name.endswith(".safetensors")

    def answer(self, host: str, method: str, path: str, headers) -> Reply:
        model, _, rest = path[1:].partition("/resolve/")
        revision, _, name = map(unquote, rest.partition("/"))
        if path.startswith("/api/models/"):
            model, _, revision = map(unquote, path.removeprefix("/api/models/").partition("/revision/"))
            name = LIST
        request = Request(host, method, name, headers["Authorization"], headers["Range"])
        self.requests.append(request)
        reply = self._look_up(request, model, revision, path)
        if reply.status == 200 and headers["Accept-Encoding"] != "identity":  # as HTTP allows
            reply = Reply(200, reply.headers | {"Content-Encoding": "gzip"}, gzip.compress(reply.body))
        faults = self.faults[method, name]
        if faults and (method == "HEAD" or self._holds(host, name)):
            return faults.pop(0)(reply)
        return reply

    def _look_up(self, request: Request, model: str, revision: str, path: str) -> Reply:
        commit = self.refs.get(revision, revision)
        if self.expired_token and request.authorization == f"Bearer {self.expired_token}":
            return Reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if model != MODEL:
            return Reply(401, {"X-Error-Code": "RepoNotFound"})
        if self.token and request.host == "hub" and request.authorization != f"Bearer {self.token}":
            return Reply(401, {"X-Error-Code": "GatedRepo"})
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        if request.name == LIST:
            files = [{"rfilename": name} for name in sorted(self.commits[commit])]
            return Reply(200, body=json.dumps({"id": model, "sha": commit, "siblings": files}).encode())
        data = self.commits[commit].get(request.name)
        if data is None:
            return Reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        tag = f'"{etag(request.name, data)}"'
        if not self._holds(request.host, request.name):
            linked = {"X-Repo-Commit": commit, "X-Linked-ETag": tag, "X-Linked-Size": len(data)}
            return Reply(302, {"Location": self.url("store") + path, **linked})
        described = {"X-Repo-Commit": commit, "ETag": tag} if request.host == "hub" else {}
        if not request.range:
            return Reply(200, described, data)
        first = int(request.range.removeprefix("bytes=").partition("-")[0])
        return Reply(206, {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}, data[first:])
