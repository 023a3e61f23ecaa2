"""The ways in which transformers saves a generated model again. make_save_values.py records the config.json
of each, and a digest of its tensors. `tensors_of` must make the same tensors without PyTorch."""

import hashlib
import re
from dataclasses import replace

import numpy as np

from tools.models.recipes import PRESETS, Recipe

# The tensors of towers and drafters, which text does not use.
NOT_TEXT = re.compile(
    r"(model\.)?(mtp|visual|vision_\w+|embed_vision|multi_modal_projector|audio_encoder|speech_embeddings)\."
)
NAMES = [
    *("tiny-gemma4", "tiny-gemma4-moe", "tiny-qwen2-moe", "tiny-qwen3-next", "tiny-qwen3.5"),
    *("tiny-qwen3.5-moe", "tiny-gpt-oss", "tiny-glm4.5", "tiny-minimax-m2", "tiny-nemotron3"),
    *("tiny-nemotron3-nano", "tiny-mimo-v2-flash", "tiny-mistral3", "tiny-ministral3"),
]
# again:  save_pretrained, which keeps the published names and any keys that it does not know.
# native: with save_original_format=False, and only the keys of the configuration class, as a model has that
#         was built in transformers.
# text:   the text model alone.
CASES = [
    (name, way)
    for name in NAMES
    for way in ("again", "native", "text")
    if way != "text" or PRESETS[name].multimodal
]
RENAMED = {
    "again": {},
    "native": {
        r"^backbone\.": "model.",
        r"^language_model\.model\.": "model.language_model.",
        r"^language_model\.lm_head": "lm_head",
        "block_sparse_moe": "mlp",
        "attention_sink_bias": "sinks",
        r"\.w1\.": ".gate_proj.",
        r"\.w2\.": ".down_proj.",
        r"\.w3\.": ".up_proj.",
    },
    "text": {r"^language_model\.": "", r"^model\.language_model\.": "model."},
}


def narrow(name: str) -> Recipe:
    """The preset, made quick to generate."""
    return replace(PRESETS[name], hidden=32)


def is_text(name: str, layers: int) -> bool:
    layer = re.match(r"model\.layers\.(\d+)\.", name)  # GLM's drafter is the layer after the last
    return not NOT_TEXT.match(name) and not (layer and int(layer[1]) >= layers)


def _stacked(tensors: dict) -> dict:
    out, lists = {}, {}
    for name, values in tensors.items():
        if found := re.fullmatch(r"(.*\.experts)\.(\d+)\.(\w+)\.weight", name):
            lists.setdefault(f"{found[1]}.{found[3]}", {})[int(found[2])] = values
        else:
            out[name] = values
    out |= {name: np.stack([each[i] for i in range(len(each))]) for name, each in lists.items()}
    for gate in [name for name in lists if name.endswith("gate_proj")]:
        halves = [out.pop(gate), out.pop(gate.replace("gate_proj", "up_proj"))]
        out[gate.replace("gate_proj", "gate_up_proj")] = np.concatenate(halves, axis=1)
    return out


def tensors_of(name: str, way: str, published: dict) -> dict:
    tensors = {key: values for key, values in published.items() if is_text(key, PRESETS[name].layers)}
    keeps_prefix = way == "text" and name.startswith("tiny-qwen3.5")  # its class undoes its renaming
    for old, new in ({} if keeps_prefix else RENAMED[way]).items():
        tensors = {re.sub(old, new, key): values for key, values in tensors.items()}
    return _stacked(tensors) if way == "native" else tensors


def digest(tensors: dict) -> str:
    """Of the names, shapes and values, which are in float32."""
    hashed = hashlib.sha256()
    for name, values in sorted(tensors.items()):
        hashed.update(f"{name} {values.shape}".encode() + values.tobytes())
    return hashed.hexdigest()[:16]
