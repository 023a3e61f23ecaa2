#include "coordinator/api/form.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "coordinator/api/frontend.h"
#include "coordinator/api/unsupported.h"
#include "coordinator/text/folder.h"
#include "coordinator/util/json_number.h"

/* Names are handled as C strings, in which such a name would pass for a shorter one. */
static bool has_name_with_nul(json_t *object) {
    const char *name;
    size_t size;
    json_t *value;
    json_object_keylen_foreach(object, name, size, value) {
        if (strlen(name) < size) return true;
    }
    return false;
}

pl_form pl_form_open(json_t *object, bool lenient, pl_scratch *scratch, pl_status *st) {
    pl_form f = {.lenient = lenient, .scratch = scratch, .st = st};
    if (json_object_size(object) > PL_MAX_FIELDS) {
        pl_fail(st, PL_INVALID, "the request has %zu fields, but may have at most %d",
                json_object_size(object), PL_MAX_FIELDS);
    } else if (has_name_with_nul(object)) {
        pl_fail(st, PL_INVALID, "the name of a field holds a NUL character; remove it");
    } else if (pl_form_ok(&f)) {
        f.unread = object ? json_copy(object) : json_object();
        if (!f.unread) pl_fail_memory(st);
    }
    return f;
}

bool pl_form_refuse(pl_form *f, const char *name, const char *expected) {
    return pl_form_ok(f) && pl_fail(f->st, PL_INVALID, "%s must be %s", name, expected);
}

void *pl_form_take(pl_form *f, size_t count, size_t item_bytes) {
    void *piece = pl_scratch_take(f->scratch, count, item_bytes);
    if (!piece && pl_form_ok(f))
        pl_fail(f->st, PL_INVALID, "the request takes more than %s to handle; send fewer items at a time",
                pl_size_text(f->scratch->limit_bytes).text);
    return piece;
}

json_t *pl_form_value(pl_form *f, const char *name) {
    json_t *value = pl_form_ok(f) ? json_object_get(f->unread, name) : NULL;
    if (value) json_object_del(f->unread, name); /* the object that was opened still holds it */
    return json_is_null(value) ? NULL : value;
}

bool pl_form_supply(pl_form *f, const char *name, json_t *value) {
    if (pl_form_value(f, name)) pl_form_refuse(f, name, "left out here");
    return pl_form_ok(f) && (json_object_set(f->unread, name, value) == 0 || pl_fail_memory(f->st));
}

static const json_t *unwrapped(const pl_form *f, const json_t *value) {
    return f->lenient && json_array_size(value) == 1 ? json_array_get(value, 0) : value;
}

/* A lenient string as the value that it spells, in `spelled`, which the caller releases. */
static const json_t *scalar(const pl_form *f, const json_t *value, json_t **spelled) {
    value = unwrapped(f, value);
    const char *text = f->lenient && json_string_length(value) < 64 ? json_string_value(value) : NULL;
    *spelled = NULL;
    if (!text) return value;
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return json_boolean(strlen(text) == 4);
    char *end = NULL;
    errno = 0;
    long long whole = text[0] == '-' ? strtoll(text, &end, 10) : (long long)strtoull(text, &end, 10);
    bool is_whole = end > text && *end == '\0' && errno == 0;
    double real = strtod(text, &end);
    if (end > text && *end == '\0') *spelled = is_whole ? json_integer(whole) : json_real(real);
    return *spelled ? *spelled : value;
}

bool pl_form_flag(pl_form *f, const char *name, bool *value) {
    json_t *spelled;
    const json_t *given = scalar(f, pl_form_value(f, name), &spelled);
    bool binary = json_is_integer(given) && (json_integer_value(given) | 1) == 1;
    bool read = given && (json_is_boolean(given) || binary || pl_form_refuse(f, name, "true or false"));
    if (read) *value = json_is_true(given) || json_integer_value(given) == 1;
    json_decref(spelled);
    return read;
}

static bool whole_of(const json_t *given, int64_t *value) {
    double real = json_real_value(given);
    bool whole =
        json_is_integer(given) || (json_is_real(given) && real == floor(real) && fabs(real) <= 0x1p53);
    if (whole) *value = json_is_integer(given) ? json_integer_value(given) : (int64_t)real;
    return whole;
}

bool pl_form_whole(pl_form *f, const char *name, int64_t *value) {
    json_t *spelled;
    const json_t *given = scalar(f, pl_form_value(f, name), &spelled);
    const char *expected =
        pl_json_is_wide_integer(given) ? "a whole number that fits in 64 bits" : "a whole number";
    bool read = given && (whole_of(given, value) || pl_form_refuse(f, name, expected));
    json_decref(spelled);
    return read;
}

/* A seed is any 64 bits, whether the client counts them as signed or not. */
void pl_form_seed(pl_form *f, const char *name, pl_request *r) {
    uint64_t bits = 0;
    if (pl_json_unsigned(unwrapped(f, json_object_get(f->unread, name)), &bits)) {
        r->seed = (int64_t)bits;
        r->has_seed |= pl_form_value(f, name) != NULL;
    } else {
        r->has_seed |= pl_form_whole(f, name, &r->seed);
    }
}

bool pl_form_real(pl_form *f, const char *name, double *value) {
    json_t *spelled;
    const json_t *given = scalar(f, pl_form_value(f, name), &spelled);
    bool read = given && (pl_json_real(given, value) || pl_form_refuse(f, name, "a number"));
    json_decref(spelled);
    return read;
}

bool pl_form_text(pl_form *f, const char *name, pl_text *value) {
    const json_t *given = unwrapped(f, pl_form_value(f, name));
    bool read = given && (json_is_string(given) || pl_form_refuse(f, name, "a string"));
    if (read) *value = pl_slice_of_json(given);
    return read;
}

bool pl_form_tokens(pl_form *f, const char *name, const json_t *list, const int32_t **tokens, size_t *count) {
    static const char expected[] = "a list of token ids";
    if (!json_is_array(list)) return pl_form_refuse(f, name, expected);
    int32_t *ids = pl_form_take(f, json_array_size(list), sizeof *ids);
    if (!ids) return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        int64_t id = 0;
        if (!whole_of(json_array_get(list, i), &id) || id != (int32_t)id)
            return pl_form_refuse(f, name, expected);
        ids[i] = (int32_t)id;
    }
    *tokens = ids;
    *count = json_array_size(list);
    return true;
}

/* Triton's documented examples send "" for no stop word. */
bool pl_form_stops(pl_form *f, const char *name, pl_request *r) {
    const json_t *given = pl_form_value(f, name);
    size_t count = json_is_array(given) ? json_array_size(given) : 1;
    pl_text *stops = given ? pl_form_take(f, r->stop_count + count, sizeof *stops) : NULL;
    if (!stops) return false;
    for (size_t i = 0; i < r->stop_count; i++) stops[i] = r->stop[i];
    r->stop = stops;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_string(stop)) return pl_form_refuse(f, name, "a string or a list of strings");
        if (!f->lenient || json_string_length(stop) > 0) stops[r->stop_count++] = pl_slice_of_json(stop);
    }
    return true;
}

static void read_biases(pl_form *f, pl_request *r) {
    json_t *given = pl_form_value(f, "logit_bias"), *value;
    pl_bias *biases = given ? pl_form_take(f, json_object_size(given), sizeof *biases) : NULL;
    if (!biases) return;
    bool ok = json_is_object(given) && !has_name_with_nul(given);
    const char *key;
    r->logit_bias = biases;
    json_object_foreach(given, key, value) {
        char *end = NULL;
        long long id = strtoll(key, &end, 10);
        double bias = 0;
        ok = ok && end > key && *end == '\0' && id == (int32_t)id && pl_json_real(value, &bias);
        if (isfinite(bias)) bias = fmax(fmin(bias, 1e30), -1e30); /* the engine judges it as a float */
        biases[r->logit_bias_count++] = (pl_bias){(int32_t)id, (float)bias};
    }
    if (!ok) pl_form_refuse(f, "logit_bias", "an object from token ids to numbers");
}

static void read_truncation(pl_form *f, pl_request *r) {
    pl_form_whole(f, "truncate_prompt_tokens", &r->truncate_prompt_tokens);
    pl_text side;
    if (!pl_form_text(f, "truncation_side", &side)) return;
    r->truncates_right = pl_slice_is(side, "right");
    if (!r->truncates_right && !pl_slice_is(side, "left"))
        pl_form_refuse(f, "truncation_side", "left or right");
}

void pl_form_sampling(pl_form *f, pl_request *r) {
    r->has_max_tokens |= pl_form_whole(f, "max_tokens", &r->max_tokens);
    pl_form_seed(f, "seed", r);
    r->has_prompt_logprobs |= pl_form_whole(f, "prompt_logprobs", &r->prompt_logprobs);
    pl_form_whole(f, "min_tokens", &r->min_tokens);
    pl_form_whole(f, "n", &r->n);
    pl_form_whole(f, "best_of", &r->best_of);
    pl_form_whole(f, "top_k", &r->top_k);
    pl_form_real(f, "temperature", &r->temperature);
    pl_form_real(f, "top_p", &r->top_p);
    pl_form_real(f, "min_p", &r->min_p);
    pl_form_real(f, "repetition_penalty", &r->repetition_penalty);
    pl_form_real(f, "presence_penalty", &r->presence_penalty);
    pl_form_real(f, "frequency_penalty", &r->frequency_penalty);
    pl_form_whole(f, "priority", &r->priority);
    pl_form_text(f, "cache_salt", &r->cache_salt);
    pl_form_flag(f, "ignore_eos", &r->ignore_eos);
    pl_form_flag(f, "skip_special_tokens", &r->skip_special_tokens);
    pl_form_stops(f, "stop", r);
    if (pl_form_flag(f, "include_stop_str_in_output", &r->keeps_stop_string))
        r->keeps_end_token = r->keeps_stop_string;
    read_truncation(f, r);
    read_biases(f, r);
    const json_t *ends = pl_form_value(f, "stop_token_ids");
    if (ends) pl_form_tokens(f, "stop_token_ids", ends, &r->stop_token_ids, &r->stop_token_id_count);
}

bool pl_form_close(pl_form *f) {
    const char *name;
    json_t *value, *spelled;
    json_object_foreach(f->unread, name, value) {
        if (!pl_form_ok(f) || json_is_null(value)) continue;
        pl_check_unsupported(name, scalar(f, value, &spelled), f->st);
        json_decref(spelled);
    }
    json_decref(f->unread);
    f->unread = NULL;
    return pl_form_ok(f);
}
