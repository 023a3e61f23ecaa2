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


def _shape(architecture, layers, hidden, heads, kv_heads, head_size, mlp_width, vocab, **keys):
    sizes = llama(layers, hidden, heads, kv_heads, mlp_width, vocab, positions=131072, dtype="bfloat16")
    return sizes | {"architectures": [architecture], "head_dim": head_size, **keys}


def _gemma4(layers, hidden, heads, kv_heads, mlp_width, **keys):
    return _shape(
        *("Gemma4ForCausalLM", layers, hidden, heads, kv_heads, 256, mlp_width, 262144),
        sliding_window=1024,
        attention_k_eq_v=True,
        num_global_key_value_heads=kv_heads // 4,
        hidden_size_per_layer_input=0,
        **keys,
    )


def _qwen_experts(count, used, width, shared_width):
    return {
        "num_experts": count,
        "num_experts_per_tok": used,
        "moe_intermediate_size": width,
        "shared_expert_intermediate_size": shared_width,
    }


def _delta(value_heads):
    return {"linear_num_key_heads": 16, "linear_num_value_heads": value_heads}


# The text models, with the count of parameters that transformers 5.27.1 gives each on the meta device.
COUNTED_BY_TRANSFORMERS = {
    "gemma-4-31b": (30_697_345_280, _gemma4(60, 5376, 32, 16, 21504)),
    "gemma-4-26b-a4b": (
        25_233_141_760,
        _gemma4(30, 2816, 16, 8, 2112, enable_moe_block=True, num_experts=128, top_k_experts=8)
        | {"moe_intermediate_size": 704},
    ),
    "qwen1.5-moe-a2.7b": (
        14_315_784_192,
        _shape("Qwen2MoeForCausalLM", 24, 2048, 16, 16, 128, 5632, 151936) | _qwen_experts(60, 4, 1408, 5632),
    ),
    "qwen3-next-80b-a3b": (
        79_674_391_296,
        _shape("Qwen3NextForCausalLM", 48, 2048, 16, 2, 256, 5120, 151936, **_delta(32))
        | _qwen_experts(512, 10, 512, 512),
    ),
    "qwen3.5-397b-a17b": (
        396_346_350_336,
        _shape("Qwen3_5MoeForCausalLM", 60, 4096, 32, 2, 256, None, 248320, **_delta(64))
        | _qwen_experts(512, 10, 1024, 1024),
    ),
    "qwen3.6-35b-a3b": (
        34_660_610_688,
        _shape("Qwen3_5MoeForCausalLM", 40, 2048, 16, 2, 256, None, 248320, **_delta(32))
        | _qwen_experts(256, 8, 512, 512),
    ),
    "qwen3.8-27b": (
        26_895_998_464,
        _shape("Qwen3_5ForCausalLM", 64, 5120, 24, 4, 256, 17408, 248320, **_delta(48)),
    ),
    "gpt-oss-120b": (
        116_829_156_672,
        _shape("GptOssForCausalLM", 36, 2880, 64, 8, 64, 2880, 201088)
        | {"num_local_experts": 128, "num_experts_per_tok": 4},
    ),
    "glm-4.5-air": (
        106_852_245_504,
        _shape("Glm4MoeForCausalLM", 46, 4096, 96, 8, 128, 10944, 151552, attention_bias=True)
        | {"n_routed_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1408},
    ),
    "minimax-m2.7": (
        228_689_748_992,
        _shape("MiniMaxM2ForCausalLM", 62, 3072, 48, 8, 128, 1536, 200064, rotary_dim=64)
        | {"num_local_experts": 256, "num_experts_per_tok": 8},
    ),
    "nemotron-3-super": (
        120_668_687_360,
        _shape("NemotronHForCausalLM", 88, 4096, 32, 2, 128, 2688, 131072, mamba_num_heads=128, n_groups=8)
        | {"hybrid_override_pattern": "MEMEMEMEM*E" * 8, "n_routed_experts": 512, "num_experts_per_tok": 22}
        | {
            "moe_intermediate_size": 2688,
            "moe_latent_size": 1024,
            "moe_shared_expert_intermediate_size": 5376,
        },
    ),
    "mimo-v2.6-flash": (
        308_778_768_832,
        _shape("MiMoV2ForCausalLM", 48, 4096, 64, 4, 192, 16384, 152576, swa_num_key_value_heads=8)
        | {"n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048},
    ),
    "mistral-small-3": (23_572_403_200, _shape("MistralForCausalLM", 40, 5120, 32, 8, 128, 32768, 131072)),
    "ministral-3-8b": (8_489_553_920, _shape("Ministral3ForCausalLM", 34, 4096, 32, 8, 128, 14336, 131072)),
}
