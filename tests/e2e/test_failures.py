"""The worked examples of docs/memory.md, scaled down on emulated GPUs, and called by their users' clients."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch_files
from harness import Server, emulated_gpu, error_of, run, run_json, slow
from triton_calls import as_tensorrt, as_vllm, stream_infer
from web import fetch, openai_client

from tools.models.make_gguf import Type, make_gguf, read_weights, to_type

MIB = 1 << 20


def random_prompt(seed, tokens, vocab=250):
    return random.Random(seed).choices(range(vocab), k=tokens)


def greedy_text(server, prompt, tokens):
    return server.generate(prompt=prompt, max_tokens=tokens, temperature=0)[0].text


def assert_answers_as_the_cpu_does(gpu, folder, tokens, *flags):
    request = {"prompt_token_ids": random_prompt(1, tokens), "max_tokens": 0, "prompt_logprobs": 0}
    with Server(folder, *flags) as cpu:
        ours, expected = (
            [entry.logprob for entry in server.generate(**request)[0].prompt_logprobs[1:]]
            for server in (gpu, cpu)
        )
    assert ours == pytest.approx(expected, abs=0.05)


def test_phi_2_takes_a_third_of_a_t4_once(model):
    folder = model("tiny-phi2", layers=4, mlp_width=640)
    stored_bytes = (folder / "model.safetensors").stat().st_size
    env = {"EMULATED_GPUS": 7 * MIB, "EMULATED_GPU_CAPABILITY": "7.5"}
    with Server(folder, *emulated_gpu(), "--served-model-name", "phi-2", env=env) as gpu:
        assert 7 * MIB / 3 < stored_bytes <= gpu.memory().ranks[0].weights_bytes < 1.03 * stored_bytes
        assert_answers_as_the_cpu_does(gpu, folder, 12)
        inputs = [("args", "The tide", "str"), ("max_new_tokens", 3, "raw")]  # as MLServer takes them
        tensors = [
            {
                "name": name,
                "shape": [1],
                "datatype": "BYTES",
                "data": [value],
                "parameters": {"content_type": kind},
            }
            for name, value, kind in inputs
        ]
        (output,) = fetch(gpu, "/v2/models/phi-2/infer", {"inputs": tensors}).json()["outputs"]
        assert json.loads(output["data"][0])["generated_text"] == "The tide" + greedy_text(gpu, "The tide", 3)
    failed = run(
        "serve", folder, *emulated_gpu(), env=env | {"EMULATED_GPU_FAULTS": "fail:cudaMalloc:3"}, status=None
    )
    assert "out of memory" in error_of(failed)


def test_phi_3_is_refused_on_a_small_gpu_with_a_way_to_keep_its_context(model, tmp_path):
    folder = model("tiny-phi3-long", layers=20, mlp_width=256, hidden=64, dtype="float16", score_spread=0.5)
    converted = make_gguf(folder, tmp_path / "model.gguf", to_type(Type.F16))
    flags, env = (*emulated_gpu(), "--max-model-len", 256, "--memory", "7680KiB"), {"EMULATED_GPUS": "8MiB"}
    refused = run_json("plan", converted, *flags, env=env, status=3)
    (rank,) = refused["ranks"]
    assert min(rank["weights_bytes"], rank["kv_bytes"]) > rank["budget_bytes"] - rank["reserve_bytes"]
    assert refused["suggestions"][0]["flags"] == "--offload auto"
    with Server(converted, *flags, "--offload", "auto", env=env) as gpu:
        assert gpu.memory().max_model_len == 256
        assert_answers_as_the_cpu_does(gpu, folder, 90)
        editor = {
            "messages": [{"role": "user", "content": "Explain main()"}],
            "max_tokens": 2,
            "stream": True,
        }
        assert (
            list(openai_client(gpu).chat.completions.create(model=str(converted), **editor))[-1]
            .choices[0]
            .finish_reason
        )


@pytest.mark.parametrize(("gpus", "batch"), [(1, 8), slow(2, 24)])
def test_chatglm2_runs_whole_batches_on_v100s(model, tmp_path, gpus, batch):
    source = model("tiny-chatglm", layers=1, head_size=32)
    folder = shutil.copytree(source, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch_files.save(
        folder / "pytorch_model.bin", {name: a.astype("float16") for name, a in read_weights(source).items()}
    )
    env = {"EMULATED_GPUS": f"{gpus}x8MiB", "EMULATED_GPU_CAPABILITY": "7.0", "EMULATED_GPU_CODE": 75}
    with Server(folder, *emulated_gpu(), "--max-num-seqs", batch, "--max-model-len", 20, env=env) as gpu:
        batched = gpu.generate(prompt_token_ids=random_prompt(1, 15), n=batch, max_tokens=5, ignore_eos=True)
        assert [len(choice.token_ids) for choice in batched] == [5] * batch
        assert gpu.memory().statistics.preemptions == 0
        assert_answers_as_the_cpu_does(gpu, source, 12)
        results = stream_infer(gpu, *[as_tensorrt("the", max_tokens=2)] * batch)
        assert [result.as_numpy("text_output").item()[:3] for result in results] == [b"the"] * batch


def test_xverses_experts_fill_eight_gpus_through_a_small_ring(model):
    """Every expert is used, so that rounding cannot change the choice."""
    folder = model(
        "tiny-xverse-moe",
        layers=4,
        hidden=128,
        heads=8,
        kv_heads=8,
        head_size=16,
        mlp_width=256,
        experts=16,
        experts_used=16,
        files=5,
        dtype="float16",
    )
    with Server(
        folder,
        *emulated_gpu(),
        "--staging",
        "256KiB",
        "--max-model-len",
        256,
        env={"EMULATED_GPUS": "8x2560KiB"},
    ) as gpu:
        assert [rank.weights_bytes > 0.7 * 2560 * 1024 for rank in gpu.memory().ranks] == [True] * 8
        assert_answers_as_the_cpu_does(gpu, folder, 4)
        answer = openai_client(gpu).completions.create(model=str(folder), prompt="the", max_tokens=1)
        assert answer.usage.completion_tokens == 1


def test_a_prompt_is_scored_on_a_gpu_that_could_not_hold_its_logits(model):
    vocab, tokens, gpu_bytes = 32000, 320, 32 * MIB
    assert 4 * vocab * tokens > gpu_bytes
    folder = model("tiny-llama-tied", layers=1, hidden=32, vocab=vocab)
    request = {"model": str(folder), "prompt": random_prompt(1, tokens, vocab), "max_tokens": 1}
    with Server(folder, *emulated_gpu(), env={"EMULATED_GPUS": gpu_bytes}) as gpu, Server(folder) as cpu:
        ours, expected = (
            openai_client(server)
            .completions.create(**request, extra_body={"prompt_logprobs": 20})
            .choices[0]
            .prompt_logprobs[1:]
            for server in (gpu, cpu)
        )
    assert min(map(len, ours)) == 20
    for token, entry, other in zip(request["prompt"][1:], ours, expected, strict=True):
        assert entry[str(token)]["logprob"] == pytest.approx(other[str(token)]["logprob"], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [24, 32])
def test_two_v100s_start_at_any_batch_and_finish_more_than_their_cache_holds(model, batch):
    folder = model("tiny-llama-tied", layers=1, kv_heads=4)
    flags = ("--max-num-seqs", batch, "--max-model-len", 64, "--kv-tokens", 24 * 32)
    env = {"EMULATED_GPUS": "2x32MiB", "EMULATED_GPU_CAPABILITY": "7.0", "EMULATED_GPU_CODE": 75}
    with Server(folder, *emulated_gpu(), *flags, env=env) as server, ThreadPoolExecutor(batch) as clients:
        answers = clients.map(
            lambda seed: server.generate(
                prompt_token_ids=random_prompt(seed, 30), max_tokens=6, ignore_eos=True
            ),
            range(batch),
        )
        assert [len(choice.token_ids) for (choice,) in answers] == [6] * batch
        results = stream_infer(server, *[as_vllm("the", max_tokens=1, return_num_output_tokens=True)] * batch)
        assert [result.as_numpy("num_output_tokens").item() for result in results] == [1] * batch
        server.wait_until_idle()
