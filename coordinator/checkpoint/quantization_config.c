#include "coordinator/checkpoint/quantization_config.h"

#include <stdlib.h>
#include <strings.h>

#define REMEDY                                                                                               \
    "use a GPTQ, AWQ, FP8, compressed-tensors or GGUF checkpoint of 4 or 8 bits, or the original with "      \
    "--quantize"

const char *pl_method_name(pl_method_kind method) {
    static const char *const names[] = {
        [PL_UNQUANTISED] = "none",
        [PL_GPTQ] = "gptq",
        [PL_AWQ] = "awq",
        [PL_FP8] = "fp8",
        [PL_COMPRESSED_TENSORS] = "compressed-tensors",
        [PL_GGUF] = "gguf",
    };
    return names[method];
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool text_is(const json_t *object, const char *key, const char *word) {
    return strcasecmp(text_at(object, key), word) == 0;
}

/* Returns 0 for anything but a positive count. Files write -1 for a group that is a whole row. */
static uint32_t count_of(const json_t *value) {
    double number = json_number_value(value);
    return number >= 1 && number <= UINT32_MAX ? (uint32_t)number : 0;
}

static bool refuse(const json_t *object, const char *key, pl_status *st) {
    char *value = json_dumps(json_object_get(object, key), JSON_ENCODE_ANY);
    pl_fail(st, PL_INVALID, "\"quantization_config\" with \"%s\": %.60s is not supported; " REMEDY, key,
            value ? value : "null");
    free(value);
    return false;
}

static bool is_set(const json_t *object, const char *key) {
    return json_object_size(json_object_get(object, key)) > 0;
}

static bool read_gptq_or_awq(const json_t *q, pl_scheme *s, pl_coding *estimate, pl_status *st) {
    const char *bits_key = json_object_get(q, "w_bit") ? "w_bit" : "bits";
    const char *format_key = s->method == PL_AWQ                       ? "version"
                             : json_object_get(q, "checkpoint_format") ? "checkpoint_format"
                                                                       : "format";
    const json_t *group =
        json_object_get(q, json_object_get(q, "q_group_size") ? "q_group_size" : "group_size");
    uint32_t bits = count_of(json_object_get(q, bits_key));
    if (bits != 4 && (bits != 8 || s->method == PL_AWQ)) return refuse(q, bits_key, st);
    bool is_gptq_v2 = s->method == PL_GPTQ && text_is(q, format_key, "gptq_v2");
    if (!text_is(q, format_key, "") && !text_is(q, format_key, s->method == PL_AWQ ? "gemm" : "gptq") &&
        !is_gptq_v2)
        return refuse(q, format_key, st);
    if (json_is_true(json_object_get(q, "is_marlin_format"))) return refuse(q, "is_marlin_format", st);
    if (json_is_string(json_object_get(q, "rotation"))) return refuse(q, "rotation", st);
    s->bits = (uint8_t)bits;
    s->group = group ? count_of(group) : 128;
    s->reordered = json_is_true(json_object_get(q, "desc_act"));
    s->zeros_less_one = s->method == PL_GPTQ && !is_gptq_v2;
    *estimate = (pl_coding){.bits = s->bits,
                            .form = PL_ZEROED,
                            .scale_dtype = PL_F16,
                            .reordered = s->reordered && s->group,
                            .group = s->group};
    return true;
}

static void read_block_size(const json_t *block, pl_scheme *s) {
    if (json_array_size(block) != 2) return;
    s->block_rows = count_of(json_array_get(block, 0));
    s->group = count_of(json_array_get(block, 1));
}

static bool read_weights(const json_t *weights, pl_scheme *s, pl_coding *estimate, pl_status *st) {
    uint32_t bits = count_of(json_object_get(weights, "num_bits"));
    bool is_float = text_is(weights, "type", "float"),
         zeroed = json_is_false(json_object_get(weights, "symmetric"));
    if (bits != 8 && (bits != 4 || is_float)) return refuse(weights, "num_bits", st);
    if (text_is(weights, "strategy", "tensor_group")) return refuse(weights, "strategy", st);
    if (is_float && zeroed) return refuse(weights, "symmetric", st);
    s->has_4_bits |= bits == 4;
    s->group = count_of(json_object_get(weights, "group_size"));
    read_block_size(json_object_get(weights, "block_structure"), s);
    bool reordered = text_is(weights, "actorder", "group") || text_is(weights, "actorder", "dynamic") ||
                     json_is_true(json_object_get(weights, "actorder"));
    uint8_t integer_form = zeroed ? PL_ZEROED : PL_CENTRED;
    *estimate = (pl_coding){.bits = (uint8_t)bits,
                            .form = is_float ? PL_FLOAT8 : integer_form,
                            .scale_dtype = is_float ? PL_F32 : PL_F16,
                            .reordered = reordered && s->group,
                            .group = s->group};
    return true;
}

static pl_cache_scheme cache_scheme_of(const json_t *q) {
    const json_t *cache = json_object_get(q, "kv_cache_scheme");
    if (!is_set(q, "kv_cache_scheme")) return PL_NO_CACHE_SCHEME;
    bool is_fp8 = text_is(cache, "type", "float") && count_of(json_object_get(cache, "num_bits")) == 8 &&
                  !json_is_false(json_object_get(cache, "symmetric"));
    bool is_by_head = text_is(cache, "strategy", "") || text_is(cache, "strategy", "tensor") ||
                      text_is(cache, "strategy", "attn_head");
    return is_fp8 && is_by_head ? PL_FP8_CACHE_SCHEME : PL_OTHER_CACHE_SCHEME;
}

static bool quantises_weights(const json_t *q) {
    const char *name;
    json_t *group;
    json_object_foreach(json_object_get(q, "config_groups"), name, group) {
        if (is_set(group, "weights")) return true;
    }
    return false;
}

static bool read_compressed_tensors(const json_t *q, pl_scheme *s, pl_coding *estimate, pl_status *st) {
    const json_t *sparsity = json_object_get(q, "sparsity_config");
    if (is_set(q, "sparsity_config") && !text_is(sparsity, "format", "dense"))
        return refuse(sparsity, "format", st);
    if (is_set(q, "transform_config")) return refuse(q, "transform_config", st);
    if (s->cache != PL_NO_CACHE_SCHEME && !quantises_weights(q)) {
        *estimate = (pl_coding){0}; /* only the cache has been calibrated */
        return true;
    }
    static const char *const formats[] = {"pack-quantized", "int-quantized", "float-quantized",
                                          "naive-quantized", "mixed-precision"};
    bool known = false;
    for (size_t i = 0; i < PL_COUNT(formats); i++) known |= text_is(q, "format", formats[i]);
    if (!known) return refuse(q, "format", st);
    const char *name;
    json_t *group;
    json_object_foreach(json_object_get(q, "config_groups"), name, group) {
        if (is_set(group, "weights") && !read_weights(json_object_get(group, "weights"), s, estimate, st))
            return false;
    }
    return true;
}

static pl_method_kind method_of(const json_t *q) {
    static const pl_method_kind methods[] = {PL_GPTQ, PL_AWQ, PL_FP8, PL_COMPRESSED_TENSORS};
    for (size_t i = 0; i < PL_COUNT(methods); i++)
        if (text_is(q, "quant_method", pl_method_name(methods[i]))) return methods[i];
    return text_is(q, "quant_method", "fbgemm_fp8") ? PL_FP8 : PL_UNQUANTISED;
}

bool pl_scheme_read(const json_t *root, pl_config *config, pl_status *st) {
    const json_t *q = json_object_get(root, "quantization_config");
    if (!q || json_is_null(q)) return true;
    if (text_is(q, "quant_method", ""))
        return pl_fail(st, PL_INVALID,
                       "a \"quantization_config\" without \"quant_method\", as ModelOpt, MLX and early "
                       "bitsandbytes write it, is not supported; " REMEDY);
    pl_scheme *s = &config->scheme;
    s->method = method_of(q);
    if (s->method == PL_UNQUANTISED) return refuse(q, "quant_method", st);
    s->cache = cache_scheme_of(q);

    read_block_size(json_object_get(q, "weight_block_size"), s);
    pl_coding estimate = {.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = s->group};
    if (s->method == PL_COMPRESSED_TENSORS && !read_compressed_tensors(q, s, &estimate, st)) return false;
    if ((s->method == PL_GPTQ || s->method == PL_AWQ) && !read_gptq_or_awq(q, s, &estimate, st)) return false;
    if (estimate.group > 0 && estimate.group < 16)
        return pl_fail(st, PL_INVALID, "groups of %u weights are not supported; " REMEDY, estimate.group);
    if (estimate.bits) pl_codings_set_layers(&config->codings, &config->model, estimate);
    return true;
}
