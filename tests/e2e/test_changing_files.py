"""What is served is what was checked: a model's files cannot change under a load or a restart."""

import contextlib
import os
import shutil
import signal

import grpc
import pytest
from gate import Gate
from harness import Server, error_of
from web import fetch

from tools.models.make_gguf import Type, make_gguf, to_type
from tools.paths import BUILD
from tools.process import wait_for

WEIGHTS = "model.safetensors"
SMALL_FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "t.jinja"]


@pytest.fixture
def folder(model, tmp_path):
    copy = shutil.copytree(model(), tmp_path / "model")
    (copy / "generation_config.json").write_text('{"top_k": 5}\n')
    (copy / "t.jinja").write_text("{{ messages[0].content }}\n")
    return copy


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


def other_bytes(path):
    """Of the same length, and as valid: weights with one bit changed, or text with other white space."""
    data = bytearray(path.read_bytes())
    if path.suffix in (".safetensors", ".gguf"):
        data[-64] ^= 1
    else:
        data[data.index(b" ")] = ord("\t")
    return bytes(data)


def write_with_times(path, data, earlier):
    with path.open("r+b" if path.exists() else "wb") as file:
        file.write(data)
    os.utime(path, ns=(earlier.st_atime_ns, earlier.st_mtime_ns))


def rewrite(path):
    write_with_times(path, other_bytes(path), path.stat())


def rename(path):
    write_with_times(path.with_name("new"), other_bytes(path), path.stat())
    path.with_name("new").replace(path)


def fill_with_nans(path):
    half = path.read_bytes()[: path.stat().st_size // 2]
    write_with_times(path, half.ljust(path.stat().st_size, b"\xff"), path.stat())


def truncate(path):
    os.truncate(path, 1000)


def remove(path):
    path.unlink()


def copy_over(path):
    shutil.copyfile(path, path.with_name("new")).replace(path)


def touch(path):
    os.utime(path, (0, 0))


def answer_of(server):
    (choice,) = server.generate(
        messages=[{"role": "user", "content": "hi"}], seed=1, max_tokens=8, logprobs=1
    )
    return choice.text, [entry.logprob for entry in choice.logprobs]


@contextlib.contextmanager
def held_before_its_load(folder, gate):
    """A server that has read all but the weights."""
    gate.close()
    with Server(folder, "--chat-template", folder / "t.jinja", *gate.flags, ready=False) as server:
        wait_for(lambda: server.pids()[1:], "the worker's process")
        yield server


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((WEIGHTS, change) for change in (rewrite, rename, fill_with_nans, truncate, remove)),
        *((name, rewrite) for name in SMALL_FILES),
        ("config.json", rename),
        ("tokenizer.json", remove),
    ],
)
def test_a_file_that_changes_after_it_was_checked_ends_the_start(folder, gate, name, change):
    with held_before_its_load(folder, gate) as server:
        change(folder / name)
        gate.open()
        assert server.wait() == 1
        assert error_of(server).startswith(f"{folder / name} has changed while the model was being loaded")


@contextlib.contextmanager
def held_in_its_load(model, tmp_path):
    """A server that has read its first chunk of weights."""
    library, hold, log = (
        BUILD / "tests/coordinator/ranks/libwatch_reads.so",
        tmp_path / "hold",
        tmp_path / "reads",
    )
    if not library.exists():
        pytest.skip(f"{library} is not built with the sanitizers")
    hold.touch()
    env = {"LD_PRELOAD": library, "READS_LOG": log, "READS_HELD_BY": hold}
    with Server(model, ready=False, env=env) as server:
        wait_for(log.exists, "the first read")
        yield server, hold.unlink


@pytest.mark.parametrize("change", [rewrite, rename])
@pytest.mark.parametrize("gguf", [False, True])
def test_weights_that_change_halfway_through_the_load_end_the_start(folder, tmp_path, change, gguf):
    path = make_gguf(folder, tmp_path / "m.gguf", to_type(Type.F16)) if gguf else folder / WEIGHTS
    with held_in_its_load(path if gguf else folder, tmp_path) as (server, release):
        change(path)
        release()
        assert server.wait() == 1
        assert error_of(server).startswith(f"{path} has changed")


def test_small_files_may_be_touched_or_copied_over_in_a_start(folder, gate):
    with held_before_its_load(folder, gate) as server:
        for name in SMALL_FILES:
            copy_over(folder / name)
            touch(folder / name)
        (folder / "README.md").write_text("not one of the model's files")
        gate.open()
        server.wait_until_ready()


def test_a_template_may_come_through_a_pipe(model):
    piped = ["bash", "-c", 'exec "$@" --chat-template <(echo "{{ messages[0].content }}")', "bash"]
    with Server(model(), wrapper=piped) as server:
        assert answer_of(server)


@pytest.mark.parametrize("change", [rewrite, rename, fill_with_nans, truncate, remove])
def test_a_restart_that_finds_other_weights_fails_every_call_and_exits_with_status_1(folder, gate, change):
    with Server(folder, *gate.flags) as server:
        change(folder / WEIGHTS)
        gate.close()
        os.kill(server.pids()[1], signal.SIGKILL)
        server.wait_for_log("restart 1 of 3")
        call = server.stream(prompt="hi")
        wait_for(lambda: server.memory().statistics.open_requests, "the call to be accepted")
        gate.open()
        with pytest.raises(grpc.RpcError) as ended:
            next(call)
        assert (ended.value.code(), server.wait()) == (grpc.StatusCode.UNAVAILABLE, 1)
        cause = "have changed since the server started" if change in (rewrite, rename) else "weights again"
        assert cause in error_of(server)
        assert error_of(server) in ended.value.details()


@pytest.mark.parametrize("change", [touch, copy_over])
def test_a_restart_serves_the_same_model_if_the_weights_are_the_same_bytes(folder, change):
    with Server(folder, "--chat-template", folder / "t.jinja") as server:
        right = answer_of(server)
        change(folder / WEIGHTS)
        for name in SMALL_FILES:
            (folder / name).write_text("{")
        os.kill(server.pids()[1], signal.SIGKILL)
        server.wait_for_log("restart 1 of 3")
        assert answer_of(server) == right


def test_shards_may_outnumber_the_descriptors(model):
    folder = model(layers=40, files=300)
    assert len(list(folder.glob("*.safetensors"))) > 256
    with Server(folder, wrapper=["prlimit", "--nofile=256"]) as server:
        right = answer_of(server)
        os.kill(server.pids()[1], signal.SIGKILL)
        server.wait_for_log("restart 1 of 3")
        assert answer_of(server) == right


def test_a_folder_of_ones_own_has_no_commit(model):
    with Server(model()) as server:
        assert "commit" not in fetch(server, "/v1/models").json()["data"][0]
