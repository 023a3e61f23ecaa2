/* form.c: reads a request's fields by type, and its sampling options by their table. */
#include "coordinator/api/form.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "coordinator/api/frontend.h"
#include "coordinator/api/unsupported.h"
#include "coordinator/text/folder.h"
#include "coordinator/util/json_number.h"
#include "coordinator/util/json_writer.h"

/* Names are handled as C strings, so one that holds a NUL would be mistaken for a shorter one. */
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
    if (!piece && pl_form_ok(f)) pl_scratch_fail(f->scratch, PL_INVALID, f->st);
    return piece;
}

pl_slice pl_form_json_text(pl_form *f, const json_t *value) {
    pl_buffer text = {0};
    pl_json_put_tree(&(pl_json_writer){.out = &text}, NULL, json_incref((json_t *)value));
    if (text.failed) pl_fail_memory(f->st);
    char *copy = text.failed ? NULL : pl_form_take(f, text.size, 1);
    pl_slice kept = copy ? (pl_slice){memcpy(copy, text.data, text.size), text.size} : pl_slice_of("");
    pl_buffer_free(&text);
    return kept;
}

json_t *pl_form_value(pl_form *f, const char *name) {
    json_t *value = pl_form_ok(f) ? json_object_get(f->unread, name) : NULL;
    if (value) json_object_del(f->unread, name); /* The object that was opened still holds it. */
    return json_is_null(value) ? NULL : value;
}

bool pl_form_has(const pl_form *f, const char *name) {
    const json_t *value = json_object_get(f->unread, name);
    return value && !json_is_null(value);
}

bool pl_form_supply(pl_form *f, const char *name, json_t *value) {
    if (pl_form_value(f, name)) pl_form_refuse(f, name, "left out here");
    return pl_form_ok(f) && (json_object_set(f->unread, name, value) == 0 || pl_fail_memory(f->st));
}

/* In a lenient form, a list of one stands for its item. */
static const json_t *unwrapped(const pl_form *f, const json_t *value) {
    return f->lenient && json_array_size(value) == 1 ? json_array_get(value, 0) : value;
}

/* In a lenient form, a string that spells a flag or a number stands for that value. The caller releases
 * `parsed`, which holds the value if one had to be made. */
static const json_t *scalar(const pl_form *f, const json_t *value, json_t **parsed) {
    value = unwrapped(f, value);
    const char *text = f->lenient && json_string_length(value) < 64 ? json_string_value(value) : NULL;
    *parsed = NULL;
    if (!text) return value;
    if (strcasecmp(text, "true") == 0) return json_true();
    if (strcasecmp(text, "false") == 0) return json_false();
    char *end = NULL;
    errno = 0;
    long long integer = text[0] == '-' ? strtoll(text, &end, 10) : (long long)strtoull(text, &end, 10);
    bool is_integer = end > text && *end == '\0' && errno == 0;
    double real = strtod(text, &end);
    if (end > text && *end == '\0') *parsed = is_integer ? json_integer(integer) : json_real(real);
    return *parsed ? *parsed : value;
}

bool pl_form_flag(pl_form *f, const char *name, bool *value) {
    json_t *parsed;
    const json_t *given = scalar(f, pl_form_value(f, name), &parsed);
    json_int_t number = json_integer_value(given);
    bool is_flag = json_is_boolean(given) || (json_is_integer(given) && (number == 0 || number == 1));
    bool read = given && (is_flag || pl_form_refuse(f, name, "true or false"));
    if (read) *value = json_is_true(given) || number == 1;
    json_decref(parsed);
    return read;
}

/* A real such as 16.0 counts as an integer, as far as a double holds every integer exactly. */
static bool integer_of(const json_t *given, int64_t *value) {
    double real = json_real_value(given);
    bool is_integer =
        json_is_integer(given) || (json_is_real(given) && real == floor(real) && fabs(real) <= 0x1p53);
    if (is_integer) *value = json_is_integer(given) ? json_integer_value(given) : (int64_t)real;
    return is_integer;
}

bool pl_form_integer(pl_form *f, const char *name, int64_t *value) {
    json_t *parsed;
    const json_t *given = scalar(f, pl_form_value(f, name), &parsed);
    const char *expected =
        pl_json_is_wide_integer(given) ? "a whole number that fits in 64 bits" : "a whole number";
    bool read = given && (integer_of(given, value) || pl_form_refuse(f, name, expected));
    json_decref(parsed);
    return read;
}

static bool read_real(pl_form *f, const char *name, double *value) {
    json_t *parsed;
    const json_t *given = scalar(f, pl_form_value(f, name), &parsed);
    bool read = given && (pl_json_real(given, value) || pl_form_refuse(f, name, "a number"));
    json_decref(parsed);
    return read;
}

bool pl_form_text(pl_form *f, const char *name, pl_slice *value) {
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
        if (!integer_of(json_array_get(list, i), &id) || id != (int32_t)id)
            return pl_form_refuse(f, name, expected);
        ids[i] = (int32_t)id;
    }
    *tokens = ids;
    *count = json_array_size(list);
    return true;
}

/* Sampling options */

static bool read_integer_option(pl_form *f, const char *name, bool takes_unsigned, int64_t *value) {
    uint64_t bits = 0;
    if (!takes_unsigned || !pl_json_unsigned(unwrapped(f, json_object_get(f->unread, name)), &bits))
        return pl_form_integer(f, name, value);
    *value = (int64_t)bits;
    return pl_form_value(f, name) != NULL;
}

/* A lenient form skips empty strings, since Triton's documented examples send "" for no stop word. */
static void add_strings(pl_form *f, const char *name, pl_sampling_strings *list) {
    const json_t *given = pl_form_value(f, name);
    size_t count = json_is_array(given) ? json_array_size(given) : 1;
    pl_slice *items = given ? pl_form_take(f, list->count + count, sizeof *items) : NULL;
    if (!items) return;
    for (size_t i = 0; i < list->count; i++) items[i] = list->items[i];
    list->items = items;
    for (size_t i = 0; i < count && pl_form_ok(f); i++) {
        const json_t *item = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_string(item)) pl_form_refuse(f, name, "a string or a list of strings");
        if (!f->lenient || json_string_length(item) > 0) items[list->count++] = pl_slice_of_json(item);
    }
}

static void read_tokens(pl_form *f, const char *name, pl_sampling_tokens *list) {
    const json_t *given = pl_form_value(f, name);
    if (given) pl_form_tokens(f, name, given, &list->items, &list->count);
}

static void read_biases(pl_form *f, const char *name, pl_sampling_biases *list) {
    json_t *given = pl_form_value(f, name), *value;
    pl_bias *items = given ? pl_form_take(f, json_object_size(given), sizeof *items) : NULL;
    if (!items) return;
    bool ok = json_is_object(given) && !has_name_with_nul(given);
    const char *key;
    *list = (pl_sampling_biases){.items = items};
    json_object_foreach(given, key, value) {
        char *end = NULL;
        long long id = strtoll(key, &end, 10);
        double bias = 0;
        ok = ok && end > key && *end == '\0' && id == (int32_t)id && pl_json_real(value, &bias);
        if (isfinite(bias)) bias = fmax(fmin(bias, 1e30), -1e30); /* It must fit a float to be checked. */
        items[list->count++] = (pl_bias){(int32_t)id, (float)bias};
    }
    if (!ok) pl_form_refuse(f, name, "an object from token ids to numbers");
}

static void read_option(pl_form *f, const char *name, const pl_sampling_option *o, pl_sampling_params *p) {
    bool flag = false;
    int64_t integer = 0;
    double real = 0;
    pl_slice word = {0};
    switch (o->kind) {
    case PL_SAMPLING_FLAG:
        if (pl_form_flag(f, name, &flag)) pl_sampling_set_flag(p, o, flag);
        break;
    case PL_SAMPLING_INTEGER:
        if (read_integer_option(f, name, o->takes_unsigned, &integer)) pl_sampling_set_integer(p, o, integer);
        break;
    case PL_SAMPLING_REAL:
        if (read_real(f, name, &real)) pl_sampling_set_real(p, o, real);
        break;
    case PL_SAMPLING_WORD:
        if (pl_form_text(f, name, &word)) pl_sampling_set_word(p, o, word, f->st);
        break;
    case PL_SAMPLING_TEXT: pl_form_text(f, name, pl_sampling_field(p, o)); break;
    case PL_SAMPLING_STRINGS: add_strings(f, name, pl_sampling_field(p, o)); break;
    case PL_SAMPLING_TOKENS: read_tokens(f, name, pl_sampling_field(p, o)); break;
    case PL_SAMPLING_BIASES: read_biases(f, name, pl_sampling_field(p, o)); break;
    }
}

void pl_form_sampling(pl_form *f, pl_sampling_api api, pl_sampling_params *p) {
    PL_EACH_SAMPLING_OPTION(o) {
        read_option(f, o->name, o, p);
        for (size_t i = 0; i < PL_MAX_SAMPLING_ALIASES && o->aliases[api][i]; i++)
            read_option(f, o->aliases[api][i], o, p);
    }
}

bool pl_form_close(pl_form *f) {
    const char *name;
    json_t *value, *parsed;
    json_object_foreach(f->unread, name, value) {
        if (!pl_form_ok(f) || json_is_null(value)) continue;
        pl_check_unsupported(name, scalar(f, value, &parsed), f->st);
        json_decref(parsed);
    }
    json_decref(f->unread);
    f->unread = NULL;
    return pl_form_ok(f);
}
