/* generation.c: end tokens and sampling defaults, from generation_config.json, config.json or a GGUF file. */
#include "coordinator/checkpoint/generation.h"

#include <math.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/keys.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"

#define MAX_FILE_BYTES (16 * PL_MIB)

bool pl_add_end_token(pl_config *c, int64_t id, pl_status *st) {
    if (id < 0 || id >= c->model.vocab) return true;
    for (uint32_t i = 0; i < c->end_token_count; i++)
        if (c->end_tokens[i] == id) return true;
    if (c->end_token_count == PL_MAX_END_TOKENS)
        return pl_fail(st, PL_INVALID, "the model has more than %d end tokens; shorten \"eos_token_id\"",
                       PL_MAX_END_TOKENS);
    c->end_tokens[c->end_token_count++] = (int32_t)id;
    return true;
}

static bool read_end_token(const json_t *value, pl_config *c, pl_status *st) {
    if (!pl_is_whole(value)) return pl_fail_key_type("eos_token_id", "a token id, or a list of them", st);
    return fabs(json_number_value(value)) > INT32_MAX ||
           pl_add_end_token(c, (int64_t)json_number_value(value), st);
}

static bool read_end_tokens(const json_t *settings, pl_config *c, pl_status *st) {
    const json_t *value = pl_key(settings, "eos_token_id");
    if (value && !json_is_array(value)) return read_end_token(value, c, st);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!read_end_token(json_array_get(value, i), c, st)) return false;
    return true;
}

static double *default_of(pl_sampling_defaults *d, const pl_sampling_option *o) {
    return &d->numbers[o - pl_sampling_options];
}

/* Publishers write the value that a range excludes, such as a top_p of 0, to mean no default. */
static bool set_default(pl_sampling_defaults *d, const pl_sampling_option *o, double value, pl_status *st) {
    if (o->excludes_low && value == o->low) return true;
    *default_of(d, o) = value;
    return (isfinite(value) && pl_sampling_in_range(o, value)) ||
           pl_fail(st, PL_INVALID, "%s must be a number %s%s; correct it, or remove it",
                   o->generation_config_key, isfinite(o->high) ? "" : "of ", pl_sampling_range_text(o).text);
}

static void clear_defaults(pl_sampling_defaults *d) {
    for (size_t i = 0; i < PL_COUNT(d->numbers); i++) d->numbers[i] = NAN;
}

static bool add_stop_string(const json_t *value, pl_sampling_defaults *d, pl_status *st) {
    size_t size = json_string_length(value);
    if (size == 0 || size >= sizeof d->stop_strings[0] || strlen(json_string_value(value)) < size ||
        d->stop_string_count == PL_COUNT(d->stop_strings))
        return pl_fail(
            st, PL_INVALID,
            "\"stop_strings\" must be up to %zu strings of 1 to %zu bytes; correct it, or remove it",
            PL_COUNT(d->stop_strings), sizeof d->stop_strings[0] - 1);
    memcpy(d->stop_strings[d->stop_string_count++], json_string_value(value), size + 1);
    return true;
}

static bool read_stop_strings(const json_t *value, pl_sampling_defaults *d, pl_status *st) {
    if (!json_is_array(value)) return add_stop_string(value, d, st);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!add_stop_string(json_array_get(value, i), d, st)) return false;
    return true;
}

typedef enum { ALWAYS, IF_SAMPLING, IF_GREEDY } condition; /* as transformers decides, by "do_sample" */

/* The keys of transformers' GenerationConfig that change its answer in a way that no request can ask for. A
 * number from `least` to `most` changes nothing, nor does null, false or an empty list. The keys that are
 * neither here nor read below are about speed, the form of the result, or beams; or else, like "max_length"
 * and "num_return_sequences", they only say how much a caller wants, which each request says for itself. */
static const struct {
    const char *key;
    double least, most;
    condition when;
} unsupported_keys[] = {
/* clang-format off */
#define UNLESS(name, from, to, applies) {.key = (name), .least = (from), .most = (to), .when = (applies)}
#define IF_SET(name) UNLESS(name, NAN, NAN, ALWAYS)
    UNLESS("num_beams", 1, 1, ALWAYS),
    UNLESS("penalty_alpha", 0, 0, IF_GREEDY),
    UNLESS("typical_p", 1, INFINITY, IF_SAMPLING),
    UNLESS("epsilon_cutoff", 0, 0, IF_SAMPLING),
    UNLESS("eta_cutoff", 0, 0, IF_SAMPLING),
    UNLESS("top_h", NAN, NAN, IF_SAMPLING),
    UNLESS("min_length", 0, 1, ALWAYS), /* it counts the prompt, which has a token */
    UNLESS("min_new_tokens", 0, 0, ALWAYS),
    UNLESS("no_repeat_ngram_size", 0, 0, ALWAYS),
    UNLESS("encoder_no_repeat_ngram_size", 0, 0, ALWAYS),
    UNLESS("encoder_repetition_penalty", 1, 1, ALWAYS),
    UNLESS("guidance_scale", 1, 1, ALWAYS),
    IF_SET("bad_words_ids"), IF_SET("begin_suppress_tokens"),
    IF_SET("constraints"), IF_SET("dola_layers"), IF_SET("exponential_decay_length_penalty"),
    IF_SET("force_words_ids"), IF_SET("forced_bos_token_id"), IF_SET("forced_eos_token_id"),
    IF_SET("max_time"), IF_SET("sequence_bias"), IF_SET("suppress_tokens"), IF_SET("token_healing"),
    IF_SET("watermarking_config"),
    /* clang-format on */
};

static const char *find_unsupported(const json_t *settings, bool samples) {
    for (size_t i = 0; i < PL_COUNT(unsupported_keys); i++) {
        const json_t *value = pl_key(settings, unsupported_keys[i].key);
        double number = json_is_number(value) ? json_number_value(value) : NAN;
        bool neutral = !value || json_is_false(value) ||
                       (json_is_array(value) && json_array_size(value) == 0) ||
                       (number >= unsupported_keys[i].least && number <= unsupported_keys[i].most);
        if (!neutral && unsupported_keys[i].when != (samples ? IF_GREEDY : IF_SAMPLING))
            return unsupported_keys[i].key;
    }
    return NULL;
}

/* transformers is greedy unless "do_sample" is true. Here only an explicit false makes it greedy, because
 * most publishers do not set it, and a client that sends no temperature expects OpenAI's default. */
static bool read_sampling(const json_t *settings, pl_sampling_defaults *d, pl_status *st) {
    bool samples = false;
    if (!pl_read_flag(settings, "do_sample", &samples, st)) return false;
    clear_defaults(d);
    PL_EACH_SAMPLING_OPTION(o) {
        const json_t *value = pl_key(settings, o->generation_config_key);
        if (!value) continue;
        double number = json_is_number(value) ? json_number_value(value) : NAN;
        bool ok =
            o->kind == PL_SAMPLING_STRINGS ? read_stop_strings(value, d, st) : set_default(d, o, number, st);
        if (!ok) return false;
    }
    if (json_is_false(pl_key(settings, "do_sample"))) *default_of(d, pl_sampling_find("temperature")) = 0;
    d->do_sample = samples;
    d->unsupported_key = find_unsupported(settings, samples);
    return true;
}

static bool read_model_end_tokens(const json_t *root, pl_config *c, pl_status *st) {
    const json_t *section = pl_key(root, c->family->section);
    return read_end_tokens(pl_key(root, "eos_token_id") ? root : section, c, st);
}

/* Models from before generation_config.json keep the same settings in config.json. */
static bool read_from_config(const json_t *root, pl_config *c, pl_status *st) {
    return read_model_end_tokens(root, c, st) && read_sampling(root, &c->sampling, st);
}

static bool read_own_file(const char *path, pl_config *c, pl_status *st) {
    json_t *settings = pl_json_read_object(path, MAX_FILE_BYTES, st);
    if (!settings) return false;
    bool ok = (read_end_tokens(settings, c, st) && read_sampling(settings, &c->sampling, st)) ||
              pl_while(st, "reading %s", path);
    json_decref(settings);
    return ok;
}

bool pl_generation_read_folder(const pl_source *source, const json_t *root, pl_config *c, pl_status *st) {
    char path[PATH_MAX];
    if (!pl_path_format(path, st, "%s/generation_config.json", source->folder)) return false;
    /* If the configuration has another name, the files beside it may be of another model. */
    c->sampling.has_own_file = pl_path_ends_with(source->config_path, "/config.json") && pl_file_exists(path);
    if (c->sampling.has_own_file && !read_own_file(path, c, st)) return false;
    /* If that file names no end token, config.json's are used. transformers would never stop. */
    bool ok = c->sampling.has_own_file ? c->end_token_count > 0 || read_model_end_tokens(root, c, st)
                                       : read_from_config(root, c, st);
    return ok || pl_while(st, "reading %s", source->config_path);
}

/* The repetition penalty here covers the whole text, so a shorter penalty_last_n cannot be followed. */
static const char *find_unsupported_in_gguf(const pl_gguf_section *general, bool penalises,
                                            const pl_model *m) {
    double span = pl_gguf_number(general, "sampling.penalty_last_n");
    if (penalises && span > 0 && span < m->max_positions) return "general.sampling.penalty_last_n";
    if (pl_gguf_number(general, "sampling.mirostat") != 0) return "general.sampling.mirostat";
    if (pl_gguf_number(general, "sampling.xtc_probability") != 0) return "general.sampling.xtc_probability";
    return pl_gguf_value(general, "sampling.sequence") ? "general.sampling.sequence" : NULL;
}

/* In llama.cpp a negative value, or a probability above 1, turns a sampler off or makes it greedy. */
static double gguf_default(const pl_gguf_section *general, const pl_sampling_option *o) {
    double value = fmax(pl_gguf_number(general, o->gguf_key), 0);
    return o->high == 1 ? fmin(value, 1) : value;
}

bool pl_generation_read_gguf(const pl_gguf_section *general, pl_config *c, pl_status *st) {
    pl_sampling_defaults *d = &c->sampling;
    const pl_sampling_option *penalty = pl_sampling_find("repetition_penalty");
    bool penalises = pl_gguf_number(general, "sampling.penalty_last_n") != 0 &&
                     pl_gguf_number(general, penalty->gguf_key) != 1;
    clear_defaults(d);
    PL_EACH_SAMPLING_OPTION(o) {
        bool applies = o->gguf_key && pl_gguf_value(general, o->gguf_key) && (o != penalty || penalises);
        if (applies && !set_default(d, o, gguf_default(general, o), st)) return false;
    }
    d->unsupported_key = find_unsupported_in_gguf(general, penalises, &c->model);
    return true;
}

bool pl_generation_check(const pl_source *source, const pl_config *c, pl_status *st) {
    const pl_sampling_defaults *d = &c->sampling;
    return !d->unsupported_key ||
           pl_fail(
               st, PL_INVALID,
               "\"%s\" in %s%s is not supported; remove it, or serve without the model's sampling defaults, "
               "with --generation-config none",
               d->unsupported_key, d->has_own_file ? source->folder : source->config_path,
               d->has_own_file ? "/generation_config.json" : "");
}
