"""The launch script, the systemd unit, the man page and the shells' completions."""

import configparser
import re
import shlex
import socket
import subprocess

import pytest
from harness import Process, output_of, run, tool
from web import fetch

from tools.paths import BUILD, PLIMSOLL, ROOT
from tools.process import PATIENCE_S

DEPLOY = ROOT / "deploy"
SHARE = BUILD / "share"


def test_the_launch_script_starts_reports_and_stops(model, tmp_path):
    def launch(*words, status=0):
        env = {"PLIMSOLL": PLIMSOLL, "RUN_DIR": tmp_path / "a folder"}
        return run(*words, program=DEPLOY / "launch.sh", env=env, status=status)

    assert "does not fit" in launch("start", model(), "--memory", "64KiB", status=3).stderr
    try:
        address = re.search(r"HTTP on (\S+:\d+)", launch("start", model()).stdout)[1]
        assert fetch(address, "/health").status == 200
        assert "is running" in launch("start", model(), status=2).stderr
        launch("status")
    finally:
        launch("stop")
    launch("status", status=3)
    with pytest.raises(ConnectionRefusedError):
        fetch(address, "/health")


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "plimsoll.service"
    unit.write_text(
        (DEPLOY / "systemd" / unit.name).read_text().replace("=plimsoll serve", f"={PLIMSOLL} serve")
    )
    result = subprocess.run(
        [tool("systemd-analyze"), "verify", "--man=no", unit], check=True, capture_output=True
    )
    assert b"plimsoll" not in result.stderr


def test_the_units_command_tells_systemd_when_it_is_ready(model, tmp_path):
    unit = configparser.RawConfigParser(strict=False)  # systemd lets a key repeat
    unit.read(DEPLOY / "systemd" / "plimsoll.service")
    command = unit["Service"]["ExecStart"].replace("/etc/plimsoll", shlex.quote(str(DEPLOY / "systemd")))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path}"[:100])
        manager.settimeout(PATIENCE_S)
        env = {"NOTIFY_SOCKET": f"@{tmp_path}"[:100], "PLIMSOLL_MODEL": model()}
        with Process(*shlex.split(command)[1:], env=env) as service:
            assert manager.recv(100).startswith(b"READY=1\n")
            assert fetch(service.wait_for_log(r"HTTP on (\S+:\d+)")[1], "/health").status == 200
            service.send_signal(15)
            assert manager.recv(100) == b"STOPPING=1"
            assert service.wait() == 0


def test_the_man_page_is_well_formed_and_has_every_option():
    page = SHARE / "man" / "man1" / "plimsoll.1"
    shown = subprocess.run(
        [tool("groff"), "-man", "-ww", "-Tascii", "-P-cbou", page], capture_output=True, check=True
    )
    assert shown.stderr == b""
    flags = re.findall(r"^  (?:-\S+, )?(--[\w-]+)", run("serve", "--help").stdout, re.MULTILINE)
    assert len(flags) > 50
    assert [flag for flag in flags if flag not in shown.stdout.decode()] == []


COMPLETIONS = [
    ("ser", ["serve"]),
    ("serve --max-mo", ["--max-model-len"]),
    ("plan --device c", ["cpu", "cuda"]),
]


@pytest.mark.parametrize(("typed", "offered"), COMPLETIONS)
def test_bash_completes(typed, offered):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                _plimsoll plimsoll "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    file = SHARE / "bash-completion" / "completions" / "plimsoll"
    assert sorted(output_of("bash", "-c", script, file, "plimsoll", *typed.split()).split()) == offered


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "offered"), COMPLETIONS)
def test_fish_completes(typed, offered, tmp_path):
    file = SHARE / "fish" / "vendor_completions.d" / "plimsoll.fish"
    script = f"function plimsoll; end; source '{file}'; complete -C 'plimsoll {typed}'"
    lines = output_of(tool("fish"), "--no-config", "-c", script, cwd=tmp_path).splitlines()
    assert sorted(line.split()[0] for line in lines) == offered


@pytest.mark.slow
def test_zsh_completes(tmp_path):
    script = f"""zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell 'fpath=({SHARE}/zsh/vendor-completions $fpath); autoload compinit; compinit -u -D'
        zpty -w shell $'plimsoll serve --max-mo\\t5 --device cu\\t\\C-aprint -r DONE: '
        zpty -r shell line $'*\\nDONE: *\\n'; print -r $line"""
    said = output_of(tool("zsh"), "-fc", script, cwd=tmp_path, timeout=PATIENCE_S)
    assert "DONE: plimsoll serve --max-model-len=5 --device cuda" in said
