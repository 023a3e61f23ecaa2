"""Downloads by name, from a mock hub on loopback into the cache that huggingface_hub also uses."""

import contextlib
import hashlib
import json
import os
import pty
import re
import resource
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import reference
from harness import Server, error_of, run, run_json
from inspector import FAILED, finish, inspect, start
from mock_hub import LIST, MODEL, MockHub, Reply, etag
from web import openai_client

from tools.models.make_gguf import Type, make_gguf, to_type
from tools.models.make_model import make_model
from tools.models.recipes import PRESETS

SHARD = "model-00001-of-00003.safetensors"
TOKEN = "hf_madeUpForThisTest"


@pytest.fixture(scope="module")
def files(tmp_path_factory) -> dict[str, bytes]:
    recipe = replace(PRESETS["tiny-llama-tied"], vocab=10_000)  # large enough to show progress
    folder = make_model(recipe, tmp_path_factory.mktemp("published"))
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def hub(files):
    with contextlib.closing(MockHub()) as hub:
        hub.publish(files | {"pytorch_model.bin": b"not wanted"})
        yield hub


@pytest.fixture
def env(hub, tmp_path) -> dict:
    return {"HF_ENDPOINT": hub.url(), "HF_HOME": tmp_path}


@pytest.fixture
def cache(tmp_path) -> Path:
    return tmp_path / "hub/models--someone--tiny"


def contents(outcome) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path(outcome.found["folder"]).iterdir()}


def partial(cache: Path, files) -> Path:
    return cache / "blobs" / f"{etag(SHARD, files[SHARD])}.incomplete"


def ranges(hub) -> list[str | None]:
    return [request.range for request in hub.downloads() if request.name == SHARD]


def cut(at: int, stall: bool = False):
    return lambda reply: replace(reply, cut_at=at, stall=stall)


def busy(status: int):
    return lambda _: Reply(status, {"Retry-After": 0})


def with_headers(**headers):
    return lambda reply: replace(reply, headers=reply.headers | headers)


def huggingface_hub(code: str, env: dict) -> str:
    """In a process of its own, since that library reads its variables on import."""
    env = {**env, "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", f"import huggingface_hub as hf; {code}"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_model_is_downloaded_once(hub, env, cache, files):
    outcome = inspect(MODEL, env=env)
    assert outcome.found["folder"] == str(cache / "snapshots" / hub.refs["main"])
    assert contents(outcome) == files
    assert f"downloading {MODEL}" in outcome.log
    hub.requests.clear()
    assert inspect(MODEL, env=env).found == outcome.found
    assert [(r.method, r.name) for r in hub.requests] == [("HEAD", "config.json")]


@pytest.mark.parametrize(
    ("need", "names"),
    [("config", {"config.json"}), ("text", {"config.json", "tokenizer.json", "tokenizer_config.json"})],
)
def test_only_what_is_needed_is_downloaded(hub, env, need, names):
    assert inspect(MODEL, need, env=env).found["family"] == "llama"
    assert {request.name for request in hub.downloads()} == names


def test_huggingface_hub_reads_our_cache(hub, env, files):
    folder = inspect(MODEL, env=env).found["folder"]
    hub.requests.clear()
    code = (
        f"print(hf.hf_hub_download({MODEL!r}, {SHARD!r}));"
        f"print(hf.snapshot_download({MODEL!r}, local_files_only=True));"
        "scan = hf.scan_cache_dir(); print(scan.warnings, scan.size_on_disk)"
    )
    size = sum(map(len, files.values()))
    assert huggingface_hub(code, env).splitlines() == [f"{folder}/{SHARD}", folder, f"[] {size}"]
    assert hub.downloads() == []


def test_we_read_the_cache_of_huggingface_hub(hub, env, files):
    huggingface_hub(f"[hf.hf_hub_download({MODEL!r}, name) for name in {list(files)}]", env)
    hub.requests.clear()
    assert contents(inspect(MODEL, env=env | {"HF_HUB_OFFLINE": "1"})) == files
    assert hub.requests == []
    assert contents(inspect(MODEL, env=env)) == files
    assert hub.downloads() == []


@pytest.mark.parametrize(
    ("variables", "download_dir", "expected"),
    [
        ({}, "", ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x"}, "", "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/my home"}, "", "my home/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "", "c"),
        ({"HF_HUB_CACHE": "~/c"}, "relative", "relative"),
    ],
)
def test_where_the_cache_lies(hub, tmp_path, variables, download_dir, expected):
    env = {"HF_ENDPOINT": hub.url() + "/", "HOME": tmp_path, **variables}
    found = inspect(MODEL, "config", download_dir=download_dir, env=env, cwd=tmp_path).found
    assert (tmp_path / found["folder"]).parents[2] == tmp_path / expected


def test_a_folder_comes_before_a_name(hub, env, tmp_path):
    make_model("tiny-gpt2", tmp_path / MODEL)
    assert inspect(MODEL, env=env, cwd=tmp_path).found["family"] == "gpt2"
    assert hub.requests == []


def test_revisions(hub, env, files):
    first = hub.refs["main"]
    proposed = hub.publish(files | {"generation_config.json": b'{"eos_token_id": 5}'}, "refs/pr/1")
    assert inspect(MODEL, revision=first, env=env).found["folder"].endswith(first)
    hub.requests.clear()
    found = inspect(MODEL, revision="refs/pr/1", env=env).found
    assert found["folder"].endswith(proposed)
    assert 5 in found["end_tokens"]
    assert [request.name for request in hub.downloads()] == ["generation_config.json"]
    inspect(MODEL, revision="v9", env=env).assert_refused('no revision "v9"')
    inspect(MODEL, revision="../v1", env=env).assert_refused("is no revision")


def test_planning_a_newer_commit_leaves_the_old_one_usable_offline(hub, env, files):
    old = inspect(MODEL, env=env).found["folder"]
    new = hub.publish(files)
    assert inspect(MODEL, "config", env=env).found["folder"].endswith(new)
    assert inspect(MODEL, env=env | {"HF_HUB_OFFLINE": "1"}).found["folder"] == old
    assert inspect(MODEL, env=env).found["folder"].endswith(new)
    assert inspect(MODEL, env=env | {"HF_HUB_OFFLINE": "1"}).found["folder"].endswith(new)


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_makes_no_request(hub, env, variable):
    inspect(MODEL, env=env | {variable: "True"}).assert_refused("config.json", f"unset {variable}")
    assert hub.requests == []


def test_the_cached_copy_serves_while_the_hub_is_down(hub, env, files):
    assert inspect(MODEL, env=env).status == 0
    hub.faults["HEAD", "config.json"] = [busy(503)] * 10
    outcome = inspect(MODEL, env=env)
    assert contents(outcome) == files
    assert "using the cached copy" in outcome.log


@pytest.mark.parametrize("place", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "token", "HF_TOKEN_PATH"])
def test_the_token_goes_to_the_hub_alone(hub, env, tmp_path, place):
    hub.token = TOKEN
    inspect(MODEL, env=env).assert_refused("gated", "set HF_TOKEN")
    (tmp_path / place).write_text(TOKEN + "\n")
    variables = {"token": {}, "HF_TOKEN_PATH": {place: tmp_path / place}}.get(place, {place: TOKEN})
    outcome = inspect(MODEL, env=env | variables)
    assert outcome.status == 0
    assert {request.authorization for request in hub.requests if request.host == "store"} == {None}
    assert TOKEN not in outcome.log


def test_an_expired_token_is_no_bar_to_a_public_model(hub, env, files, tmp_path):
    hub.expired_token = TOKEN
    outcome = inspect(MODEL, env=env | {"HF_TOKEN": TOKEN})
    assert contents(outcome) == files
    assert outcome.log.count("rejects your token") == 1
    assert sum(request.authorization is not None for request in hub.requests) == 1
    hub.token = "hf_another"
    outcome = inspect(MODEL, env=env | {"HF_TOKEN": TOKEN, "HF_HOME": tmp_path / "empty"})
    outcome.assert_refused("check that your token")


def test_a_token_can_be_kept_at_home(hub, env):
    hub.token = TOKEN
    outcome = inspect(MODEL, env=env | {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"})
    outcome.assert_refused("gated", "unset HF_HUB_DISABLE_IMPLICIT_TOKEN")
    assert {request.authorization for request in hub.requests} == {None}


def test_a_rate_limit_is_waited_out(hub, env, files):
    def limited(left: int):
        return lambda _: Reply(429, {"RateLimit": f'"resolvers";r={left}; t=1'})

    hub.faults["GET", SHARD] = [limited(7), limited(0)]
    outcome = inspect(MODEL, env=env)
    assert contents(outcome) == files
    assert re.findall(r"429; trying again in (\S+) s", outcome.log) == ["0.25", "2"]


def test_a_token_cannot_add_a_header(hub, env):
    outcome = inspect(MODEL, env=env | {"HF_TOKEN": f"{TOKEN}\r\nRange: bytes=1-"})
    outcome.assert_refused("HF_TOKEN", "control character")
    assert TOKEN not in outcome.log
    assert hub.requests == []


def test_a_broken_connection_resumes(hub, env, files):
    hub.faults["GET", SHARD] = [cut(1000), busy(503), busy(429), cut(500)]
    assert contents(inspect(MODEL, env=env)) == files
    assert ranges(hub) == [None, "bytes=1000-", "bytes=1000-", "bytes=1000-", "bytes=1500-"]


def test_a_stalled_connection_resumes(hub, env, files):
    hub.faults["GET", SHARD] = [cut(1000, stall=True)]
    outcome = inspect(MODEL, env=env | {"HF_HUB_DOWNLOAD_TIMEOUT": 1})
    assert contents(outcome) == files
    assert "nothing arrived for 1 s" in outcome.log


def test_a_large_file_is_asked_for_in_ranges(hub, env, cache):
    """Nearly all of it is a hole in the partial file, and its ETag is of a form that checks nothing."""
    size, gib = 60 * 10**9, 1 << 30
    described = with_headers(**{"X-Linked-Size": size, "X-Linked-ETag": "large"})
    blob = cache / "blobs/large.incomplete"
    blob.parent.mkdir(parents=True)
    blob.touch()

    def piece(first: int):
        return lambda _: Reply(206, {"Content-Range": f"bytes {first}-{first + 999}/{size}"}, b"x" * 1000)

    first = size - gib - 5000
    os.truncate(blob, first)
    hub.faults["HEAD", SHARD], hub.faults["GET", SHARD] = [described], [piece(first), busy(400)]
    outcome = inspect(MODEL, env=env)
    outcome.assert_refused("HTTP status 400", status=FAILED)
    assert ranges(hub) == [f"bytes={at}-{at + gib - 1}" for at in (first, first + 1000)]
    assert "trying again" not in outcome.log

    os.truncate(blob, size - 2000)
    hub.faults["HEAD", SHARD], hub.faults["GET", SHARD] = (
        [described],
        [piece(size - 2000), piece(size - 1000)],
    )
    inspect(MODEL, env=env)
    assert ranges(hub)[2:] == [f"bytes={size - left}-{size - 1}" for left in (2000, 1000)]
    whole = next(cache.glob(f"snapshots/*/{SHARD}")).resolve()
    assert whole.stat().st_size == size
    whole.unlink()


def test_a_mirror_may_give_a_files_plain_sha1(hub, env, files):
    plain = hashlib.sha1(files["tokenizer.json"]).hexdigest()
    hub.faults["HEAD", "tokenizer.json"] = [with_headers(ETag=f'"{plain}"')]
    assert contents(inspect(MODEL, env=env)) == files


def test_every_file_that_a_folders_text_is_read_from_is_downloaded(hub, env, files):
    def downloaded(published: dict[str, bytes]) -> set[str]:
        hub.publish(published)
        folder = Path(inspect(MODEL, "text", env=env).found["folder"])
        return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}

    settings = json.dumps({"fast_tokenizer_files": ["tokenizer.4.0.0.json"]}).encode()
    wanted = {"config.json": files["config.json"], "tokenizer_config.json": settings} | dict.fromkeys(
        ["additional_chat_templates/tool_use.jinja", "chat_template.json", "tokenizer.4.0.0.json"], b"{}"
    )
    old, new = {"vocab.json": b"{}", "merges.txt": b"a b"}, {"tokenizer.json": b"{}"}
    assert downloaded(wanted | old) == set(wanted | old)
    assert downloaded(wanted | old | new) == set(wanted | new)


def test_a_server_may_ignore_the_range(hub, env, files):
    hub.faults["GET", SHARD] = [cut(1000), lambda _: Reply(200, body=files[SHARD])]
    assert contents(inspect(MODEL, env=env)) == files


def test_a_second_process_waits_and_resumes_after_the_first_is_killed(hub, env, cache, files):
    hub.faults["GET", SHARD] = [cut(1000, stall=True)]
    first = start(MODEL, env=env)
    try:
        deadline = time.monotonic() + 30
        while not partial(cache, files).exists() or partial(cache, files).stat().st_size < 1000:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        second = start(MODEL, env=env)
        assert "waiting for another download" in second.stderr.readline()
    finally:
        first.kill()
        finish(first)
    assert contents(finish(second)) == files
    assert ranges(hub) == [None, "bytes=1000-"]


def test_processes_that_start_together_download_each_file_once(hub, env, files):
    for process in [start(MODEL, env=env) for _ in range(4)]:
        assert contents(finish(process)) == files
    assert sorted(request.name for request in hub.downloads()) == sorted(files)


def test_retries_end_and_keep_what_arrived(hub, env, cache, files):
    hub.faults["GET", SHARD] = [cut(1000)] + [busy(500)] * 50
    inspect(MODEL, env=env).assert_refused(SHARD, "HTTP status 500", "run again to resume", status=FAILED)
    assert partial(cache, files).read_bytes() == files[SHARD][:1000]


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("excess", [-1, 1])
def test_a_file_of_the_wrong_size_never_enters_the_cache(hub, env, cache, files, excess, sized):
    hub.faults["GET", SHARD] = [lambda _: Reply(200, body=b"?" * (len(files[SHARD]) + excess), sized=sized)]
    inspect(MODEL, env=env).assert_refused(SHARD, f"announced {len(files[SHARD])} bytes", status=FAILED)
    assert list(cache.glob(f"snapshots/*/{SHARD}")) == []
    assert contents(inspect(MODEL, env=env)) == files


@pytest.mark.parametrize("name", [SHARD, "config.json"])
def test_a_file_with_the_wrong_checksum_never_enters_the_cache(hub, env, cache, files, name):
    hub.faults["GET", name] = [lambda reply: replace(reply, body=reply.body[:-1] + b"?")]
    inspect(MODEL, env=env).assert_refused(name, "checksum", status=FAILED)
    assert list(cache.glob(f"snapshots/*/{name}")) == []
    assert contents(inspect(MODEL, env=env)) == files


def test_pytorchs_files_are_downloaded_only_where_there_are_no_safetensors(hub, env, files, tmp_path):
    pickled = {"pytorch_model.bin": (reference.VALUES / "saved-by-torch.bin").read_bytes()}
    hub.publish(files | pickled)
    assert contents(inspect(MODEL, env=env)) == files
    pickled["config.json"] = (make_model(reference.SMALLEST, tmp_path / "small") / "config.json").read_bytes()
    hub.publish(pickled)
    assert contents(inspect(MODEL, env=env)) == pickled


def test_one_gguf_model_of_a_repository_is_downloaded_with_its_parts(hub, env, tmp_path):
    make_gguf(
        make_model(reference.SMALLEST, tmp_path / "small"),
        tmp_path / "f16.gguf",
        to_type(Type.F16),
        tensors_per_file=6,
    )
    parts = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    hub.publish(parts | {"q8.gguf": b"another"})
    assert contents(inspect(f"{MODEL}/f16-00001-of-00002.gguf", env=env)) == parts
    inspect(f"{MODEL}/q4.gguf", env=env).assert_refused("q4.gguf")


def test_a_gguf_model_is_found_by_its_quantisation(hub, env, tmp_path):
    make_gguf(make_model(reference.SMALLEST, tmp_path / "small"), tmp_path / "m.gguf", to_type(Type.F16))
    data = (tmp_path / "m.gguf").read_bytes()
    others = ["m-BF16.gguf", "mmproj-F16.gguf", "m-Q4_0_4_8.gguf", "a-Q8_0.gguf", "b-Q8_0.gguf", "F16.md"]
    split = [f"F16/m.f16-0000{part}-of-00002.gguf" for part in (1, 2)]
    hub.publish({"F16/m.f16.gguf": data} | dict.fromkeys(others + split, b"another"))
    found = inspect(f"{MODEL}:F16", env=env).found
    assert [request.name for request in hub.downloads()] == ["F16/m.f16.gguf"]

    hub.requests.clear()
    assert inspect(f"{MODEL}:f16", env=env).found == found
    assert inspect(f"{MODEL}:F16", env=env | {"HF_HUB_OFFLINE": "1"}).found == found
    assert [request.name for request in hub.requests] == [LIST]
    inspect(f"{MODEL}:BF16", env=env | {"HF_HUB_OFFLINE": "1"}).assert_refused("lacks its BF16")
    inspect(f"{MODEL}:Q4_0", env=env).assert_refused("no GGUF model that matches Q4_0", "m-Q4_0_4_8.gguf")
    inspect(f"{MODEL}:Q8_0", env=env).assert_refused("several", "a-Q8_0.gguf, b-Q8_0.gguf")
    hub.faults["GET", LIST] = [lambda _: Reply(200, body=b"<html>")]
    inspect(f"{MODEL}:BF16", env=env).assert_refused("did not list", "FILE.gguf", status=FAILED)


def test_the_newest_gguf_file_that_was_downloaded_is_the_one_for_offline_use(hub, env, tmp_path):
    """A server asks only for a GGUF model's configuration, which brings the whole file."""
    make_gguf(make_model(reference.SMALLEST, tmp_path / "small"), tmp_path / "m.gguf", to_type(Type.F16))
    for _ in range(2):
        commit = hub.publish({"m-F16.gguf": (tmp_path / "m.gguf").read_bytes()})
        assert inspect(f"{MODEL}:F16", "config", env=env).found["folder"].endswith(commit)
        assert inspect(f"{MODEL}:F16", env=env | {"HF_HUB_OFFLINE": "1"}).found["folder"].endswith(commit)


def test_a_disk_that_is_too_small_shows_before_the_download(hub, env):
    hub.faults["HEAD", SHARD] = [with_headers(**{"X-Linked-Size": 1 << 60})]
    inspect(MODEL, env=env).assert_refused("the download needs", "--download-dir", status=FAILED)
    assert not any(request.host == "store" for request in hub.requests)


def test_a_write_that_fails_is_reported_and_resumed(hub, env, files):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    inspect(MODEL, env=env, preexec_fn=limit_file_size).assert_refused("cannot write", status=FAILED)
    assert contents(inspect(MODEL, env=env)) == files
    assert ranges(hub) == [None, "bytes=100000-"]


def test_a_blob_that_was_deleted_is_downloaded_again(env, cache, files):
    assert inspect(MODEL, env=env).status == 0
    partial(cache, files).with_suffix("").unlink()
    assert contents(inspect(MODEL, env=env)) == files


@pytest.mark.parametrize("header", ["ETag", "X-Repo-Commit"])
def test_a_header_cannot_lead_out_of_the_cache(hub, env, header):
    hub.faults["HEAD", "config.json"] = [with_headers(**{header: "../../../elsewhere"})]
    inspect(MODEL, env=env).assert_refused("no valid commit, ETag or size", status=FAILED)
    assert hub.downloads() == []


def test_no_weight_is_downloaded_for_a_model_that_cannot_run(hub, env, files):
    config = json.loads(files["config.json"]) | {"architectures": ["MambaForCausalLM"]}
    hub.publish(files | {"config.json": json.dumps(config).encode()})
    inspect(MODEL, env=env).assert_refused("MambaForCausalLM")
    hub.publish({name: data for name, data in files.items() if "00003-of" not in name})
    inspect(MODEL, env=env).assert_refused("has no model-00003-of-00003.safetensors")
    hub.publish({"config.json": files["config.json"], "tf_model.h5": b"weights"})
    inspect(MODEL, env=env).assert_refused("has no model.safetensors")
    assert not any(request.host == "store" for request in hub.requests)


@pytest.mark.parametrize("command", ["serve", "verify"])
def test_no_weight_is_downloaded_for_a_model_that_its_small_files_refuse(hub, env, files, command):
    ports = ["--http-port", 0, "--grpc-port", 0, "--metrics-port", 0] * (command == "serve")
    for name, text in [("tokenizer.json", b"{"), ("generation_config.json", b'{"num_beams": 4}')]:
        hub.publish(files | {name: text})
        assert name in error_of(run(command, MODEL, *ports, env=env | {"HF_HUB_OFFLINE": None}, status=2))
    assert not any(request.host == "store" for request in hub.requests)


def test_plan_judges_a_config_with_the_file_that_overrides_it(hub, env, files):
    config = json.dumps(json.loads(files["config.json"]) | {"num_beams": 4}).encode()
    for more, status in [({}, 2), ({"generation_config.json": b"{}"}, 0)]:
        hub.publish(files | {"config.json": config} | more)
        run("plan", MODEL, env=env | {"HF_HUB_OFFLINE": None}, status=status)


def test_an_adapter_is_refused_before_its_base_weights_are_downloaded(hub, env, files):
    hub.publish(files | {"adapter_model.safetensors": b"an adapter"})
    inspect(MODEL, env=env).assert_refused("adapter_model.safetensors", f"hf download {MODEL} --exclude")
    assert ranges(hub) == []


def test_mistakes_in_names_and_settings(env, tmp_path):
    inspect("someone/typo", env=env).assert_refused("someone/typo", "check the spelling")
    bare = env["HF_ENDPOINT"].removeprefix("http://")
    inspect(MODEL, env=env | {"HF_ENDPOINT": bare}).assert_refused("HF_ENDPOINT", "https://")
    inspect(MODEL, env=env | {"HF_HUB_ETAG_TIMEOUT": "soon"}).assert_refused("HF_HUB_ETAG_TIMEOUT")
    (tmp_path / "file").touch()
    inspect(MODEL, download_dir=tmp_path / "file", env=env).assert_refused("cannot write", status=FAILED)


def test_a_terminal_gets_a_bar(hub, env):
    hub.faults["GET", SHARD] = [cut(1000), cut(1000), cut(1000)]  # each pause lets the bar be drawn
    screen, terminal = pty.openpty()
    process = start(MODEL, env=env | {"TERM": "xterm"}, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that its other side has closed
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert finish(process).status == 0
    assert any(b"downloading" in line and b"%" in line for line in shown.split(b"\r"))


def test_a_missing_tokenizer_is_warned_of_once_in_a_first_download(hub, env, files):
    hub.publish({name: data for name, data in files.items() if "tokenizer" not in name})
    assert run("verify", MODEL, env=env).stderr.count("only token ids will go in and out") == 1


def test_the_commit_is_named_wherever_the_model_is(hub, env, cache, files):
    old = hub.refs["main"]
    assert run_json("verify", MODEL, env=env)["commit"] == old
    new = hub.publish(files)
    assert run_json("plan", MODEL, env=env)["commit"] == new
    with Server(MODEL, env=env) as server:
        assert f"{MODEL} is at commit {new}, and was at {old}\n" in server.stderr
        models = openai_client(server).models
        assert [models.list().data[0].commit, models.retrieve(MODEL).commit] == [new, new]
    assert (cache / "refs/main").read_text() == new
    assert run_json("plan", cache / "snapshots" / old)["commit"] == old


def with_nans(data: bytes) -> bytes:
    return data[:-8] + b"\xff" * 8


@pytest.mark.parametrize(
    ("command", "name", "spoil"),
    [
        ("serve", "config.json", lambda data: data[:-9]),
        ("serve", "tokenizer.json", lambda data: data[:-9]),
        ("serve", SHARD, lambda data: data[:-9]),
        ("serve", SHARD, with_nans),
        ("verify", SHARD, with_nans),
    ],
)
def test_a_broken_commit_leaves_the_good_one_in_the_cache(hub, env, cache, files, command, name, spoil):
    good = run_json("verify", MODEL, env=env)["commit"]
    hub.publish(files | {name: spoil(files[name])})
    refused = run(command, MODEL, env=env, status=2)
    assert name in error_of(refused)
    assert f"--revision {good}" in refused.stderr
    assert (cache / "refs/main").read_text() == good
    assert run_json("verify", MODEL, env=env | {"HF_HUB_OFFLINE": "1"})["commit"] == good
    mended = hub.publish(files)
    run("verify", MODEL, env=env)
    assert (cache / "refs/main").read_text() == mended


def test_a_broken_gguf_file_leaves_the_good_one_in_the_cache(hub, env, cache, tmp_path):
    path = make_gguf(
        make_model(reference.SMALLEST, tmp_path / "small"), tmp_path / "m.gguf", to_type(Type.F16)
    )
    for status, data in [(0, path.read_bytes()), (2, path.read_bytes()[:-100])]:
        hub.publish({"m-F16.gguf": data})
        run("verify", f"{MODEL}:F16", env=env, status=status)
    run("verify", f"{MODEL}:F16", env=env | {"HF_HUB_OFFLINE": "1"})


def test_a_broken_commit_of_a_tokenizer_leaves_the_good_one_in_the_cache(hub, env, cache, files, tmp_path):
    command = ("verify", make_model("tiny-llama-tied", tmp_path / "local"), "--tokenizer", MODEL)
    good = hub.publish(files)
    assert f"the tokenizer is from commit {good}" in run(*command, env=env).stderr
    hub.publish(files | {"tokenizer.json": b"{"})
    run(*command, env=env, status=2)
    assert (cache / "refs/main").read_text() == good
    mended = hub.publish(files)
    run(*command, env=env)
    assert (cache / "refs/main").read_text() == mended


def test_a_plan_fetches_the_settings_that_modelopt_keeps_apart(hub, env, files):
    hub.publish(
        files | {"hf_quant_config.json": json.dumps({"quantization": {"quant_algo": "NVFP4"}}).encode()}
    )
    assert run_json("plan", MODEL, env=env)["quantization"] == "4-bit"
