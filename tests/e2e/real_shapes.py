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
    "meta-llama/Llama-2-7b-hf": llama(
        layers=32,
        hidden=4096,
        heads=32,
        kv_heads=32,
        mlp_width=11008,
        vocab=32000,
        positions=4096,
        dtype="float16",
    ),
    "meta-llama/Llama-2-13b-hf": llama(
        layers=40,
        hidden=5120,
        heads=40,
        kv_heads=40,
        mlp_width=13824,
        vocab=32000,
        positions=4096,
        dtype="float16",
    ),
    "meta-llama/Llama-3.1-8B": llama(
        layers=32,
        hidden=4096,
        heads=32,
        kv_heads=8,
        mlp_width=14336,
        vocab=128256,
        positions=131072,
        dtype="bfloat16",
    ),
    "microsoft/phi-2": llama(
        layers=32,
        hidden=2560,
        heads=32,
        kv_heads=32,
        mlp_width=10240,
        vocab=51200,
        positions=2048,
        dtype="float16",
    )
    | {"architectures": ["PhiForCausalLM"], "partial_rotary_factor": 0.4},
    "microsoft/Phi-3-mini-128k-instruct": llama(
        layers=32,
        hidden=3072,
        heads=32,
        kv_heads=32,
        mlp_width=8192,
        vocab=32064,
        positions=131072,
        dtype="bfloat16",
    )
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
    "xverse/XVERSE-MoE-A36B": llama(
        layers=50,
        hidden=6144,
        heads=48,
        kv_heads=16,
        mlp_width=4096,
        vocab=100534,
        positions=8192,
        dtype="bfloat16",
    )
    | {"architectures": ["XverseMoeForCausalLM"], "num_experts": 64, "moe_top_k": 6, "num_shared_experts": 2},
    "google/gemma-3-1b-it": llama(
        layers=26,
        hidden=1152,
        heads=4,
        kv_heads=1,
        mlp_width=6912,
        vocab=262144,
        positions=32768,
        dtype="bfloat16",
    )
    | {"architectures": ["Gemma3ForCausalLM"], "sliding_window": 512},
}
