"""The sbatch scripts under a real Slurm of one machine, in namespaces that hide it from everything else."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from harness import emulated_gpu, output_of

from tools.paths import PLIMSOLL, ROOT
from tools.process import wait_for

pytestmark = pytest.mark.slow

TOOLS = ROOT / ".tools" / "slurm" / "usr"
SETTINGS = """ClusterName=test
SlurmctldHost=gpu01
SlurmUser=root
PluginDir={plugins}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
TaskProlog={folder}/prolog
NodeName=gpu01 CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""
START = """hostname gpu01
printf "127.0.0.1 localhost\\n10.0.0.1 gpu01\\n" > hosts
mount --bind hosts /etc/hosts
ip link set lo up
ip link add spare type veth peer other
ip address add 10.0.0.1/24 dev spare
mungekey --keyfile munge.key
munged --force --key-file munge.key --socket "$PWD/munge" --pid-file pid --log-file munge.log --seed-file seed
slurmctld-wlm -D &
slurmd-wlm -D -d "$(command -v slurmstepd-wlm)" &
sleep 600
"""


class Cluster:
    def __init__(self, folder):
        (plugins,) = TOOLS.glob("lib/*/slurm-wlm")
        (folder / "slurm.conf").write_text(SETTINGS.format(plugins=plugins, folder=folder))
        (folder / "prolog").write_text("#!/bin/sh\necho export CUDA_VISIBLE_DEVICES=$SLURM_PROCID\n")
        (folder / "prolog").chmod(0o755)
        self.folder = folder
        self.env = {
            "PATH": f"{TOOLS}/bin:{TOOLS}/sbin:/usr/bin:/usr/sbin:/bin:/sbin",
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PLIMSOLL": str(PLIMSOLL),
            "EMULATED_GPUS": "2x256MiB",
        }
        apart = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
        with (folder / "log").open("w") as log:
            self.holder = subprocess.Popen([*apart, "sh", "-ec", START], cwd=folder, env=self.env, stderr=log)

    def wait_until_started(self):
        folder = self.folder
        wait_for(lambda: "wlm started on" in (folder / "log").read_text(), f"slurmd; see {folder}/log", 20)
        first = Path(f"/proc/{self.holder.pid}/task/{self.holder.pid}/children").read_text().strip()
        self.inside = ["nsenter", "--target", first, "--net", "--uts", "--pid", "--mount", f"--wd={folder}"]

    def run(self, *command):
        return output_of(*self.inside, *command, env=self.env)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if os.geteuid() != 0 or not TOOLS.exists():
        pytest.skip("it needs root, and the Slurm that ./dev test --all installs")
    made = Cluster(tmp_path_factory.mktemp("slurm"))
    with made.holder:
        try:
            made.wait_until_started()
            yield made
        finally:
            made.holder.kill()


@pytest.mark.parametrize("script", ["one-node", "several-nodes"])
def test_a_job_serves_and_scancel_drains_it_and_leaves_nothing(cluster, model, script):
    shape, flags = [], ["--device", "cpu"]
    if script == "several-nodes":  # two tasks with a GPU each stand for two hosts
        shape = ["--nodes", 1, "--ntasks-per-node", 2, "--cpus-per-task", 2]
        flags = [*emulated_gpu(), "--no-check-kernels", "--max-num-seqs", 2, "--max-num-batched-tokens", 16]
    file = ROOT / "deploy" / "slurm" / f"{script}.sbatch"
    job = cluster.run("sbatch", "--parsable", *shape, file, model(), *flags).strip()
    log = cluster.folder / f"slurm-{job}.out"
    wait_for(lambda: log.exists() and re.search("ready: |: error: ", log.read_text()), "the job", 30)
    assert ": error: " not in log.read_text()
    assert ("joined as host 1" in log.read_text()) == (script == "several-nodes")

    key = (cluster.folder / f"plimsoll-{job}.key").read_text().strip()
    assert key not in log.read_text()
    assert "API key is missing" in cluster.run("curl", "--silent", "localhost:8000/v1/models")
    curl = ["curl", "--silent", "--fail", "--oauth2-bearer", key, "localhost:8000/v1/completions", "--data"]
    question = {"prompt": "hi", "temperature": 0, "ignore_eos": True, "max_tokens": 8}
    assert json.loads(cluster.run(*curl, json.dumps(question)))["usage"]["completion_tokens"] == 8
    long = {**question, "max_tokens": 200} if shape else {**question, "max_tokens": 1500, "n": 64}
    with subprocess.Popen([*cluster.inside, *curl, json.dumps(long)], stdout=subprocess.PIPE) as client:
        wait_for(
            lambda: re.search(r"open_requests\S* 1\n", cluster.run("curl", "-s", "localhost:8002/metrics")),
            "it",
        )
        cluster.run("scancel", job)
        wait_for(lambda: "stopping once open requests end" in log.read_text(), "the drain", 10)
        assert client.poll() is None
        assert json.loads(client.communicate()[0])["choices"][-1]["finish_reason"] == "length"
    wait_for(lambda: time.sleep(0.2) or not cluster.run("squeue", "--noheader"), "the job's end")
    assert not re.search(
        r"^(plimsoll|srun|slurmstepd).*[^Z]$", cluster.run("ps", "-eo", "comm,state"), re.MULTILINE
    )
    assert not re.search(r"plimsoll[^:]*: (error|warning: restart)", log.read_text())
