"""The dimensions of published models, which are all that a plan needs."""


def _llama(layers, hidden, heads, kv_heads, mlp_width, vocab, positions, dtype):
    return {
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": mlp_width,
        "vocab_size": vocab,
        "max_position_embeddings": positions,
        "torch_dtype": dtype,
    }


SHAPES = {
    "meta-llama/Llama-2-7b-hf": _llama(32, 4096, 32, 32, 11008, 32000, 4096, "float16"),
    "meta-llama/Llama-2-13b-hf": _llama(40, 5120, 40, 40, 13824, 32000, 4096, "float16"),
    "meta-llama/Llama-3.1-8B": _llama(32, 4096, 32, 8, 14336, 128256, 131072, "bfloat16"),
}
