"""The YAML of --config. vLLM reads its files with PyYAML, so that is the reference."""

import pytest
import yaml
from harness import error_of, run, run_json

CONFIG = """---
# A comment
tensor-parallel-size: 2   # and another
"dtype": 'float16'
max_model_len: "512"
kv-tokens: null
staging:
enable-prefix-caching: False
served-model-name: [a, "b, c"]
memory:
  - 64 MiB

  - "32MiB"
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_config_file_as_editors_save_it(model, tmp_path, encoding, newline):
    config = tmp_path / "réglages du nœud.yaml"
    config.write_text(CONFIG.rstrip(), encoding=encoding, newline=newline)
    plan = run_json("plan", model(), "--config", config)
    assert (plan["dtype"], plan["max_model_len"]) == ("float16", 512)
    assert [rank["budget_bytes"] for rank in plan["ranks"]] == [64 << 20, 32 << 20]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ntp = 2", "line 2: expected `key: value`"),
        ('{"tp": 2}', "line 1: expected `key: value`"),
        ("max-modle-len: 5", "did you mean --max-model-len"),
        ("tp: two", "'tp' needs a whole number from 1 to 64, not 'two'"),
        ("tp: [1, 2]", "takes one value"),
        ("dtype: 'half", "not closed"),
        ("memory: [1G,", "not closed"),
        ("memory:\n  - \n", "line 2: 'memory' needs a value"),
        ('memory: ""', "line 1: 'memory' needs a value"),
        ("memory: [, 1G]", "line 1: 'memory' needs a value"),
        ("- 1", "follows no `key:` line"),
        ("config: other.yaml", "cannot name another"),
        ("model: a\nspeculative-config:\n  model: b", "line 2: 'speculative-config' is another server's"),
        ('compilation-config: {"level": 3}', "line 1: 'compilation-config' is another server's"),
        ("lora-modules:\n  - name: a\n    path: b", "line 2: 'lora-modules' is another server's"),
        ("tp: 1\nengine:\n  tp: 2", "line 2: 'engine' is not an option"),
        ("model:\n  tp: 2", "line 1: 'model' takes no nested keys"),
        ("default-chat-template-kwargs: {a: [1]}", "only one level of keys"),
        ("default-chat-template-kwargs: 3", "needs a JSON object"),
        ("served-model-name: [a, [b]]", "'served-model-name' takes no nested lists"),
        ("served-model-name: &self [*self]", "takes no nested lists"),
        ("served-model-name: a\n  tp:2", "line 1: the value of 'served-model-name' runs on into an indented"),
        ("tp: 1\n  dtype: half", "line 2: this is not YAML"),
        ("tp: 1\ndtype:half\n", "line 2: expected `key: value`, with a space after the colon"),
        ("memory:\n\t- 1G", "line 2: a tab"),
        ("memory: [1G\ntp: 1", "line 1: a bracket is not closed"),
        ('model: "C:\\models"', "line 1: a backslash starts no escape"),
        ('model: "a\\0b"', "'model' holds a NUL"),
        ("allowed-origins: [*]", "quote a value that starts with *"),
        ("tp: 1\nmodel: *missing", "line 2: this is no valid anchor, or alias of one"),
        ("model: !ENV MODEL", "line 1: tags are not supported"),
        ("<<: {tp: 2}", "the merge key << is not supported"),
        ("? [a]\n: b", "line 1: expected `key: value`"),
        ("tp: 1\n---\ntp: 2", "line 2: a second document"),
        ("no-enable-prefix-caching: perhaps", "needs one of true, false"),
    ],
)
def test_a_bad_config_file_is_refused_by_line(model, tmp_path, text, cause):
    config = tmp_path / "bad.yaml"
    config.write_text(text)
    message = error_of(run("plan", model(), "--config", config, status=2))
    assert str(config) in message
    assert cause in message


@pytest.mark.parametrize("value", ["", " null", " []", " ~ # to do", "\n  - null"])
@pytest.mark.parametrize("rest", ["", "\n\ntp: 1\n"])
def test_an_empty_key_in_a_file_is_refused(model, tmp_path, value, rest):
    (tmp_path / "node.yaml").write_text(f"dtype: auto\napi-key:{value}{rest}")
    message = error_of(run("serve", model(), "--config", tmp_path / "node.yaml", status=2))
    assert "line 2: 'api-key' is empty" in message


def flags_as_pyyaml_reads(text):
    flags = []
    for key, value in (yaml.safe_load(text) or {}).items():
        if isinstance(value, bool):
            flags.append(f"--{key}={value}")
        elif key == "memory":
            flags += ["--memory", ",".join(value)]
        elif value not in (None, [], {}):
            flags += [f"--{key}", *(value if isinstance(value, list) else [value])]
    return flags


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Nothing but a comment\n",
        "{}\n",
        "%YAML 1.1\n---\ntp: 2\n...\n",
        "  tp: 2\n  dtype: half\n",
        "tp: &n 3\nmax-num-seqs: *n\n",
        "memory: [&size 64MiB, *size,\n  32MiB,\n]\n",
        "memory:\n- 64MiB  # the first rank\n- 32MiB\n",
        "max-model-len:\n  0x100\n",
        "max-model-len: 1_024\n",
        "served-model-name: a model of\n  the sea\n",
        'max-model-len: >-\n  256\n? dtype\n: "\\x68alf"\n',
        "tp: 2\nmax-model-len: 256\ntp: 3\nmax-model-len: ~\n",
        "memory: [64MiB, 64MiB]\nmemory: [32MiB]\n",
        "enable-lora: Off\nasync-scheduling: YES\nhf-overrides: {}\nlora-modules: []\nmax-num-seqs: 3\n",
    ],
)
def test_a_file_gives_the_plan_that_pyyamls_reading_gives(model, tmp_path, text):
    def plan(*flags):
        whole = run_json("plan", model(), *flags)
        budgets = [rank["budget_bytes"] if "memory" in text else None for rank in whole["ranks"]]
        return whole["dtype"], whole["max_model_len"], whole["max_num_seqs"], budgets

    (tmp_path / "node.yaml").write_text(text)
    assert plan("--config", tmp_path / "node.yaml") == plan(*flags_as_pyyaml_reads(text))


@pytest.mark.parametrize(
    "scalar",
    [
        "the sea#1 is http://a:80 # but this is a comment",
        "the sea\n  goes on\n\n  and on",
        "'it''s \\n # \"here\"'",
        '"tab\\t \\u00e9 \\U0001F30A \\\n  joined"',
        "|\n  two\n    lines\n",
        ">\n  folded\n  text\n",
        "|+\n  kept\n\n",
        "'null'",
        "海 🌊",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_text_is_what_pyyaml_reads(model, tmp_path, scalar, encoding):
    text = f"prompt: {scalar}"
    (tmp_path / "run.yaml").write_text(text, encoding=encoding)
    scores = ("run", model(), "--max-tokens", 0, "--prompt-logprobs", 0)
    assert run_json(*scores, "--config", tmp_path / "run.yaml") == run_json(
        *scores, *flags_as_pyyaml_reads(text)
    )


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"default_flow_style": None},
        {"allow_unicode": True, "width": 20},
        {"explicit_start": True, "explicit_end": True, "version": (1, 1)},
        {"indent": 6, "line_break": "\r\n"},
    ],
)
def test_a_file_that_pyyaml_wrote(model, tmp_path, style):
    names = ["petit modèle 海", "a long name " * 9 + "that is folded", "yes", "a: b"]
    options = {
        "tp": 2,
        "memory": ["64MiB", "32MiB"],
        "max-model-len": 256,
        "kv-tokens": None,
        "offload": "off",
    }
    options |= {"enable-prefix-caching": False, "served-model-name": names, "allowed-origins": ["*"]}
    (tmp_path / "node.yaml").write_bytes(yaml.safe_dump(options, encoding="utf-8", **style))
    plan = run_json("plan", model(), "--config", tmp_path / "node.yaml")
    assert plan["max_model_len"] == 256
    assert [rank["budget_bytes"] for rank in plan["ranks"]] == [64 << 20, 32 << 20]


def test_a_block_scalar_names_a_path_and_a_stray_separator_is_passed_over(model, tmp_path):
    (tmp_path / "node.yaml").write_text(f"---\n---\nmodel: |\n  {model()}\ntp: 2\n---\n")
    assert len(run_json("plan", "--config", tmp_path / "node.yaml")["ranks"]) == 2


@pytest.mark.parametrize(("value", "status"), [("true", 2), ("false", 0)])
def test_no_before_a_switch_turns_it_off_as_in_vllm(model, tmp_path, value, status):
    (tmp_path / "node.yaml").write_text(f"no-enable-chunked-prefill: {value}")
    result = run("plan", model(), "--config", tmp_path / "node.yaml", status=status)
    assert ("prefill is always chunked" in result.stderr) == (value == "true")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"tp: " + b"[" * 1_000_000, "line 1: this is nested too deeply", id="deep"),
        pytest.param(b"stop: [" + b"a," * 400_000 + b"]", "line 1: there are too many values", id="wide"),
        pytest.param(
            b"prompt: &a " + b"x" * 500_000 + b"\nprompt: *a" * 1000, "aliases expand", id="aliases"
        ),
        pytest.param(b"x" * 2**20 + b"\n", "over the limit of 1.0 MiB", id="large"),
        pytest.param("tp: 1\n# café\n".encode("latin-1"), "line 2: this is not text", id="latin-1"),
        pytest.param("tp: 1\n".encode("utf-16-le"), "save the file as UTF-8", id="no byte-order mark"),
    ],
)
def test_a_file_beyond_a_bound_or_in_another_encoding_is_refused(model, tmp_path, content, cause):
    (tmp_path / "node.yaml").write_bytes(content)
    assert cause in error_of(run("plan", model(), "--config", tmp_path / "node.yaml", status=2))
