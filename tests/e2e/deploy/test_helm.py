"""The chart, before Helm, a real API server, and a server started as its pods would start it."""

import base64
import contextlib
import json
import re
import ssl
import subprocess

import grpc
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import Process, Server, emulated_gpu, free_port, output_of, run, tool
from web import fetch

from tools.paths import ROOT
from tools.process import PATIENCE_S, wait_for

CHART = ROOT / "deploy" / "helm" / "plimsoll"
SECRET = {"api-key": "the-key", "join-secret": "a secret of the tests' own"}
SMALL = ["--max-model-len", 256, "--max-num-seqs", 2, "--max-num-batched-tokens", 16]
SHAPES = {
    "cpu": ["--tp", 2],
    "one-host": ["--device", "auto", "--gpus", "2xA100-80GB"],
    "three-hosts": ["--device", "auto", "--gpus", "3xA100-80GB", "--nnodes", 3],
}
EXTRAS = {
    "args": ["--served-model-name", 'a "name": {odd}', "--max-queued-requests", 64],
    "cache": {"persistentVolumeClaim": {"claimName": "models"}},
    "extraResources": {"rdma/ib": 1},
    "env": [{"name": "NCCL_DEBUG", "value": "WARN"}],
    "tolerations": [{"key": "gpu", "operator": "Exists"}],
    "volumes": [{"name": "more", "emptyDir": {}}],
    "volumeMounts": [{"name": "more", "mountPath": "/more"}],
}


@pytest.fixture
def values(model, tmp_path):
    """values(flags for the plan, other values): the plan, and Helm's flags."""

    def make(flags, **others):
        plan = run("plan", model(), *SMALL, *flags, "--json", status=None).stdout
        (tmp_path / "plan.json").write_text(plan)
        (tmp_path / "values.json").write_text(json.dumps({"model": str(model()), **others}))
        return json.loads(plan), [
            "--set-file",
            f"plan={tmp_path}/plan.json",
            "--values",
            tmp_path / "values.json",
        ]

    return make


def containers(flags):
    """Each kind of workload, with its one container under "container"."""
    found = {}
    for item in yaml.safe_load_all(output_of(tool("helm"), "template", "llm", CHART, *flags)):
        if pod := item.get("spec", {}).get("template"):
            found[item["kind"]] = {**item["spec"], **pod["spec"], "container": pod["spec"]["containers"][0]}
    return found


def environment_of(container):
    def value(entry):
        return entry["value"] if "value" in entry else SECRET.get(entry["valueFrom"]["secretKeyRef"]["key"])

    return {entry["name"]: value(entry) for entry in container["env"]}


def passes(server, probe):
    assert probe["grpc"]["port"] == 8001
    request = health_pb2.HealthCheckRequest(service=probe["grpc"].get("service", ""))
    reply = health_pb2_grpc.HealthStub(server.channel).Check(request, timeout=PATIENCE_S)
    return reply.status == reply.SERVING


@pytest.mark.parametrize("shape", SHAPES)
def test_lint_passes_and_resources_follow_the_plan(values, shape):
    plan, flags = values(SHAPES[shape], **EXTRAS)
    assert "0 chart(s) failed" in output_of(tool("helm"), "lint", "--strict", CHART, *flags)
    workloads = containers(flags)
    assert sum(workload["replicas"] for workload in workloads.values()) == len(plan["hosts"])
    for kind, workload in workloads.items():
        host, limits = plan["hosts"][kind == "StatefulSet"], workload["container"]["resources"]["limits"]
        blocks = sum(rank["total_bytes"] for rank in plan["ranks"]) if shape == "cpu" else 0
        spare = (int(limits["memory"][:-2]) << 20) - host["host_bytes"] - host["shm_bytes"] - blocks
        assert spare >> 20 == 128
        assert limits.get("nvidia.com/gpu") == (None if shape == "cpu" else host["rank_count"])
        assert workload["volumes"][1]["emptyDir"]["sizeLimit"] == f"{max(host['shm_bytes'] >> 20, 1)}Mi"


@pytest.mark.parametrize(
    ("flags", "others", "cause"),
    [
        (["--memory", "64KiB"], {}, "does not fit"),
        ([], {"model": ""}, "set model"),
        ([], {"replica": 2}, "replica"),
        ([], {"args": ["--ssl-certfile", "a.pem"]}, "cannot use TLS"),
        (SHAPES["three-hosts"], {"replicas": 2}, "one replica"),
    ],
)
def test_values_that_cannot_work_are_refused(values, flags, others, cause):
    with pytest.raises(AssertionError, match=f"Error: (?s:.*){cause}"):
        containers(values(flags, **others)[1])


def test_the_pods_command_keeps_to_the_plan_and_asks_for_the_key(values):
    plan, flags = values(SHAPES["cpu"])
    container = containers(flags)["Deployment"]["container"]
    with Server(*container["args"][1:], "--host", "127.0.0.1", env=environment_of(container)) as server:
        assert all(passes(server, container[f"{kind}Probe"]) for kind in ("startup", "readiness", "liveness"))
        assert fetch(server, "/v1/memory").status == 401
        live = fetch(server, "/v1/memory", headers={"authorization": "Bearer the-key"}).json()
        assert [rank["total_bytes"] for rank in live["ranks"]] == [
            rank["total_bytes"] for rank in plan["ranks"]
        ]
        assert live["host_bytes"] == plan["host_bytes"]


def test_the_chart_makes_its_keys_unless_it_is_given_some_or_told_not_to(values):
    def render(**others):
        flags = values(SHAPES["cpu"], **others)[1]
        items = yaml.safe_load_all(output_of(tool("helm"), "template", "llm", CHART, *flags))
        env = containers(flags)["Deployment"]["container"]["env"]
        return [item for item in items if item["kind"] == "Secret"], {entry["name"]: entry for entry in env}

    ((made,), env), ((again,), _) = render(), render()
    source = {"name": made["metadata"]["name"], "key": "api-key", "optional": False}
    assert env["PLIMSOLL_API_KEY"]["valueFrom"]["secretKeyRef"] == source
    keys = {base64.b64decode(value) for secret in (made, again) for value in secret["data"].values()}
    assert [len(key) for key in keys] == [43] * 4
    secrets, env = render(secretName="mine")
    assert (secrets, env["PLIMSOLL_API_KEY"]["valueFrom"]["secretKeyRef"]) == ([], {**source, "name": "mine"})
    _, env = render(allowKeyless=True)
    assert "PLIMSOLL_API_KEY" not in env
    assert env["PLIMSOLL_ALLOW_KEYLESS"]["value"] == "true"


def test_the_pods_of_several_hosts_make_one_node(values):
    workloads, port = containers(values(SHAPES["three-hosts"])[1]), free_port()
    first, further = (workloads[kind]["container"] for kind in ("Deployment", "StatefulSet"))

    def on_gpu(container, number):
        return {**environment_of(container), "EMULATED_GPUS": "3x256MiB", "CUDA_VISIBLE_DEVICES": number}

    here = ("--host", "127.0.0.1", "--master-addr", "127.0.0.1", "--master-port", port, *emulated_gpu())
    join = [word.replace("llm-first:29501", f"127.0.0.1:{port}") for word in further["args"]]
    with contextlib.ExitStack() as pods:
        server = pods.enter_context(Server(*first["args"][1:], *here, env=on_gpu(first, 0), ready=False))
        server.wait_until("listening")
        assert passes(server, first["livenessProbe"])
        assert not passes(server, first["startupProbe"])
        others = [
            pods.enter_context(Process(*join, *emulated_gpu()[2:], env=on_gpu(further, n))) for n in (1, 2)
        ]
        wait_for(lambda: passes(server, first["readinessProbe"]), "readiness")
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            server.generate(prompt="hi")
        server.stop()
        assert [other.wait() for other in others] == [0, 0]


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    """Helm's flags for an API server of our own, and a way to call it."""
    folder, token = tmp_path_factory.mktemp("kubernetes"), "a-token-of-the-tests"
    store, peers, address = (f"127.0.0.1:{free_port()}" for _ in range(3))
    output_of("openssl", "genrsa", "-out", folder / "key.pem", 2048)
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    commands = [
        f"{tool('etcd')} --listen-client-urls http://{store} --advertise-client-urls http://{store} "
        f"--listen-peer-urls http://{peers}",
        f"{tool('kube-apiserver')} --etcd-servers http://{store} --bind-address 127.0.0.1 "
        "--advertise-address 127.0.0.1 --endpoint-reconciler-type none "
        f"--secure-port {address.split(':')[1]} "
        "--cert-dir . --token-auth-file tokens --service-cluster-ip-range 10.0.0.0/24 "
        "--service-account-issuer test --service-account-key-file key.pem "
        "--service-account-signing-key-file key.pem",
    ]

    def call(path, body=None):
        tls = ssl.create_default_context(cafile=folder / "apiserver.crt")
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        return fetch(address, path, body, headers=headers, tls=tls)

    def is_ready():
        with contextlib.suppress(OSError):
            return call("/readyz").status == 200

    with contextlib.ExitStack() as cleanup:
        log = cleanup.enter_context((folder / "log").open("w"))
        for command in commands:
            daemon = cleanup.enter_context(
                subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log)
            )
            cleanup.callback(daemon.kill)
        wait_for(is_ready, f"the API server, whose log is in {folder}")
        flags = ["--kube-apiserver", f"https://{address}", "--kube-token", token, "--kubeconfig", "/dev/null"]
        yield [*flags, "--kube-ca-file", folder / "apiserver.crt"], call


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_a_real_api_server_admits_the_release_and_its_pods_as_restricted(kubernetes, values, shape):
    connection, call = kubernetes
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    assert call("/api/v1/namespaces", {"metadata": {"name": shape, "labels": labels}}).status == 201
    assert (
        call(f"/api/v1/namespaces/{shape}/serviceaccounts", {"metadata": {"name": "default"}}).status == 201
    )
    output_of(
        tool("helm"), "install", "llm", CHART, "-n", shape, *connection, *values(SHAPES[shape], **EXTRAS)[1]
    )
    kinds = ("deployments", "statefulsets")
    stored = [
        item
        for kind in kinds
        for item in json.loads(call(f"/apis/apps/v1/namespaces/{shape}/{kind}").body)["items"]
    ]
    assert len(stored) == 1 + (shape == "three-hosts")
    for item in stored:
        pod = {"metadata": {"name": item["metadata"]["name"]}, "spec": item["spec"]["template"]["spec"]}
        answer = call(f"/api/v1/namespaces/{shape}/pods?fieldValidation=Strict", pod)
        assert answer.status == 201, answer.body


@pytest.mark.slow
def test_upgrades_keep_the_made_key_and_a_secret_called_plimsoll_is_used(kubernetes, values):
    connection, call = kubernetes
    secrets = "/api/v1/namespaces/keys/secrets"
    assert call("/api/v1/namespaces", {"metadata": {"name": "keys"}}).status == 201

    def release(name):
        flags = ["-n", "keys", *connection, *values(SHAPES["cpu"])[1]]
        notes = output_of(tool("helm"), "upgrade", "--install", name, CHART, *flags)
        secret = re.search(r"get secret (\S+)", notes)[1]
        key = base64.b64decode(json.loads(call(f"{secrets}/{secret}").body)["data"]["api-key"]).decode()
        assert key not in notes
        assert f'"{secret}"' in call(f"/apis/apps/v1/namespaces/keys/deployments/{name}").body.decode()
        return key

    made = release("first")
    assert call(secrets, {"metadata": {"name": "plimsoll"}, "stringData": SECRET}).status == 201
    assert (release("first"), release("second")) == (made, SECRET["api-key"])
