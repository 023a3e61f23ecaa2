#include "coordinator/checkpoint/gguf/architectures.h"

#include <string.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/keys.h"

/* Rows of one name are neighbours. */
/* clang-format off */
static const pl_gguf_architecture architectures[] = {
    {.name = "llama",          .model_type = "llama", .adjacent_rope = true},
    {.name = "llama",          .model_type = "mixtral", .has_experts = true, .adjacent_rope = true},
    {.name = "mistral3",       .model_type = "ministral3", .adjacent_rope = true},
    {.name = "qwen2",          .model_type = "qwen2"},
    {.name = "qwen2moe",       .model_type = "qwen2_moe", .has_experts = true},
    {.name = "qwen3",          .model_type = "qwen3"},
    {.name = "qwen3moe",       .model_type = "qwen3_moe", .has_experts = true},
    {.name = "qwen3next",      .model_type = "qwen3_next", .has_experts = true},
    {.name = "qwen35",         .model_type = "qwen3_5_text", .sections_in_turn = true, .tiled_heads = true},
    {.name = "qwen35moe",      .model_type = "qwen3_5_moe_text", .has_experts = true, .sections_in_turn = true,
                               .tiled_heads = true},
    {.name = "phi2",           .model_type = "phi"},
    {.name = "phi3",           .model_type = "phi3"},
    {.name = "glm4",           .model_type = "glm4"},
    {.name = "glm4moe",        .model_type = "glm4_moe", .has_experts = true},
    {.name = "gpt-oss",        .model_type = "gpt_oss", .has_experts = true},
    {.name = "minimax-m2",     .model_type = "minimax_m2", .has_experts = true},
    {.name = "mimo2",          .model_type = "mimo_v2_flash", .has_experts = true},
    {.name = "nemotron_h",     .model_type = "nemotron_h"},
    {.name = "nemotron_h_moe", .model_type = "nemotron_h", .has_experts = true},
    {.name = "gemma2",         .model_type = "gemma2"},
    {.name = "gemma3",         .model_type = "gemma3_text"},
    {.name = "gemma4",         .model_type = "gemma4_text"},
    {.name = "gemma4",         .model_type = "gemma4_text", .has_experts = true},
    {.name = "gpt2",           .model_type = "gpt2"},
};
/* clang-format on */

static void fail_unknown(const char *name, pl_status *st) {
    pl_buffer supported = {0};
    for (size_t i = 0; i < PL_COUNT(architectures); i++)
        if (i == 0 || strcmp(architectures[i].name, architectures[i - 1].name) != 0)
            pl_buffer_printf(&supported, "%s%s", i ? ", " : "", architectures[i].name);
    pl_fail_unsupported("architecture", name, &supported, st);
}

const pl_gguf_architecture *pl_gguf_find_architecture(const pl_gguf_section *s, pl_status *st) {
    bool has_experts = pl_gguf_count(s, "expert_count") > 0, known = false;
    for (const pl_gguf_architecture *a = architectures; a < architectures + PL_COUNT(architectures); a++) {
        if (strcmp(s->prefix, a->name) != 0) continue;
        if (has_experts == a->has_experts) return a;
        known = true;
    }
    if (known) {
        pl_gguf_refuse(s, "expert_count", "in this architecture", st);
    } else {
        fail_unknown(s->prefix, st);
    }
    return NULL;
}

const pl_family *pl_gguf_family(const pl_gguf_architecture *a) {
    size_t i = 0;
    while (i < pl_family_count && strcmp(pl_families[i].model_type, a->model_type) != 0) i++;
    PL_ASSERT(i < pl_family_count);
    return &pl_families[i];
}
