"""What transformers makes of a folder. Code that comes with a model is never run."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from tools.published.samples import Chat
from tools.published.verdicts import Refusal

transformers.logging.set_verbosity(transformers.logging.CRITICAL)

ACTIVATIONS = {
    "swish": "silu",
    "gelu": "gelu_erf",
    "gelu_python": "gelu_erf",
    "gelu_accurate": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_new_tokens")


def attempt(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:  # transformers and templates refuse with errors of every type
        return Refusal(f"{type(error).__name__}: {' '.join(str(error).split())}")


def load_config(folder: Path) -> Any:
    return attempt(lambda: transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False))


def _first(config: Any, *names: str) -> Any:
    return next((value for name in names if (value := getattr(config, name, None)) is not None), None)


def _rotary_settings(rotary: Any, text: Any) -> dict[str, Any]:
    rotary = type(rotary)(text)  # the model's own is on the meta device, and has no values
    if hasattr(rotary, "full_attention_inv_freq") or hasattr(rotary, "sliding_attention_inv_freq"):
        names = {"frequencies": "full_attention", "window_frequencies": "sliding_attention"}
        found = {key: getattr(rotary, f"{name}_inv_freq").tolist() for key, name in names.items()}
        return {**found, "rotary_magnitude": rotary.full_attention_attention_scaling}
    found = {"frequencies": rotary.inv_freq.tolist(), "rotary_magnitude": rotary.attention_scaling}
    if rotary.rope_type == "longrope":
        rotary(torch.zeros(1), torch.tensor([[text.max_position_embeddings]]))
        found["long_frequencies"] = rotary.inv_freq.tolist()
    return found


def _context(text: Any) -> int:
    """transformers sets no limit. Ours is what YaRN reaches, where that is beyond max_position_embeddings."""
    rope = getattr(text, "rope_parameters", None) or {}
    reach = (
        rope["factor"] * rope["original_max_position_embeddings"] if rope.get("rope_type") == "yarn" else 0
    )
    return int(max(text.max_position_embeddings, reach))


def settings(config: Any) -> Any:
    """The settings are read from a model that is built without weights, wherever its modules keep them."""
    text = config.get_text_config()
    with torch.device("meta"):
        model = attempt(lambda: transformers.AutoModelForCausalLM.from_config(text, trust_remote_code=False))
    if isinstance(model, Refusal):
        return model
    attention = [module for module in model.modules() if type(module).__name__.endswith("Attention")]
    has_windows = hasattr(type(text), "sliding_window")
    windows = [
        getattr(each, "sliding_window", text.sliding_window if has_windows else None) for each in attention
    ]
    activation = _first(text, "hidden_activation", "hidden_act", "activation_function")
    experts_used = _first(text, "num_experts_per_tok") or 0
    quantization = _first(config, "quantization_config") or _first(text, "quantization_config") or {}
    context = _context(text)
    found = {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "layers": len(attention),
        "hidden": text.hidden_size,
        "heads": text.num_attention_heads,
        "kv_heads": text.num_attention_heads // getattr(attention[0], "num_key_value_groups", 1),
        "head_size": attention[0].head_dim,
        "vocab": text.vocab_size,
        "norm_epsilon": _first(text, "rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon"),
        "activation": ACTIVATIONS.get(activation, activation),
        "attention_scale": attention[0].scaling,
        "score_cap": _first(attention[0], "attn_logit_softcapping") or 0,
        "logit_cap": _first(text, "final_logit_softcapping") or 0,
        "experts_used": experts_used,
        "renormalises": experts_used > 0 and getattr(text, "norm_topk_prob", True),
        "quantization": quantization.get("quant_method", "none").removeprefix("fbgemm_"),
        "max_positions": context,
        "windows": [min(window or context, context) for window in windows],
    }
    rotary = getattr(model.base_model, "rotary_emb", None)
    return found | (_rotary_settings(rotary, text) if rotary else {})


def load_generation_config(folder: Path) -> Any:
    """Finds it as a model's from_pretrained does."""
    load = transformers.GenerationConfig.from_pretrained
    if (folder / "generation_config.json").exists():
        return attempt(lambda: load(folder))
    return attempt(lambda: load(folder, config_file_name="config.json", _from_model_config=True))


def generation_defaults(generation: Any) -> Any:
    """What the files set. Where they are silent, a server's defaults are its API's."""
    if isinstance(generation, Refusal):
        return generation
    found = {key: value for key in SAMPLING_KEYS if (value := getattr(generation, key)) is not None}
    stops = generation.stop_strings or []
    found["stop_strings"] = [stops] if isinstance(stops, str) else stops
    return found | ({"temperature": 0} if generation.do_sample is False else {})


def end_tokens(generation: Any, tokenizer: Any, vocab: int) -> Any:
    """The tokens at which `generate` stops, and the tokenizer's own, with which chat templates end a turn."""
    for source in (generation, tokenizer):
        if isinstance(source, Refusal):
            return source
    ids = generation.eos_token_id if isinstance(generation.eos_token_id, list) else [generation.eos_token_id]
    ids = [*ids, tokenizer.eos_token_id] if tokenizer is not None else ids
    return sorted({each for each in ids if each is not None and 0 <= each < vocab})


def load_tokenizer(folder: Path) -> Any:
    """A tokenizer without a chat template takes the processor's."""

    def load() -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if tokenizer.chat_template is None:
            processor, _ = transformers.ProcessorMixin.get_processor_dict(folder)
            tokenizer.chat_template = processor.get("chat_template")
        return tokenizer

    return attempt(load)


def special_ids(tokenizer: Any) -> list[int]:
    """The tokens that decoding can skip."""
    added = sorted({*tokenizer.added_tokens_decoder, *tokenizer.all_special_ids})
    return [each for each in added if not tokenizer.decode([each, each], skip_special_tokens=True)]


def render(tokenizer: Any, chat: Chat, template: str | None = None) -> Any:
    return attempt(
        lambda: tokenizer.apply_chat_template(
            chat.messages,
            tools=chat.tools,
            chat_template=template,
            add_generation_prompt=not chat.continues,
            continue_final_message=chat.continues,
            tokenize=False,
            **chat.variables or {},
        )
    )
