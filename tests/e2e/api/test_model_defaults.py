"""What a folder's generation settings and special tokens do to requests."""

import json
import shutil
from pathlib import Path
from typing import Any

from harness import error_of, run
from web import fetch

PROMPT = "the quick"


def complete(server: Any, **options: Any) -> Any:
    request = {"prompt": PROMPT, "max_tokens": 24, "return_token_ids": True} | options
    return fetch(server, "/v1/completions", request).json()["choices"][0]


def test_a_folders_settings_reach_requests(serve: Any, model: Any, tmp_path: Path) -> None:
    folder = shutil.copytree(model(), tmp_path / "model")
    settings = folder / "generation_config.json"
    settings.write_text(json.dumps({"do_sample": False, "num_beams": 4}))
    assert '"num_beams"' in error_of(run("serve", folder, "--device", "cpu", status=2))

    plain = serve(folder, "--generation-config", "none")
    greedy = complete(plain, temperature=0)
    assert complete(plain, seed=1)["token_ids"] != greedy["token_ids"]
    stop = next(character for character in greedy["text"][4:] if character.isalnum())

    settings.write_text(json.dumps({"do_sample": False, "stop_strings": ["never written", stop]}))
    server = serve(folder)
    assert "temperature 0, stop strings 2" in server.stderr
    expected = greedy["text"].partition(stop)[0]
    for options in [{"seed": 1}, {"stop": ["nor this"]}]:
        choice = complete(server, **options)
        assert (choice["text"], choice["finish_reason"]) == (expected, "stop")
        assert server.generate(prompt=PROMPT, max_tokens=24, **options)[0].text == expected
    assert complete(server, temperature=1, seed=1)["text"] != expected
