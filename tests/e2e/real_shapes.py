"""The dimensions of published models, which are all that a plan needs."""


def llama(layers, hidden, heads, kv_heads, mlp_width, vocab, positions, dtype):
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
    "meta-llama/Llama-2-7b-hf": llama(32, 4096, 32, 32, 11008, 32000, 4096, "float16"),
    "meta-llama/Llama-2-13b-hf": llama(40, 5120, 40, 40, 13824, 32000, 4096, "float16"),
    "meta-llama/Llama-3.1-8B": llama(32, 4096, 32, 8, 14336, 128256, 131072, "bfloat16"),
    "microsoft/phi-2": llama(32, 2560, 32, 32, 10240, 51200, 2048, "float16")
    | {"architectures": ["PhiForCausalLM"], "partial_rotary_factor": 0.4},
    "microsoft/Phi-3-mini-128k-instruct": llama(32, 3072, 32, 32, 8192, 32064, 131072, "bfloat16")
    | {"architectures": ["Phi3ForCausalLM"]},
    "THUDM/chatglm2-6b": {
        "architectures": ["ChatGLMModel"],
        "num_layers": 28,
        "hidden_size": 4096,
        "num_attention_heads": 32,
        "multi_query_attention": True,
        "multi_query_group_num": 2,
        "ffn_hidden_size": 13696,
        "padded_vocab_size": 65024,
        "seq_length": 32768,
        "add_qkv_bias": True,
        "torch_dtype": "float16",
    },
    "xverse/XVERSE-MoE-A36B": llama(50, 6144, 48, 16, 4096, 100534, 8192, "bfloat16")
    | {"architectures": ["XverseMoeForCausalLM"], "num_experts": 64, "moe_top_k": 6, "num_shared_experts": 2},
    "google/gemma-3-1b-it": llama(26, 1152, 4, 1, 6912, 262144, 32768, "bfloat16")
    | {"architectures": ["Gemma3ForCausalLM"], "sliding_window": 512},
}
