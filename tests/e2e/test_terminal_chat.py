"""The chat of `plimsoll run`, typed on a pseudo-terminal."""

import os
import pty
import re
import select
import signal
import subprocess
import termios

import pytest
from harness import error_of, run

from tools.paths import PLIMSOLL
from tools.process import PATIENCE_S, wait_for

UP, LEFT, BACKSPACE, CTRL_A, CTRL_C, CTRL_D, CTRL_Z = (
    "\x1b[A",
    "\x1b[D",
    "\x7f",
    "\x01",
    "\x03",
    "\x04",
    "\x1a",
)


class Chat:
    """A chat whose controlling terminal is a pty. Its template refuses a line that starts with "say " and
    quotes it, so that the log shows exactly what was read. `wrapper` is a command that runs the rest."""

    def __init__(self, model, folder, wrapper=()):
        template = folder / "echo.jinja"
        template.write_text(
            "{% set text = messages[-1].content %}"
            "{% if text.startswith('say ') %}"
            "{{ raise_exception('<' ~ text|length ~ ':' ~ text[4:104] ~ '>') }}"
            "{% endif %}{% for message in messages %}{{ message.content }}{% endfor %}"
        )
        self.log = folder / "log"
        self.screen = b""
        self.keyboard, self.terminal = pty.openpty()
        self.original_modes = termios.tcgetattr(self.terminal)
        os.set_blocking(self.keyboard, False)
        command = [
            PLIMSOLL,
            "run",
            model,
            "--device",
            "cpu",
            "--max-tokens",
            "4",
            "--chat-template",
            template,
        ]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                ["setsid", "--ctty", *wrapper, *command],
                stdin=self.terminal,
                stdout=self.terminal,
                stderr=log,
                env={**os.environ, "TERM": "xterm", "LC_ALL": "C"},
            )

    def _read_screen(self):
        while select.select([self.keyboard], [], [], 0)[0]:
            self.screen += os.read(self.keyboard, 65536)

    def _wait_for(self, condition, what):
        return wait_for(lambda: self._read_screen() or condition(), what)

    def is_editing(self):
        return not termios.tcgetattr(self.terminal)[3] & termios.ICANON

    def wait_for_prompt(self):
        self._wait_for(self.is_editing, "the prompt")

    def type(self, keys):
        left = keys.encode()
        while left:
            select.select([self.keyboard], [self.keyboard], [], PATIENCE_S)
            self._read_screen()
            if select.select([], [self.keyboard], [], 0)[1]:
                left = left[os.write(self.keyboard, left) :]

    def _turns(self):
        return re.findall(r"<(\d+):(.*)>", self.log.read_text())

    def say(self, keys):
        """Types a line at the prompt. Returns its length, and the start of what follows "say "."""
        before = len(self._turns())
        self.wait_for_prompt()
        self.type(keys + "\r")
        ((length, text),) = self._wait_for(lambda: self._turns()[before:], "the turn")
        return int(length), text

    def wait(self):
        self._wait_for(lambda: self.process.poll() is not None, "the chat to end")
        assert termios.tcgetattr(self.terminal) == self.original_modes
        return self.process.returncode

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.terminal)


@pytest.fixture
def start_chat(model, tmp_path, request):
    def start(*wrapper):
        chat = Chat(model(), tmp_path, wrapper)
        request.addfinalizer(chat.close)
        return chat

    return start


def test_a_chat_on_a_terminal_remembers_and_forgets(model):
    ours, theirs = pty.openpty()
    command = [PLIMSOLL, "run", model(), "--device", "cpu", "--max-tokens", "8", "--ignore-eos"]
    os.write(ours, b"hello\nhello\n/clear\nhello\n\x04")
    result = subprocess.run(command, stdin=theirs, capture_output=True, timeout=120, check=True)
    os.close(ours)
    os.close(theirs)
    _, first, second, cleared, again, _ = result.stdout.split(b"\n> ")
    assert first == again != second
    assert cleared == b""


def test_keys_edit_the_line_and_recall_earlier_ones(start_chat):
    chat = start_chat()
    assert chat.say(f"tie{LEFT}d{CTRL_A}say ")[1] == "tide"
    assert chat.say("say ebb")[1] == "ebb"
    assert chat.say(f"{UP}{UP}s")[1] == "tides"
    chat.wait_for_prompt()
    chat.type(CTRL_D)
    assert chat.wait() == 0
    assert b"\r\n> " in chat.screen


def test_a_line_may_be_long_and_hold_any_character_in_the_c_locale(start_chat):
    chat = start_chat()
    assert chat.say(f"say marée 海 🌊é{BACKSPACE}") == (13, "marée 海 🌊")
    assert chat.say("say a\tb")[0] == 7
    assert chat.say("say " + "wave " * 2000)[0] == 10_004  # The terminal's own editing stops at 4,095.


def test_the_history_keeps_the_last_100_lines(start_chat):
    chat = start_chat()
    for number in range(105):
        chat.say(f"say {number}")
    assert chat.say(UP * 200)[1] == "5"


def test_input_that_was_typed_during_the_load_is_answered_and_ends_the_chat(start_chat):
    chat = start_chat()
    chat.type(f"hello\nsay ahoy\n{CTRL_D}")
    assert chat.wait() == 0
    assert "<8:ahoy>" in chat.log.read_text()


def test_ctrl_c_ends_the_program_and_restores_the_terminal(start_chat):
    chat = start_chat()
    chat.wait_for_prompt()
    chat.type(f"half a line{CTRL_C}")
    assert chat.wait() == -signal.SIGINT


def test_sigterm_spares_the_script_that_started_the_chat(start_chat, tmp_path):
    script = f"""sh -c 'echo $$ >{tmp_path}/pid; exec "$@"' sh "$@"; exit $?"""
    chat = start_chat("sh", "-c", script, "sh")
    chat.wait_for_prompt()
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    assert chat.wait() == 128 + signal.SIGTERM


def test_the_line_is_still_edited_after_ctrl_z(start_chat, tmp_path):
    chat = start_chat("sh", "-mc", f'"$@"; stty -a >{tmp_path}/modes; fg', "sh")
    chat.wait_for_prompt()
    chat.type(CTRL_Z)
    modes = wait_for(lambda: (tmp_path / "modes").exists() and (tmp_path / "modes").read_text(), "the shell")
    assert " icanon " in modes
    assert chat.say(f"say tie{LEFT}d")[1] == "tide"


def test_a_chat_is_refused_without_a_terminal(model):
    assert "a chat needs a terminal" in error_of(run("run", model(), stdin="hello\n", status=2))
