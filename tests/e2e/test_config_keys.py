"""Each key of config.json that can change a family's answer is honoured, or refused by name."""

import pytest
import reference
from config_variants import HONOURED, PROMPT, REFUSED, SCORED
from harness import error_of, run, run_json


@pytest.mark.parametrize("variant", HONOURED, ids=str)
def test_a_key_does_what_it_does_in_transformers(tmp_path, variant):
    answer = run_json(
        *("run", variant.write(tmp_path), "--prompt-token-ids", ",".join(map(str, PROMPT))),
        *("--dtype", "float32", "--tp", 2, "--max-model-len", 64, "--kv-tokens", 64),
        *("--max-tokens", 1, "--prompt-logprobs", 0),
    )
    found = [answer["prompt_logprobs"][at]["logprob"] for at in SCORED]
    assert found == pytest.approx(reference.load("config-variants")[str(variant)], abs=2e-4)


@pytest.mark.parametrize("variant", REFUSED, ids=str)
def test_a_key_that_is_not_implemented_is_refused_by_name(tmp_path, variant):
    message = error_of(run("plan", variant.write(tmp_path, sparse=True), status=2))
    assert next(iter(variant.keys)) in message
