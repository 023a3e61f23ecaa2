"""Nothing that we ship listens openly without a key unless it is told to. The servers that do listen on every
address here do so in a network namespace of their own."""

import configparser
import contextlib
import os
import re
import shlex
import stat
import subprocess

import pytest
from harness import Process, Server, error_of, output_of, run, tool
from web import fetch

from tools.paths import PLIMSOLL, ROOT
from tools.process import wait_for

DEPLOY = ROOT / "deploy"
APART = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
IN_A_JOB = {"SLURM_JOB_ID": 7, "SLURMD_NODENAME": "gpu01", "SLURM_CPUS_PER_TASK": 1}


def container(folder):
    """The image's environment, with its volume in `folder`."""
    lines = re.findall(r"^ENV (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    pairs = (pair.split("=") for line in lines for pair in line.replace("=/cache", f"={folder}").split())
    env = {name: value for name, value in pairs if name.startswith("PLIMSOLL_")}
    return [PLIMSOLL, "serve"], env, folder / "api-key"


def unit(folder):
    """With a node.yaml that opens it to other machines."""
    (folder / "plimsoll").mkdir(exist_ok=True)
    text = (DEPLOY / "systemd" / "plimsoll.service").read_text().replace("%S", str(folder))
    service = configparser.RawConfigParser(strict=False)  # the last Environment line wins
    service.read_string(text.replace("/etc/plimsoll", str(folder)))
    assert service["Service"]["StateDirectory"] == "plimsoll"
    (folder / "node.yaml").write_text(
        (DEPLOY / "systemd" / "node.yaml").read_text().replace("127.0.0.1", "0.0.0.0")
    )
    env = dict(pair.split("=") for pair in service["Service"]["Environment"].split())
    return [PLIMSOLL, *shlex.split(service["Service"]["ExecStart"])[1:]], env, folder / "plimsoll" / "api-key"


def job(folder, script="one-node"):
    """test_slurm.py has the real Slurm. Here srun only runs its one task."""
    (folder / "srun").write_text('#!/bin/sh\nshift 3\nexec "$@"\n')
    (folder / "srun").chmod(0o755)
    env = {**IN_A_JOB, "PLIMSOLL": PLIMSOLL, "PATH": f"{folder}:{os.environ['PATH']}"}
    return (
        ["env", "--chdir", folder, "bash", DEPLOY / "slurm" / f"{script}.sbatch"],
        env,
        folder / "plimsoll-7.key",
    )


def job_of_several_nodes(folder):
    return job(folder, "several-nodes")


@contextlib.contextmanager
def started(command, model, *flags, env):
    """The server's log, and a function that gives the status of a call with a key."""
    if subprocess.run([*APART, "true"], check=False, capture_output=True).returncode != 0:
        pytest.skip("making network namespaces needs root and iproute2")
    with Process(*command, model(), *flags, program=tool("env"), wrapper=APART, env=env) as server:
        port = server.wait_for_log(r"ready: .*HTTP on 0\.0\.0\.0:(\d+)")[1]
        curl = [
            "nsenter",
            f"--net=/proc/{server.pid}/ns/net",
            "curl",
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
        ]
        curl += ["-w", "%{http_code}", f"127.0.0.1:{port}/v1/models"]
        yield (
            server.stdout + server.stderr,
            lambda key: int(output_of(*curl, "-H", f"authorization: Bearer {key}")),
        )


@pytest.mark.parametrize("way", [container, unit, job, job_of_several_nodes])
def test_a_key_is_made_for_the_owner_alone_unless_they_give_one_or_opt_out(model, tmp_path, way):
    command, env, file = way(tmp_path)
    with started(command, model, env={**env, "PLIMSOLL_API_KEY": "mine"}) as (_, status):
        assert (status("mine"), status("")) == (200, 401)
    with started(command, model, "--allow-keyless", env=env) as (_, status):
        assert status("") == 200
    assert not file.exists()
    keys = set()
    for _ in ("made", "kept"):
        with started(command, model, env=env) as (log, status):
            keys.add(key := file.read_text().strip())
            assert (status(key), status(""), status(key[:-1])) == (200, 401, 401)
            assert str(file) in log
            assert key not in log
    assert re.fullmatch("[0-9a-f]{64}", " ".join(keys))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_loopback_needs_no_key_unless_the_machine_is_a_clusters(model, tmp_path):
    files = [tmp_path / name for name in "ab"]
    with Server(model(), "--make-api-key", files[0], env={"SLURM_JOB_ID": None}) as server:
        assert server.generate(prompt="hi", max_tokens=1)
    assert not files[0].exists()
    for file in files:
        with Server(model(), "--make-api-key", file, "--demo", env=IN_A_JOB) as server:
            wait_for(lambda s=server: "Bearer KEY" in s.stdout, "the demonstration")
            assert "demonstration failed" not in server.stderr
            assert fetch(server, "/v1/models").status == 401
    assert files[0].read_text() != files[1].read_text()


def test_a_file_that_others_could_know_or_that_cannot_be_written_stops_the_server(model, tmp_path):
    for name, mode in (("readable", 0o644), ("target", 0o600), ("anothers", 0o600)):
        (tmp_path / name).write_text("planted\n")
        (tmp_path / name).chmod(mode)
    (tmp_path / "link").symlink_to("target")
    os.mkfifo(tmp_path / "pipe", 0o600)
    causes = {"readable": "no secret", "pipe": "no secret", "link": "is a link", "no/folder": "No such file"}
    if os.geteuid() == 0:
        os.chown(tmp_path / "anothers", 65532, 65532)
        causes["anothers"] = "no secret"
    for name, cause in causes.items():
        result = run("serve", model(), "--make-api-key", tmp_path / name, env=IN_A_JOB, status=2)
        assert re.search(f"{cause}.*--allow-keyless", error_of(result))
        assert "listening" not in result.stderr
