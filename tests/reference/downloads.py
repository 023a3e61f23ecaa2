"""Gives tests published files, from the Hugging Face cache.

The hub's own client fetches them, so that a fault in our downloader cannot pass for a missing network.
"""

import functools
from pathlib import Path

import pytest

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def _folder_or_reason(name, files):
    """A failure is kept too, so that each test does not wait for the hub again."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(files), ignore_patterns="*/*"))
    except Exception as error:  # the client's own errors, its HTTP library's and the disk's
        response = getattr(error.__cause__ or error, "response", None)
        status = getattr(response, "status_code", None)
        if status in (403, 404):
            return f"the hub does not offer {name} (HTTP {status})"
        return f"{name} cannot be downloaded: {' '.join(str(error).split())[:200]}"


def download(name, files):
    """The folder with those of a model's files that match. Skips the test if they cannot be had."""
    outcome = _folder_or_reason(name, tuple(files))
    if isinstance(outcome, str):
        pytest.skip(outcome)
    return outcome


def published_tokenizer(name):
    """The folder with a model's tokenizer files. Skips the test if they cannot be had."""
    return download(name, ["tokenizer*.json", "special_tokens_map.json"])
