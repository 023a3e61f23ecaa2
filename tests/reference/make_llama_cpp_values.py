#!/usr/bin/env python3
"""Writes values/llama-cpp.json: what llama.cpp makes of the files in gguf_cases.py.

python3 tests/reference/make_llama_cpp_values.py PATH/llama-server    # of build 9222
"""

import argparse
import contextlib
import functools
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import tools_path

import gguf_cases as cases

from tools.models.make_model import make_model

Ask = Callable[..., dict]
EXACT = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")
SMALL = ("--ctx-size", 256, "--parallel", 1, "--threads", 1, "--threads-http", 1)
QUICK_START = ("--no-warmup", "--fit", "off", "--offline")
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def serving(program: Path, file: Path, *flags: object) -> Iterator[Ask]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def ask(route: str, **body: object) -> dict:
        data = json.dumps(body).encode() if body else None
        with LOOPBACK.open(f"http://127.0.0.1:{port}/{route}", data, timeout=300) as answer:
            return json.load(answer)

    command = [program, "--model", file, "--host", "127.0.0.1", "--port", port]
    command += [*EXACT, *SMALL, *QUICK_START, *flags]
    log = file.with_suffix(".log")
    with log.open("w") as output, subprocess.Popen(map(str, command), stdout=output, stderr=output) as server:
        try:
            while True:
                with contextlib.suppress(OSError):
                    ask("health")
                    break
                if server.poll() is not None:
                    sys.exit(f"llama-server refused the file:\n{log.read_text()[-2000:]}")
                time.sleep(0.05)
            yield ask
        finally:
            server.kill()


def logprobs(ask: Ask) -> list[list[float]]:
    options = {"n_predict": 1, "n_probs": cases.TOP, "cache_prompt": False, "logit_bias": [[65, 100]]}
    answers = [ask("completion", prompt=cases.PROMPT[:length], **options) for length in cases.LENGTHS]
    return [
        [round(entry["logprob"], 5) for entry in answer["completion_probabilities"][0]["top_logprobs"]]
        for answer in answers
    ]


def tokens(ask: Ask, text: str) -> list[int]:
    return ask("tokenize", content=text, add_special=True)["tokens"]


def vocabulary(ask: Ask, keys: dict) -> dict:
    chat = tokens(ask, ask("apply-template", messages=cases.CHAT)["prompt"])
    served = ask("v1/chat/completions", messages=cases.CHAT, max_tokens=1, logit_bias={68: 100})
    assert served["usage"]["prompt_tokens"] == len(chat)
    answers = {
        token: ask("completion", prompt=[68], n_predict=1, temperature=0, logit_bias=[[token, 100]])
        for token in cases.tokens_to_try(keys)
    }
    ends = [token for token, answer in answers.items() if answer["stop_type"] == "eos"]
    return {
        "texts": [tokens(ask, text) for text in cases.TEXTS],
        "chat": chat,
        "ends": ends,
        "hidden": [token for token, answer in answers.items() if not answer["content"] and token not in ends],
    }


def save(values: dict) -> None:
    lines = [
        f"{json.dumps(name)}: {json.dumps(value, separators=(',', ':'))}" for name, value in values.items()
    ]
    cases.LLAMA_CPP_VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Store llama.cpp's results on the GGUF test cases.")
    parser.add_argument("server", type=Path, help="llama-server")
    parser.add_argument("--only", default="", help="renew only the cases whose names hold this")
    args = parser.parse_args()
    values = json.loads(cases.LLAMA_CPP_VALUES.read_text()) if args.only else {}
    jobs = {f"model: {name}": (case, logprobs) for name, case in cases.MODELS.items()}
    for name, keys in cases.VOCABULARIES.items():
        jobs[f"vocabulary: {name}"] = (
            cases.case_for_vocabulary(keys),
            functools.partial(vocabulary, keys=keys),
        )
    for name in cases.PRE_TOKENIZERS:
        jobs[f"pre-tokenizer: {name}"] = (
            cases.case_for_vocabulary(cases.pre_tokenizer_keys(name)),
            lambda ask: [tokens(ask, text) for text in cases.PRE_TOKENIZER_TEXTS],
        )
    with tempfile.TemporaryDirectory() as scratch:
        folder_of = {}
        for name, (case, measure) in jobs.items():
            if args.only not in name:
                continue
            print(name, flush=True)
            if repr(case.recipe) not in folder_of:
                folder_of[repr(case.recipe)] = make_model(case.recipe, Path(scratch, str(len(folder_of))))
            file = case.write(folder_of[repr(case.recipe)], Path(scratch, "model.gguf"), theirs=True)
            with serving(args.server, file, *case.their_flags) as ask:
                values[name] = measure(ask)
            save({name: values[name] for name in jobs if name in values})


if __name__ == "__main__":
    main()
