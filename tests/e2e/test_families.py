"""What families add to the engine and the plan: windows, longrope and experts."""

import json
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.numpy
from harness import Server, emulated_gpu, error_of, run, run_json


def prompt(seed, tokens):
    return random.Random(seed).choices(range(250), k=tokens)


def complete(server, tokens, max_tokens=24, **fields):
    return server.generate(
        prompt_token_ids=tokens, max_tokens=max_tokens, temperature=0, logprobs=1, ignore_eos=True, **fields
    )[0]


def outcome(choice):
    return list(choice.token_ids), [entry.logprob for entry in choice.logprobs]


@pytest.mark.parametrize("name", ["tiny-gemma3", "tiny-mistral", "tiny-xverse-moe"])
def test_company_preemption_and_the_cache_change_no_bit(model, name):
    prompts = [prompt(seed % 3, 100 + 70 * (seed % 4))[: 310 - seed] + prompt(seed, 5) for seed in range(12)]
    with Server(model(name), "--no-enable-prefix-caching") as roomy:
        alone = [outcome(complete(roomy, tokens, 70)) for tokens in prompts]
    tight = ("--kv-tokens", 512, "--max-model-len", 400, "--max-num-batched-tokens", 40, "--max-num-seqs", 5)
    with Server(model(name), *tight) as server, ThreadPoolExecutor(len(prompts)) as clients:
        assert list(clients.map(lambda tokens: outcome(complete(server, tokens, 70)), prompts)) == alone
        complete(server, prompts[3], 1)
        again = complete(server, prompts[3], 70)
        assert (outcome(again), again.usage.cached_tokens) == (alone[3], 304)
        server.wait_until_idle()


def test_windowed_layers_take_only_their_window(model):
    def kv_bytes(tokens):
        flags = ("--max-model-len", tokens, "--max-num-seqs", 1, "--max-num-batched-tokens", 32)
        return run_json("plan", model("tiny-gemma3"), *flags)["ranks"][0]["kv_bytes"]

    one_layer, token_id = 2 * 256 * 2, 4
    assert kv_bytes(2048) - kv_bytes(1024) == 1024 * (one_layer + token_id)
    assert "2 of 3 layers keep a window of 17" in run("plan", model("tiny-gemma3")).stdout


def test_windowed_layers_have_room_for_every_seat_where_memory_allows(model):
    folder = model("tiny-gemma3", max_positions=1 << 17, keys={"sliding_window": 1024})
    plan = run_json("plan", folder)
    assert plan["requests_at_once"][0] == {"tokens": 512, "requests": plan["max_num_seqs"]}
    assert plan["window_kv_tokens"] < plan["kv_tokens"] / 2


def test_the_window_pool_holds_as_many_requests_as_the_plan_says(model):
    flags = ("--max-model-len", 512, "--kv-tokens", 1024, "--max-num-batched-tokens", 64)
    (roomy,) = run_json("plan", model("tiny-mistral"), *flags)["ranks"]
    flags += ("--memory", roomy["total_bytes"] - roomy["kv_bytes"] * 3 // 4)
    plan = run_json("plan", model("tiny-mistral"), *flags)
    assert plan["window_kv_tokens"] < plan["kv_tokens"] / 4
    with Server(model("tiny-mistral"), *flags) as server:
        count = plan["requests_at_once"][-1]["requests"]
        assert (
            len(server.generate(prompt_token_ids=prompt(1, 400), max_tokens=112, n=count, ignore_eos=True))
            == count
            == 2
        )
        assert server.memory().statistics.preemptions == 0


def test_offloaded_windows_and_experts(model):
    folder = model(
        "tiny-mixtral",
        layers=4,
        head_size=32,
        keys={"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"] * 2},
    )
    flags = (
        folder,
        *emulated_gpu(),
        "--max-model-len",
        256,
        "--kv-tokens",
        256,
        "--max-num-batched-tokens",
        16,
        "--max-num-seqs",
        1,
    )
    env = {"EMULATED_GPUS": "8GiB"}
    roomy = run_json("plan", *flags, "--memory", "4GiB", env=env)["ranks"][0]
    tight = ("--memory", roomy["reserve_bytes"] + roomy["total_bytes"] - 400_000, "--offload", "auto")
    assert re.search(
        "keep a window.*KV of 4 layers and weights of [34]",
        run("plan", *flags, *tight, env=env).stdout,
        re.DOTALL,
    )
    ask = (
        "--prompt-token-ids",
        ",".join(map(str, prompt(1, 60))),
        "--max-tokens",
        6,
        "--logprobs",
        1,
        "--ignore-eos",
    )
    assert (
        run_json("run", *flags, *tight, *ask, env=env)["logprobs"]
        == run_json("run", *flags, *ask, env=env)["logprobs"]
    )


def test_longrope_goes_by_the_length_so_far_and_keys_the_cache(model):
    tokens = prompt(1, 70)  # the original context is 76
    with Server(model("tiny-phi3-long")) as server:
        short, passing = (complete(server, tokens, count) for count in (7, 20))
        ids, logprobs = outcome(passing)
        long = complete(server, tokens + ids[:7], 13)
        fresh = complete(server, tokens + ids[:7], 13, prompt_logprobs=0)  # which the cache cannot serve
    assert outcome(short) == (ids[:7], logprobs[:7])
    assert outcome(long) == outcome(fresh) == (ids[7:], logprobs[7:])
    assert [each.usage.cached_tokens for each in (short, passing, long, fresh)] == [0, 64, 64, 0]


def test_the_text_model_inside_a_gemma_3_that_sees(model, tmp_path):
    source = model("tiny-gemma3", dtype="float16")
    weights = safetensors.numpy.load_file(source / "model.safetensors")
    nested = {f"language_model.{name}": values for name, values in weights.items()} | {
        "vision_tower.head.bias": weights["model.norm.weight"].copy()
    }
    folder = shutil.copytree(source, tmp_path / "model")
    safetensors.numpy.save_file(nested, folder / "model.safetensors")
    text = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps({"architectures": ["Gemma3ForConditionalGeneration"], "text_config": text})
    )
    ask = ("--prompt", "The tide turns twice a day, and so on", "--max-tokens", 4, "--logprobs", 1)
    assert run_json("run", folder, *ask)["logprobs"] == run_json("run", source, *ask)["logprobs"]


def test_gemma_3_as_transformers_5_writes_it(model):
    rope = {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    }
    keys = {
        "sliding_window": 17,
        "layer_types": ["sliding_attention"] * 2 + ["full_attention"],
        "rope_parameters": rope,
    }
    ask = ("--prompt-token-ids", ",".join(map(str, prompt(1, 60))), "--max-tokens", 4, "--logprobs", 1)
    assert (
        run_json("run", model("tiny-gemma3", new_spellings=True, keys=keys), *ask)["logprobs"]
        == run_json("run", model("tiny-gemma3"), *ask)["logprobs"]
    )


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("tiny-mixtral", {"num_experts_per_tok": 9}, "experts for a token is 9"),
        (
            "tiny-qwen3",
            {"layer_types": ["full_attention", "linear_attention"]},
            '"linear_attention" is not supported',
        ),
        ("tiny-qwen3", {"rope_scaling": {"type": "mrope", "factor": 2}}, '"mrope" is not supported'),
        ("tiny-phi3-long", {"partial_rotary_factor": 0.5}, '"short_factor" must be a list of 24'),
        ("tiny-phi2", {"qk_layernorm": True}, "qk_layernorm"),
        ("tiny-chatglm", {"multi_query_attention": None}, "multi_query_attention"),
        ("tiny-chatglm", {"pre_seq_len": 128}, "pre_seq_len"),
        ("tiny-chatglm", {"rope_ratio": 16, "_name_or_path": "THUDM/chatglm2-6b-32k"}, "rope_ratio"),
        ("tiny-gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(model, tmp_path, name, keys, words):
    (tmp_path / "config.json").write_text(
        json.dumps(json.loads((model(name) / "config.json").read_text()) | keys)
    )
    assert words in error_of(run("plan", tmp_path, status=2))
