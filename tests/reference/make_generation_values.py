#!/usr/bin/env python3
"""Writes values/generation-settings.json: for every key of transformers' GenerationConfig, whether a value
makes `generate` do more than pick tokens with a temperature, the usual filters and a repetition penalty.

pip install -r tests/reference/requirements.txt
python3 tests/reference/make_generation_values.py
"""

import json
from pathlib import Path

import torch
import transformers
from transformers import GenerationConfig

VALUES = Path(__file__).parent / "values/generation-settings.json"
VALUES_TO_TRY = {
    "assistant_confidence_threshold": [0.5],
    "assistant_early_exit": [1],
    "assistant_ensemble_weight": [0.5],
    "assistant_lookbehind": [5],
    "bad_words_ids": [[[3]]],
    "begin_suppress_tokens": [[3]],
    "bos_token_id": [1],
    "cache_config": [{}],
    "cache_implementation": ["hybrid"],
    "compile_config": [None],
    "constraints": [[[3]]],
    "continuous_batching_config": [None],
    "decoder_start_token_id": [1],
    "disable_compile": [True],
    "diversity_penalty": [0.5],
    "do_sample": [],
    "dola_layers": ["high"],
    "early_stopping": [True],
    "encoder_no_repeat_ngram_size": [0, 2],
    "encoder_repetition_penalty": [1.0, 0.9],
    "eos_token_id": [[2, 3]],
    "epsilon_cutoff": [0.0, 0.001],
    "eta_cutoff": [0.0, 0.001],
    "exponential_decay_length_penalty": [[5, 1.1]],
    "force_words_ids": [[[3]]],
    "forced_bos_token_id": [0],
    "forced_eos_token_id": [2],
    "guidance_scale": [1, 1.5],
    "is_assistant": [False],
    "length_penalty": [1.2],
    "low_memory": [True],
    "max_cache_len": [64],
    "max_length": [4096],
    "max_matching_ngram_size": [2],
    "max_new_tokens": [9],
    "max_time": [60.0],
    "min_length": [0, 9],
    "min_new_tokens": [0, 2],
    "min_p": [0.1],
    "no_repeat_ngram_size": [0, 3],
    "num_assistant_tokens": [5],
    "num_assistant_tokens_schedule": ["heuristic"],
    "num_beam_groups": [1],
    "num_beams": [1, 4],
    "num_return_sequences": [1],
    "output_attentions": [False],
    "output_hidden_states": [False],
    "output_logits": [False],
    "output_scores": [False],
    "pad_token_id": [0],
    "penalty_alpha": [0, 0.6],
    "prefill_chunk_size": [8],
    "prompt_lookup_num_tokens": [3],
    "remove_invalid_values": [True],
    "renormalize_logits": [True],
    "repetition_penalty": [1.1],
    "return_dict_in_generate": [True],
    "sequence_bias": [[[[3], 1.0]]],
    "speculation_type": [None],
    "stop_strings": [None],
    "suppress_tokens": [[3]],
    "target_lookbehind": [5],
    "temperature": [0.7],
    "token_healing": [False, True],
    "top_h": [0.4],
    "top_k": [20],
    "top_p": [0.9],
    "transformers_version": ["4.40.0"],
    "typical_p": [1.0, 0.9],
    "use_cache": [False],
    "use_mtp": [True],
    "watermarking_config": [{"bias": 2.5}],
}
PLAIN = {
    "greedy_search",
    "sample",
    "assisted_generation",
    "MaxLengthCriteria",
    "EosTokenCriteria",
    "TemperatureLogitsWarper",
    "TopKLogitsWarper",
    "TopPLogitsWarper",
    "MinPLogitsWarper",
    "RepetitionPenaltyLogitsProcessor",
    "InfNanRemoveLogitsProcessor",
    "LogitNormalization",
}


def is_plain(model: transformers.PreTrainedModel, settings: dict) -> bool:
    config, _ = model._prepare_generation_config(GenerationConfig(**{"eos_token_id": 2} | settings))
    model._prepare_special_tokens(config, device="cpu")
    prompt = torch.tensor([[1]])
    steps = [
        *model._get_logits_processor(config, 1, prompt, device="cpu"),
        *model._get_stopping_criteria(config, transformers.StoppingCriteriaList()),
    ]
    used = {config.get_generation_mode().value, *(type(step).__name__ for step in steps)}
    return used <= PLAIN and not config.token_healing


def main() -> None:
    keys = {key for key in GenerationConfig().to_dict() if not key.startswith("_")}
    assert keys == set(VALUES_TO_TRY), keys ^ set(VALUES_TO_TRY)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=12, vocab_size=16))
    lines = []
    for key, values in VALUES_TO_TRY.items():
        for value in values:
            greedy, sampling = (is_plain(model, {key: value, "do_sample": flag}) for flag in (False, True))
            row = {"key": key, "value": value, "plain_if_greedy": greedy, "plain_if_sampling": sampling}
            lines.append(json.dumps(row))
    VALUES.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
