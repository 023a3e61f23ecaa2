"""Each way to install, from a clone that is then deleted, serves a model from another folder."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from harness import Server, output_of, run, tool

from tools.paths import ROOT

pytestmark = pytest.mark.slow

STAGES = [
    [line.split(" ", 1) for line in stage.splitlines()[1:] if re.match(r"[A-Z]+ ", line)]
    for stage in (ROOT / "deploy" / "Dockerfile").read_text().split("\nFROM ")[1:]
]


def assemble_image(clone, root):
    """The Dockerfile's steps, with this machine as the first stage's base."""
    for word, command in STAGES[0]:
        assert word in ("WORKDIR", "COPY", "RUN")
        if word == "RUN":
            output_of("sh", "-ec", command, cwd=clone)
    for word, operands in STAGES[1]:
        if word == "COPY":
            *flags, source, destination = operands.split()
            (root / destination[1:]).parent.mkdir(parents=True, exist_ok=True)
            output_of("cp", "-a", source.replace("/source", str(clone)), root / destination[1:])
            for owner in re.findall(r"--chown=(\S+)", " ".join(flags)) if os.geteuid() == 0 else []:
                output_of("chown", "-R", owner, root / destination[1:])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    clone = folder / "clone"
    output_of("git", "clone", f"file://{ROOT}", clone)
    assemble_image(clone, folder / "image")
    output_of("./dev", "bundle", folder / "first place", cwd=clone)
    (folder / "first place").rename(folder / "bundle")
    output_of("./dev", "package", cwd=clone)
    for package in clone.glob("dist/*.deb"):
        output_of("dpkg-deb", "--extract", shutil.move(package, folder), folder / "deb")
    output_of("cmake", "--install", "build", "--prefix", folder / "prefix", cwd=clone)
    shutil.rmtree(clone)
    yield folder
    shutil.rmtree(folder)


def check_service(folder, **options):
    with Server(folder, "--tp", 2, **options) as server:
        assert len(server.generate(prompt="hi", max_tokens=4, ignore_eos=True)[0].token_ids) == 4


def check_service_in_root(root, glibc, model, user, env, program):
    """With nothing else of this machine's but /proc, /sys and /dev."""
    if os.geteuid() != 0:
        pytest.skip("changing the root folder needs root")
    for name in ("lib64", "proc", "sys", "dev"):
        (root / name).mkdir()
    for library in Path(glibc).iterdir():
        if re.match(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl))\.so\.\d$", library.name):
            shutil.copy(library, root / "lib64")
    shutil.copytree(model, root / "model")
    output_of("chmod", "-R", "a+rX", root)
    mounts = 'for part in proc sys dev; do mount --rbind /$part "$0/$part"; done'
    script = f'{mounts}; exec {tool("chroot")} --userspec {user} "$0" {shlex.join(program)} "${{@:2}}"'
    wrapper = [tool("unshare"), "--mount", tool("bash"), "-ec", script, root]
    env = {**env, "LD_LIBRARY_PATH": "/lib64", "PLIMSOLL_HOST": "127.0.0.1"}
    check_service("/model", wrapper=wrapper, env=env)
    run("doctor", wrapper=wrapper, env=env)


@pytest.mark.parametrize("tree", ["prefix", "bundle", "deb/usr"])
def test_an_installed_tree_serves(made, model, tree, monkeypatch):
    monkeypatch.chdir("/")
    check_service(model(), program=made / tree / "bin" / "plimsoll")
    for name in (
        "man/man1/plimsoll.1*",
        "bash-completion/*/plimsoll",
        "doc/plimsoll/docs/*.md",
        "plimsoll/*.proto",
    ):
        assert list((made / tree / "share").glob(name))


def test_apt_can_meet_the_packages_needs_and_the_main_one_has_none_of_nvidias(made):
    (main,) = made.glob("plimsoll_*.deb")
    needs = output_of("dpkg-deb", "--field", main, "Depends")
    assert "libgrpc" in needs
    assert not re.search("cuda|cublas|nccl", needs)
    assert "Inst plimsoll " in output_of("apt-get", "install", "--simulate", *made.glob("*.deb"))


def test_the_images_files_serve_as_its_user(made, model):
    settings = dict(STAGES[1])
    env = dict(pair.split("=") for word, pairs in STAGES[1] if word == "ENV" for pair in pairs.split())
    glibc = Path(re.search(r"libc.so.6 => (\S+)", output_of("ldd", "/bin/sh"))[1]).parent
    env["PATH"] += ":/usr/sbin"
    check_service_in_root(
        made / "image", glibc, model(), settings["USER"], env, json.loads(settings["ENTRYPOINT"])
    )


def test_the_portable_bundle_serves_on_glibc_2_28(model, tmp_path):
    tool("micromamba")
    output_of(ROOT / "dev", "bundle", "--portable", tmp_path / "root" / "plimsoll")
    (glibc,) = ROOT.glob(".tools/portable/*/sysroot/lib64")
    assert (glibc / "libc-2.28.so").exists()
    check_service_in_root(tmp_path / "root", glibc, model(), "65532:65532", {}, ["/plimsoll/bin/plimsoll"])
    back_end = tmp_path / "root" / "plimsoll" / "lib" / "libplimsoll-cuda.so"
    assert "libcublasLt.so.12" in output_of("patchelf", "--print-needed", back_end)
    look_up = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).setupterm(b'xterm', 1, None))"
    library = tmp_path / "root" / "plimsoll" / "lib" / "libtinfo.so.6"
    assert b"/.tools/portable/share/terminfo" not in library.read_bytes()
    output_of(sys.executable, "-c", look_up, library, env={})
