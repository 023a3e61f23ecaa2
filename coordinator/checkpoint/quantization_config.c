#include "coordinator/checkpoint/quantization_config.h"

#include <stdlib.h>
#include <strings.h>

#include "coordinator/checkpoint/estimate.h"
#include "coordinator/checkpoint/keys.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"
#include "coordinator/util/small_file.h"

#define MODELOPT_FILE_MAX_BYTES (16 * PL_MIB)
#define REMEDY                                                                                               \
    "use a GPTQ, AWQ, AutoRound, FP8, MXFP4, NVFP4, compressed-tensors or GGUF checkpoint, or the original " \
    "with --quantize"

static const char *const method_names[] = {
    [PL_UNQUANTISED] = "none",
    [PL_GPTQ] = "gptq",
    [PL_AWQ] = "awq",
    [PL_AUTO_ROUND] = "auto-round",
    [PL_FP8] = "fp8",
    [PL_MXFP8] = "mxfp8",
    [PL_MXFP4] = "mxfp4",
    [PL_MODELOPT] = "modelopt",
    [PL_COMPRESSED_TENSORS] = "compressed-tensors",
    [PL_GGUF] = "gguf",
};

const char *pl_method_name(pl_method_kind method) {
    return method_names[method];
}

typedef struct {
    pl_scheme *scheme;
    pl_estimate *estimate;
    const char *title; /* of the settings, for messages */
    pl_status *st;
} reader;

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

static bool text_is_among(const json_t *object, const char *key, const char *const *words) {
    while (*words && !text_is(object, key, *words)) words++;
    return *words != NULL;
}

static bool refuse(const reader *r, const json_t *object, const char *key) {
    char *value = json_dumps(json_object_get(object, key), JSON_ENCODE_ANY);
    pl_fail(r->st, PL_INVALID, "\"%s\" with \"%s\": %.60s is not supported; " REMEDY, r->title, key,
            value ? value : "null");
    free(value);
    return false;
}

static bool is_set(const json_t *object, const char *key) {
    return json_object_size(json_object_get(object, key)) > 0;
}

static bool note_group(const reader *r, uint32_t group) {
    uint32_t *groups = r->scheme->groups, i = 0;
    if (group == 0) return true;
    if (group < 16)
        return pl_fail(r->st, PL_INVALID, "groups of %u weights are not supported; " REMEDY, group);
    while (i < PL_COUNT(r->scheme->groups) && groups[i] && groups[i] != group) i++;
    if (i == PL_COUNT(r->scheme->groups))
        return pl_fail(r->st, PL_INVALID, "groups of more than %u sizes are not supported; " REMEDY, i);
    groups[i] = group;
    return true;
}

/* "Linear" is compressed-tensors' name for every matrix. */
static void estimate_listed(const reader *r, const json_t *list, pl_coding coding) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *pattern = json_string_value(json_array_get(list, i));
        if (pattern && strcmp(pattern, "Linear") == 0) {
            pl_estimate_layers(r->estimate, coding);
        } else if (pattern) {
            pl_estimate_named(r->estimate, pattern, coding);
        }
    }
}

static pl_coding fp8_coding(uint32_t group, bool byte_scales) {
    return (pl_coding){
        .bits = 8, .form = PL_FLOAT8, .scale_dtype = byte_scales ? PL_E8M0 : PL_F32, .group = group};
}

/* GPTQ, AWQ and AutoRound */

/* Changes the coding by what the settings state, for the whole model or for some modules. */
static bool read_qweight_coding(const reader *r, const json_t *q, pl_coding *coding) {
    const char *bits_key = pl_key(q, "w_bit") ? "w_bit" : "bits";
    const json_t *group = pl_key(q, pl_key(q, "q_group_size") ? "q_group_size" : "group_size");
    uint32_t bits = pl_key(q, bits_key) ? count_of(pl_key(q, bits_key)) : coding->bits;
    if (bits != 4 && (bits != 8 || r->scheme->qweight == PL_AWQ_QWEIGHT)) return refuse(r, q, bits_key);
    if (r->scheme->method == PL_AUTO_ROUND) {
        static const char *const integers[] = {"", "int", "int_sym", "int_asym", NULL};
        uint32_t input_bits = count_of(pl_key(q, "act_bits"));
        if (!text_is_among(q, "data_type", integers)) return refuse(r, q, "data_type");
        if (input_bits > 0 && input_bits < 16) return refuse(r, q, "act_bits");
        if (is_set(q, "rotation_config")) return refuse(r, q, "rotation_config");
    }
    coding->bits = (uint8_t)bits;
    if (group) coding->group = count_of(group);
    coding->reordered = r->scheme->reordered && coding->group;
    return note_group(r, coding->group);
}

/* These are AutoRound's "extra_config" and GPTQModel's "dynamic", whose keys are patterns of modules. The
 * first leaves one dense by giving it 16 bits, and the second by a minus. */
static bool read_overrides(const reader *r, json_t *overrides, pl_coding usual) {
    const char *key;
    json_t *own;
    json_object_foreach(overrides, key, own) {
        bool is_signed = (key[0] == '-' || key[0] == '+') && key[1] == ':';
        bool dense = (is_signed && key[0] == '-') || count_of(pl_key(own, "bits")) >= 16;
        if (!dense && json_object_size(own) == 0) continue; /* Qwen 3.5 so lists its head, which is dense */
        pl_coding coding = dense ? (pl_coding){0} : usual;
        if (!dense && !read_qweight_coding(r, own, &coding))
            return pl_while(r->st, "reading its \"%.100s\"", key);
        r->scheme->varies |= !dense && !pl_same_coding(coding, usual);
        pl_estimate_named(r->estimate, is_signed ? key + 2 : key, coding);
    }
    return true;
}

static bool read_qweights(const reader *r, const json_t *q) {
    pl_coding coding = {.form = PL_ZEROED, .scale_dtype = PL_F16, .group = 128};
    r->scheme->reordered = json_is_true(json_object_get(q, "desc_act"));
    if (!read_qweight_coding(r, q, &coding)) return false;
    r->scheme->bits = coding.bits;
    pl_estimate_layers(r->estimate, coding);
    return read_overrides(r, pl_key(q, "dynamic"), coding) &&
           read_overrides(r, pl_key(q, "extra_config"), coding);
}

static bool read_gptq_or_awq(const reader *r, const json_t *q) {
    pl_scheme *s = r->scheme;
    const bool awq = s->method == PL_AWQ;
    const char *key = awq                                       ? "version"
                      : json_object_get(q, "checkpoint_format") ? "checkpoint_format"
                                                                : "format";
    bool is_gptq_v2 = !awq && text_is(q, key, "gptq_v2");
    if (!text_is(q, key, "") && !text_is(q, key, awq ? "gemm" : "gptq") && !is_gptq_v2)
        return refuse(r, q, key);
    if (json_is_true(json_object_get(q, "is_marlin_format"))) return refuse(r, q, "is_marlin_format");
    if (json_is_string(json_object_get(q, "rotation"))) return refuse(r, q, "rotation");
    s->qweight = awq ? PL_AWQ_QWEIGHT : PL_GPTQ_QWEIGHT;
    s->zeros_less_one = !awq && !is_gptq_v2;
    return read_qweights(r, q);
}

/* Its own layout is that of GPTQ's version 2. */
static bool read_auto_round(const reader *r, const json_t *q) {
    static const char *const gptq[] = {"", "auto", "auto_round:auto_gptq", "auto_round:gptq", NULL};
    static const char *const own[] = {"auto_round", "auto_round:gptqmodel", NULL};
    static const char *const awq[] = {"auto_round:auto_awq", "auto_round:awq", NULL};
    const char *key =
        pl_key(q, "packing_format") ? "packing_format" : "backend"; /* as it was called at first */
    pl_scheme *s = r->scheme;
    s->zeros_less_one = text_is_among(q, key, gptq);
    s->qweight = text_is_among(q, key, awq) ? PL_AWQ_QWEIGHT : PL_GPTQ_QWEIGHT;
    if (s->qweight == PL_GPTQ_QWEIGHT && !s->zeros_less_one && !text_is_among(q, key, own))
        return refuse(r, q, key);
    if (is_set(q, "spinquant_config")) return refuse(r, q, "spinquant_config");
    return read_qweights(r, q);
}

/* FP8 and MXFP4, as transformers has them */

static void read_block_size(const reader *r, const json_t *block, uint32_t *group) {
    if (json_array_size(block) != 2) return;
    r->scheme->block_rows = count_of(json_array_get(block, 0));
    *group = count_of(json_array_get(block, 1));
}

/* Experts may be in MXFP4, as MiMo's "store_dtype" and DeepSeek's "expert_dtype" say. */
static bool read_fp8(const reader *r, const json_t *q, const json_t *root) {
    static const char *const formats[] = {"", "e4m3", "float8_e4m3fn", NULL};
    static const char *const scale_formats[] = {"", "float", "ue8m0", NULL};
    static const char *const fp8[] = {"", "fp8", NULL}, *const fp4[] = {"fp4", "mxfp4", NULL};
    const bool mx = r->scheme->method == PL_MXFP8;
    uint32_t group = mx ? 32 : 0;
    if (!text_is_among(q, "fmt", formats)) return refuse(r, q, "fmt");
    if (!text_is_among(q, "scale_fmt", scale_formats)) return refuse(r, q, "scale_fmt");
    read_block_size(r, json_object_get(q, "weight_block_size"), &group);
    pl_estimate_layers(r->estimate, fp8_coding(group, mx || text_is(q, "scale_fmt", "ue8m0")));

    const char *key = pl_key(q, "store_dtype") ? "store_dtype" : "expert_dtype";
    const json_t *holder = pl_key(q, key) ? q : root;
    r->scheme->has_fp4 = text_is_among(holder, key, fp4);
    if (!r->scheme->has_fp4 && !text_is_among(holder, key, fp8)) return refuse(r, holder, key);
    if (pl_key(q, "mxfp4_block_size") && count_of(pl_key(q, "mxfp4_block_size")) != pl_mxfp4_coding().group)
        return refuse(r, q, "mxfp4_block_size");
    if (r->scheme->has_fp4) pl_estimate_experts(r->estimate, pl_mxfp4_coding());
    return note_group(r, group);
}

static bool read_mxfp4(const reader *r) {
    r->scheme->has_fp4 = true;
    pl_estimate_experts(r->estimate, pl_mxfp4_coding());
    return true;
}

/* compressed-tensors */

static bool read_weights(const reader *r, const json_t *weights, pl_coding *coding) {
    uint32_t bits = count_of(json_object_get(weights, "num_bits"));
    uint32_t group = count_of(json_object_get(weights, "group_size"));
    bool is_float = text_is(weights, "type", "float"),
         zeroed = json_is_false(json_object_get(weights, "symmetric"));
    if (bits != 8 && bits != 4) return refuse(r, weights, "num_bits");
    if (is_float && zeroed) return refuse(r, weights, "symmetric");
    if (is_float && bits == 4) {
        r->scheme->has_fp4 = true;
        *coding = group == pl_nvfp4_coding().group ? pl_nvfp4_coding() : pl_mxfp4_coding();
        return group == coding->group || refuse(r, weights, "group_size");
    }
    if (text_is(weights, "strategy", "tensor_group")) return refuse(r, weights, "strategy");
    r->scheme->has_4_bits |= bits == 4;
    read_block_size(r, json_object_get(weights, "block_structure"), &group);
    bool reordered = text_is(weights, "actorder", "group") || text_is(weights, "actorder", "dynamic") ||
                     json_is_true(json_object_get(weights, "actorder"));
    *coding = is_float ? fp8_coding(group, text_is(weights, "scale_dtype", "torch.uint8"))
                       : (pl_coding){.bits = (uint8_t)bits,
                                     .form = zeroed ? PL_ZEROED : PL_CENTRED,
                                     .scale_dtype = PL_F16,
                                     .group = group};
    coding->reordered = reordered && group;
    return note_group(r, group);
}

static bool quantises_weights(const json_t *q) {
    const char *name;
    json_t *group;
    json_object_foreach(json_object_get(q, "config_groups"), name, group) {
        if (is_set(group, "weights")) return true;
    }
    return false;
}

/* A group for every matrix yields to one that names its modules, so it takes the first turn. */
static bool read_config_groups(const reader *r, json_t *groups) {
    for (int turn = 0; turn < 2; turn++) {
        const char *name;
        json_t *group;
        json_object_foreach(groups, name, group) {
            const json_t *targets = json_object_get(group, "targets");
            const char *first = json_string_value(json_array_get(targets, 0));
            bool is_general = !first || strcmp(first, "Linear") == 0;
            pl_coding coding = {0};
            if (is_general != (turn == 0) || !is_set(group, "weights")) continue;
            if (!read_weights(r, json_object_get(group, "weights"), &coding)) return false;
            if (!first) pl_estimate_layers(r->estimate, coding);
            estimate_listed(r, targets, coding);
        }
    }
    return true;
}

static bool read_compressed_tensors(const reader *r, const json_t *q) {
    static const char *const formats[] = {"pack-quantized",       "int-quantized",   "float-quantized",
                                          "naive-quantized",      "mixed-precision", "nvfp4-pack-quantized",
                                          "mxfp4-pack-quantized", "mxfp8-quantized", NULL};
    const json_t *sparsity = json_object_get(q, "sparsity_config");
    if (is_set(q, "sparsity_config") && !text_is(sparsity, "format", "dense"))
        return refuse(r, sparsity, "format");
    if (is_set(q, "transform_config")) return refuse(r, q, "transform_config");
    if (r->scheme->cache != PL_NO_CACHE_SCHEME && !quantises_weights(q))
        return true; /* only the cache has been calibrated */
    if (!text_is_among(q, "format", formats)) return refuse(r, q, "format");
    return read_config_groups(r, json_object_get(q, "config_groups"));
}

/* ModelOpt */

/* The names also say how activations were rounded, which changes nothing here. */
static bool read_algorithm(const reader *r, const json_t *q, pl_coding *coding) {
    static const char *const fp8[] = {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", NULL};
    static const char *const nvfp4[] = {"NVFP4", "W4A16_NVFP4", NULL};
    static const char *const mxfp4[] = {"MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8", NULL};
    const uint32_t group = count_of(pl_key(q, "group_size"));
    if (text_is_among(q, "quant_algo", fp8)) {
        *coding = fp8_coding(0, false);
    } else if (text_is(q, "quant_algo", "FP8_PB_WO")) {
        *coding = fp8_coding(group ? group : 128, false);
        r->scheme->block_rows = coding->group;
    } else if (text_is(q, "quant_algo", "MXFP8")) {
        *coding = fp8_coding(32, true);
    } else if (text_is_among(q, "quant_algo", nvfp4) || text_is_among(q, "quant_algo", mxfp4)) {
        *coding = text_is_among(q, "quant_algo", nvfp4) ? pl_nvfp4_coding() : pl_mxfp4_coding();
        r->scheme->has_fp4 = true;
        return group == 0 || group == coding->group || refuse(r, q, "group_size");
    } else {
        return refuse(r, q, "quant_algo");
    }
    return note_group(r, coding->group);
}

static bool read_modelopt(const reader *r, const json_t *q) {
    pl_coding coding = {0};
    if (r->scheme->cache != PL_NO_CACHE_SCHEME && !pl_key(q, "quant_algo"))
        return true; /* only the cache has been calibrated */
    if (!text_is(q, "quant_algo", "MIXED_PRECISION")) {
        if (!read_algorithm(r, q, &coding)) return false;
        pl_estimate_layers(r->estimate, coding);
        return true;
    }
    if (!is_set(q, "quantized_layers")) return refuse(r, q, "quantized_layers");
    const char *module;
    json_t *own;
    json_object_foreach(json_object_get(q, "quantized_layers"), module, own) {
        if (!read_algorithm(r, own, &coding)) return pl_while(r->st, "reading its \"%.100s\"", module);
        pl_estimate_named(r->estimate, module, coding);
    }
    return true;
}

/* All methods */

static pl_cache_scheme cache_scheme_of(const json_t *q) {
    const json_t *cache = json_object_get(q, "kv_cache_scheme");
    if (pl_key(q, "kv_cache_quant_algo") || json_is_string(cache)) { /* as ModelOpt has it */
        const char *key = json_is_string(cache) ? "kv_cache_scheme" : "kv_cache_quant_algo";
        if (text_is(q, key, "none")) return PL_NO_CACHE_SCHEME;
        return text_is(q, key, "FP8") ? PL_FP8_CACHE_SCHEME : PL_OTHER_CACHE_SCHEME;
    }
    if (!is_set(q, "kv_cache_scheme")) return PL_NO_CACHE_SCHEME;
    bool is_fp8 = text_is(cache, "type", "float") && count_of(json_object_get(cache, "num_bits")) == 8 &&
                  !json_is_false(json_object_get(cache, "symmetric"));
    bool is_by_head = text_is(cache, "strategy", "") || text_is(cache, "strategy", "tensor") ||
                      text_is(cache, "strategy", "attn_head");
    return is_fp8 && is_by_head ? PL_FP8_CACHE_SCHEME : PL_OTHER_CACHE_SCHEME;
}

static pl_method_kind method_of(const json_t *q) {
    for (pl_method_kind method = PL_GPTQ; method < PL_GGUF; method++)
        if (text_is(q, "quant_method", pl_method_name(method))) return method;
    if (text_is(q, "quant_method", "") && pl_key(q, "quant_algo")) return PL_MODELOPT;
    if (text_is(q, "quant_method", "modelopt_fp4")) return PL_MODELOPT;
    return text_is(q, "quant_method", "fbgemm_fp8") ? PL_FP8 : PL_UNQUANTISED;
}

static bool read_method(const reader *r, const json_t *q, const json_t *root) {
    switch (r->scheme->method) {
    case PL_GPTQ:
    case PL_AWQ: return read_gptq_or_awq(r, q);
    case PL_AUTO_ROUND: return read_auto_round(r, q);
    case PL_FP8:
    case PL_MXFP8: return read_fp8(r, q, root);
    case PL_MXFP4: return read_mxfp4(r);
    case PL_MODELOPT: return read_modelopt(r, q);
    case PL_COMPRESSED_TENSORS: return read_compressed_tensors(r, q);
    default:
        if (!text_is(q, "quant_method", "")) return refuse(r, q, "quant_method");
        return pl_fail(
            r->st, PL_INVALID,
            "a \"quantization_config\" without \"quant_method\", as MLX and early bitsandbytes write "
            "it, is not supported; " REMEDY);
    }
}

/* The config's scheme has its method already. */
static bool read_settings(const json_t *q, const char *title, const json_t *root, pl_config *config,
                          pl_status *st) {
    static const char *const exclusions[] = {"modules_to_not_convert", "ignored_layers", "ignore",
                                             "exclude_modules"};
    const reader r = {
        .scheme = &config->scheme, .estimate = pl_estimate_create(config, st), .title = title, .st = st};
    if (!r.estimate) return false;
    r.scheme->cache = cache_scheme_of(q);
    bool ok = read_method(&r, q, root);
    for (size_t i = 0; ok && i < PL_COUNT(exclusions); i++)
        estimate_listed(&r, json_object_get(q, exclusions[i]), (pl_coding){0});
    pl_estimate_finish(r.estimate, &config->codings);
    return ok;
}

static bool read_modelopt_file(const char *path, pl_config *config, pl_status *st) {
    json_t *file = pl_json_read_object(path, MODELOPT_FILE_MAX_BYTES, st);
    if (!file) return false;
    const json_t *q = pl_key(file, "quantization") ? pl_key(file, "quantization") : file;
    config->scheme.method = PL_MODELOPT;
    bool ok = read_settings(q, "quantization", NULL, config, st) || pl_while(st, "reading %s", path);
    json_decref(file);
    return ok;
}

bool pl_scheme_read(const pl_source *source, const json_t *root, pl_config *config, pl_status *st) {
    const json_t *q = pl_key(root, "quantization_config");
    config->scheme.method = method_of(q);
    char path[PATH_MAX];
    if (!pl_path_format(path, st, "%s/" PL_MODELOPT_FILE, source->folder)) return false;
    /* If the configuration has another name, the files beside it may be of another model. */
    if ((!q || config->scheme.method == PL_MODELOPT) &&
        pl_path_ends_with(source->config_path, "/config.json") && pl_file_exists(path))
        return read_modelopt_file(path, config, st);
    return !q || read_settings(q, "quantization_config", root, config, st);
}
