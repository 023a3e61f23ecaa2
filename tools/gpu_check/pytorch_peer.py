"""Times PyTorch on the shape in a model's config.json, and prints the result as a line of JSON.

pytorch_peer.py DEVICE attention MODEL STREAMS CONTEXT PROMPT    seconds a layer, for each back end that can
pytorch_peer.py DEVICE model MODEL PROMPT DECODED                tokens a second
"""

from __future__ import annotations

import functools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

BACK_ENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


def least_seconds(device: str, work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):  # the first two may compile
        start = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def seconds_a_layer(device: str, layers: list[tuple[Any, Any, Any]], **options: bool) -> float:
    """On a GPU the work is replayed from a graph, so that the cost of launching is left out."""
    repeats = 8

    def run() -> None:
        for query, keys, values in layers * repeats:
            scaled_dot_product_attention(query, keys, values, **options)

    run()
    if device != "cuda":
        return least_seconds(device, run) / repeats / len(layers)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return least_seconds(device, graph.replay) / repeats / len(layers)


def attention(device: str, dtype: Any, model: Path, streams: int, context: int, prompt: int) -> Any:
    config = json.loads((model / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size = config.get("head_dim") or config["hidden_size"] // heads
    normal = functools.partial(torch.randn, device=device, dtype=dtype)

    def layers(spans: int, query_heads: int, rows: int, tokens: int, kv_heads: int = kv_heads) -> list[Any]:
        kv = (spans, kv_heads, tokens, size)
        count = config["num_hidden_layers"]
        return [(normal(spans, query_heads, rows, size), normal(kv), normal(kv)) for _ in range(count)]

    # The heads of a GQA group can also go in as rows, which is faster where a back end would repeat the KV.
    # Some versions' cuDNN refuses groups, so prefill is also given KV that has been repeated for nothing.
    cases = [
        ("decode", "", layers(streams, heads, 1, context), {"enable_gqa": True}),
        ("decode", " with heads as rows", layers(streams, kv_heads, heads // kv_heads, context), {}),
        ("prefill", "", layers(1, heads, prompt, prompt), {"enable_gqa": True, "is_causal": True}),
        ("prefill", " with KV repeated", layers(1, heads, prompt, prompt, heads), {"is_causal": True}),
    ]
    found: dict[str, dict[str, float]] = {"decode": {}, "prefill": {}}
    for work, way, inputs, options in cases:
        for name, back_end in BACK_ENDS.items():
            try:
                with sdpa_kernel(back_end):
                    found[work][name + way] = seconds_a_layer(device, inputs, **options)
            except RuntimeError as refusal:
                print(f"{name}{way} cannot do {work}: {refusal}", file=sys.stderr)
    return found


def whole_model(device: str, dtype: Any, model: Path, prompt: int, decoded: int) -> Any:
    """On a GPU, `generate` compiles the decode step by itself when the cache is static."""
    import transformers

    with torch.device(device):
        config = transformers.AutoConfig.from_pretrained(model)
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    tokens = torch.randint(config.vocab_size, (1, prompt), device=device)

    def generate(count: int) -> object:
        exactly = {"min_new_tokens": count, "max_new_tokens": count}
        return network.generate(tokens[:, :16], do_sample=False, cache_implementation="static", **exactly)

    long = least_seconds(device, lambda: generate(decoded + 2))
    short = least_seconds(device, lambda: generate(2))
    prefill = least_seconds(device, lambda: network(tokens, logits_to_keep=1))
    return {
        "version": transformers.__version__,
        "decode": decoded / (long - short),
        "prefill": prompt / prefill,
    }


def main() -> None:
    device, task, model, *sizes = sys.argv[1:]
    lacks_bfloat16 = device == "cuda" and torch.cuda.get_device_capability()[0] < 8
    tasks: dict[str, Callable[..., Any]] = {"attention": attention, "model": whole_model}
    with torch.no_grad():
        found = tasks[task](
            device, torch.float16 if lacks_bfloat16 else torch.bfloat16, Path(model), *map(int, sizes)
        )
    print(json.dumps(found))


if __name__ == "__main__":
    main()
