"""Options, from flags and variables, as people write them. test_config_file.py has the YAML of --config."""

import shlex

import pytest
from harness import error_of, run, run_json


@pytest.mark.parametrize(
    "flags",
    [
        ["--tp", "3", "--max-model-len", "1024", "--memory", "64MiB"],
        ["-tp", "3", "--max_model_len=1K", "--memory=64M"],
        ["--tensor_parallel_size=3", "--max-model-len", "1024.0", "--memory", "64 mib"],
        ["--memory", "64Mi, 64Mi, 64Mi", "--max-model-len", "7", "--max-model-len", "1.024k"],
    ],
)
def test_spellings_of_flags(model, flags):
    plan = run_json("plan", *flags, f"{model()}/")
    assert plan["max_model_len"] == 1024
    assert [rank["budget_bytes"] for rank in plan["ranks"]] == [64 << 20] * 3


def test_a_vllm_command_line_that_asks_for_nothing_else_works_as_it_is(model, tmp_path):
    (tmp_path / "vllm.yaml").write_text("block-size: 16\nenable-lora: false\ndisable-log-stats: true\n")
    line = """--host 0.0.0.0 --port 8080 -tp 2 -pp 1 --data-parallel-size=1 --distributed-executor-backend mp
        --gpu-memory-utilization 0.90 --max-model-len -1 --dtype auto --load-format safetensors --swap-space 0
        --tokenizer-mode auto --trust-remote-code --enable-prefix-caching --enable-chunked-prefill
        --async-scheduling --no-enable-expert-parallel --enable-auto-tool-choice --tool-call-parser hermes
        --served-model-name a b --disable-log-requests --generation-config vllm --api-key k --enforce-eager"""
    here = ("--device", "auto", "--gpus", "2xa100-80gb", "--config", tmp_path / "vllm.yaml")
    plan = run_json("plan", model(), *line.split(), *here)
    assert (len(plan["ranks"]), plan["max_model_len"]) == (2, 2048)


def test_flags_override_variables_which_override_the_file(model, tmp_path):
    config = tmp_path / "node.yaml"
    config.write_text(f"model: {model()}\ntp: 2\nmax-num-seqs: 2\nmax_model_len: 100\ntemperature: 1\n")
    env = {"PLIMSOLL_CONFIG": config, "PLIMSOLL_MAX_NUM_SEQS": 3, "PLIMSOLL_MAX_MODEL_LEN": 200}
    plan = run_json("plan", "--max-model-len", 300, env=env)
    assert (len(plan["ranks"]), plan["max_num_seqs"], plan["max_model_len"]) == (2, 3, 300)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("plan --max-modl-len 5", "did you mean --max-model-len?"),
        ("plan --frobnicate", "--frobnicate is not an option"),
        ("plan --pipeline-parallel-size 2", "works with --tp"),
        (
            "plan --enable-lora",
            "--enable-lora is another server's, and has no meaning here: merge the adapter",
        ),
        ("plan --compilation-config.level=3", "nothing is compiled"),
        ("plan --distributed-executor-backend ray", "give --nnodes"),
        ("serve --model-repository=/models", "as --served-model-name"),
        ("serve -ngl 99", "--offload auto"),
        ("plan --kv-cache-dtype fp4", "one of auto, int8, fp8"),
        ("plan --tp", "--tp needs a value"),
        ("plan --tp 0", "from 1 to 64"),
        ("plan --tp 1.5", "whole number"),
        ("plan --memory lots", "a size such as"),
        ("plan --dtype int3", "one of auto, bfloat16, float16, float32"),
        ("plan --tp 3 --memory 1G,1G", "2 sizes for 3 ranks"),
        ("plan --max-model-len 2049", "more than the model's 2048"),
        ("plan --max-model-len 512 --kv-tokens 100", "cannot hold one sequence"),
        ("plan --max-num-seqs 8 --max-num-batched-tokens 4", "less than --max-num-seqs"),
        ("plan --staging 4KiB", "give at least"),
        ("plan --gpu-memory-utilization 0.9", "is for GPUs"),
        ("plan --gpus T4", "contradicts --device cpu"),
        ("plan --device auto --gpus T5", "one of T4, "),
        ("plan --device auto --gpus T4 --tp 2", "lower --tp"),
        ("plan --device auto --gpus T4 --dtype bf16", "use --dtype float16"),
        ("plan --device auto --gpus T4 --threads 2", "is for the CPU"),
        ("plan another", "belongs to no flag"),
        ("serve --prompt hi", "an option of `plimsoll run`"),
        ("run", "--prompt TEXT"),
        ("run --prompt a --logprobs 1", "add --json"),
        ("run --prompt-token-ids 1,x", "'x' is not a token id"),
        ("run --prompt a --top-p 0", "--top-p needs a number above 0 and at most 1, not '0'"),
        ("run --prompt a --top-k -2", "--top-k needs a whole number of -1 or more"),
        ("run --prompt a --temperature nan", "--temperature needs a number from 0 to 1000"),
        ("run --prompt a --seed x", "--seed needs a whole number of 64 bits"),
        ("run --prompt a --json --logprobs 21", "from 0 to 20"),
        ("plan --no-tp", "--no-tp is not an option"),
        ("bench --prompt-tokens 4096", "lower --prompt-tokens"),
        ("srve", "not a command"),
    ],
)
def test_bad_usage_names_its_cause(model, arguments, cause):
    command, *flags = arguments.split()
    result = run(command, model(), *flags, status=2)
    assert cause in error_of(result)
    assert result.stdout == ""


def test_variables_that_are_not_options(model):
    links = {"PLIMSOLL_PORT": "tcp://10.0.0.1:8001", "PLIMSOLL_SERVICE_HOST": "10.0.0.1", "PLIMSOLL_TP": ""}
    assert run("plan", model(), env=links).stderr == ""
    assert "--max-model-len" in run("plan", model(), env={"PLIMSOLL_MAX_MODEL_LENGTH": 9}).stderr
    assert "PLIMSOLL_TP needs" in error_of(run("plan", model(), env={"PLIMSOLL_TP": "x"}, status=2))


def test_run_prints_the_text_that_its_json_holds(model):
    flags = ["run", model(), "--prompt", "the sea", "--max-tokens", 12, "--ignore-eos"]
    answer = run_json(*flags, "--logprobs", 2, "--prompt-logprobs", 0)
    assert run(*flags).stdout == answer["text"] + "\n"
    assert [entry["top"][0]["token_id"] for entry in answer["logprobs"]] == answer["token_ids"]
    assert (len(answer["token_ids"]), answer["finish_reason"]) == (12, "length")
    assert answer["prompt_logprobs"][0] is None


def test_run_is_greedy_until_it_is_given_a_temperature(model):
    def tokens(*flags):
        return run_json("run", model(), "--prompt", "the sea", "--max-tokens", 12, "--ignore-eos", *flags)[
            "token_ids"
        ]

    sampled = tokens("--temperature", 5, "--seed", 1)
    assert tokens() == tokens("--temperature", 5, "--top-k", 1) != sampled
    assert sampled == tokens("--temperature", 5, "--seed", 1) != tokens("--temperature", 5, "--seed", 2)


def test_bench_reports_shares_of_ceilings(model):
    report = run_json("bench", model(), "--rounds", 1, "--prompt-tokens", 32, "--decode-tokens", 4, "--tp", 2)
    assert min(report["ceilings"].values()) > 0
    assert min(report["decode"]["share"], report["prefill"]["share"]) > 0
    assert report["decode"]["sustained_share"] >= report["decode"]["share"]
    assert len(report["ranks"]) == 2


@pytest.mark.parametrize(
    "name", ["PLIMSOLL_API_KEY", "PLIMSOLL_API_KEY_FILE", "PLIMSOLL_SSL_CA_CERTS", "VLLM_API_KEY"]
)
def test_an_empty_variable_does_not_take_a_guard_away(model, name):
    assert error_of(run("serve", model(), env={name: ""}, status=2)).startswith(f"{name} is empty")
    run("verify", model(), env={name: ""})


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("serve MODEL --api-key=a sesame", "--api-key A B"),
        ("serve --api-key=a sesame", "put the model before"),
        ("serve --api-key=a sesame MODEL", "put the model before"),
        ("serve --api-key=a MODEL sesame", "--api-key A B"),
        ("serve MODEL --api-key a -sesame", "--api-key-file"),
        ("serve MODEL --api-key a --sesame", "--api-key-file"),
        ("serve MODEL '--api-key sesame'", "--api-key=VALUE"),
        ("serve MODEL '--apikey sesame'", "give them as two"),
        ("serve MODEL --api_key:sesame", "--api-key=VALUE"),
        ("serve MODEL --apikey=sesame", "did you mean --api-key"),
        ("serve MODEL --api-key-fil=sesame", "did you mean --api-key-file"),
        ("serve MODEL --api-key sesame --max-modl-len 5", "did you mean --max-model-len"),
        ("serve 'MODEL --api-key sesame'", "a word of its own"),
        ("serve MODEL --port '0 --api-key=sesame'", "a word of its own"),
        ("'serve MODEL --api-key sesame'", "not a command"),
        ("--api-key=sesame serve MODEL", "not a command"),
        ("run MODEL --api-key=sesame", "an option of `plimsoll serve`"),
        ("serve MODEL --api-key-file sesame", "not what it holds"),
        ("serve MODEL --ssl-certfile=-----BEGIN-sesame", "not what it holds"),
        ("serve MODEL --join-secret open sesame", "quote a value"),
        ("join --join-secret open sesame 127.0.0.1:1", "put the address before"),
        ("serve MODEL --config 'tp: 1\n  api-key sesame'", "`api-key: VALUE`"),
        ("serve MODEL --config 'served-model-name: a\n  api-key:sesame'", "`api-key: VALUE`"),
        ("serve MODEL --config 'api-key: *sesame'", "quote a value"),
        ("serve MODEL --config 'api-key: !sesame'", "in quotes"),
        ("serve MODEL --config 'api-key: {sesame}'", "no nested keys"),
        ("serve MODEL --config api-key=sesame:1", "`api-key: VALUE`"),
        ("serve MODEL --config 'api-key: a\n  sesame: b'", "--api-key-file"),
        ("serve MODEL --config 'api-key: \"sesame'", "not closed"),
    ],
)
def test_no_error_prints_a_key(model, tmp_path, line, remedy):
    words = [word.replace("MODEL", str(model())) for word in shlex.split(line)]
    if "--config" in words:
        (tmp_path / "node.yaml").write_text(words[-1])
        words[-1] = tmp_path / "node.yaml"
    result = run(*words, status=2, env={"PLIMSOLL_LOG_LEVEL": "debug", "HF_HUB_OFFLINE": 1})
    assert remedy in error_of(result)
    assert "sesame" not in result.stdout + result.stderr


def test_a_model_may_still_follow_a_key(model):
    run("plan", "--api-key=sesame", model())
