"""The status page, in headless Chromium. UPDATE_SCREENSHOT=1 takes the manual's picture again."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import Server
from playwright.sync_api import Page, expect, sync_playwright
from scripted_model import make_scripted_model
from scripted_server import NOT_FINITE, wait_for_requests
from web import fetch

from tools.models.recipes import END_ID, TOKENIZER_VOCAB
from tools.paths import ROOT
from tools.process import PATIENCE_S

pytestmark = pytest.mark.unsanitized

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>&amp;'

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="module")
def browser() -> Iterator[Any]:
    with sync_playwright() as playwright:
        program = shutil.which("chromium-headless-shell")
        if not program and not Path(os.environ.get("PLAYWRIGHT_BROWSERS_PATH", "/nonexistent")).exists():
            pytest.skip("there is no headless Chromium; ./dev test installs it")
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])


@pytest.fixture
def page(browser: Any) -> Iterator[Page]:
    """It must raise no error, and ask for nothing beyond loopback."""
    page = browser.new_page(viewport={"width": 960, "height": 600})
    faults: list[Any] = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on(
        "request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url)
    )
    yield page
    page.close()
    assert faults == []


def send(page: Page, prompt: str, tokens: int = 50) -> None:
    page.get_by_label("Try a prompt").fill(prompt)
    page.get_by_label("As a chat message").uncheck()
    page.get_by_label("Tokens", exact=True).fill(str(tokens))
    page.get_by_role("button", name="Send").click()


def test_it_draws_each_rank_and_shows_output_as_text(page: Page, serve: Any, tmp_path: Path) -> None:
    script = {ord("?"): TOKENIZER_VOCAB, TOKENIZER_VOCAB: END_ID}
    server = serve(
        make_scripted_model(tmp_path, script, phrases=[MARKUP]), "--tp", 2, "--served-model-name", MARKUP
    )
    page.goto(f"http://{server.http_address}/")
    expect(page.locator("#state")).to_have_text("ready")
    expect(page.locator(".rank")).to_have_count(2)
    rank = server.memory().ranks[0]
    widths = page.evaluate(
        "[...document.querySelector('.bar').children].map(part => parseFloat(part.style.width))"
    )
    parts = (rank.weights_bytes, 0, rank.kv_bytes, rank.state_bytes, rank.workspace_bytes)
    assert widths[:5] == pytest.approx([100 * part / rank.total_bytes for part in parts], rel=1e-4)

    send(page, "?")
    expect(page.locator("#outcome")).to_contain_text("2 tokens in")
    assert page.locator("#answer").text_content() == page.locator("#model").text_content() == MARKUP
    assert (page.title(), page.locator("img, b").count()) == ("Plimsoll", 0)


def test_it_follows_the_load_and_can_stop_an_answer(page: Page, server: Server) -> None:
    page.goto(f"http://{server.http_address}/")
    send(page, NOT_FINITE)
    expect(page.locator("#outcome")).to_contain_text("not finite")
    send(page, "x" * 8000, 24000)
    expect(page.locator("#answer")).to_contain_text("xxx")
    with server.paused_workers():
        expect(page.locator("#queue")).to_have_text("1, 0")
        expect(page.locator("#kv")).to_have_text(re.compile(r"^[1-5]\d%"))
        expect(page.locator("#history")).to_have_attribute("points", re.compile(r",1( |$)"))  # its peak
        page.get_by_role("button", name="Stop").click()
        wait_for_requests(server, 0)
    expect(page.locator("#outcome")).to_have_text("Stopped.")


def test_it_shows_a_loads_progress(page: Page, server: Server) -> None:
    status = {
        **fetch(server, "/v1/status").json(),
        "state": "loading",
        "weights": {"done_bytes": 1 << 30, "total_bytes": 4 << 30},
    }
    page.route(
        "**/v1/status", lambda route: route.fulfill(json=status)
    )  # a real load here lasts a millisecond
    page.goto(f"http://{server.http_address}/")
    expect(page.locator("#loading-title")).to_have_text("Loading weights: 25% of 4.0 GiB")
    expect(page.locator("#progress")).to_have_js_property("value", 0.25)
    expect(page.get_by_role("button", name="Send")).to_be_disabled()


def test_it_asks_for_the_key_and_notices_the_end(page: Page, serve: Any, folder: Path) -> None:
    server = serve(folder, "--api-key", "sesame")
    page.goto(f"http://{server.http_address}/")
    for key in ("wrong", "sesame"):
        expect(page.locator("main")).to_be_hidden()
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Use it").click()
        expect(page.locator("#wrong-key" if key == "wrong" else "main")).to_be_visible()
    send(page, "!")
    expect(page.locator("#answer")).to_have_text("😊")
    server.stop()
    expect(page.locator("#state")).to_have_text("unreachable")


@pytest.mark.slow
def test_a_real_model_answers_a_chat(page: Page, serve: Any, real_model: Any) -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    server = serve(
        real_model(name), "--tp", 2, "--served-model-name", name, "--max-model-len", 1024, "--kv-tokens", 1024
    )
    page.goto(f"http://{server.http_address}/")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#answer")).to_contain_text(re.compile("buoyan|water"))
    if os.environ.get("UPDATE_SCREENSHOT"):
        expect(page.locator("#generated")).not_to_have_text("0.0")
        page.screenshot(path=ROOT / "docs" / "status-page.png", full_page=True)
