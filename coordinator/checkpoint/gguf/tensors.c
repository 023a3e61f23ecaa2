#include "coordinator/checkpoint/gguf/tensors.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/size.h"
#include "common/model/rope.h"
#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/gguf/keys.h"
#include "coordinator/util/json.h"

/* Reads a short tensor of positive numbers into `lists`, under its name. Any other number becomes 0, which is
 * refused later. */
static bool read_short_tensor(const char *path, const pl_entry *e, json_t *lists, pl_status *st) {
    float values[PL_MAX_ROPE_PAIRS];
    pl_file f;
    bool ok = pl_file_open(&f, path, st) &&
              ((strcmp(e->dtype, "F32") == 0 && e->bytes <= sizeof values) ||
               pl_file_damaged(&f, st, "%s is not a short list in F32", e->name)) &&
              pl_file_read(&f, e->offset, values, e->bytes, st);
    pl_file_close(&f);
    if (!ok) return false;
    json_t *list = json_array();
    for (size_t i = 0; i < e->bytes / sizeof *values; i++)
        pl_json_append(&list, json_real(values[i] > 0 && isfinite(values[i]) ? values[i] : 0));
    return json_object_set_new(lists, e->name, list) == 0 || pl_fail_memory(st);
}

static bool read_part(const char *path, pl_gguf_tensors *t, pl_status *st) {
    pl_contents c;
    bool ok = pl_contents_read(path, &c, st);
    for (const pl_entry *e = c.entries; ok && e < c.entries + c.count; e++) {
        if (strcmp(e->name, "token_embd.weight") == 0) t->vocab = (uint32_t)PL_MIN(e->shape[0], UINT32_MAX);
        ok = json_object_set_new_nocheck(t->names, e->name, json_null()) == 0 || pl_fail_memory(st);
        if (ok &&
            pl_gguf_is_among(e->name, "rope_freqs.weight rope_factors_short.weight rope_factors_long.weight"))
            ok = read_short_tensor(path, e, t->divisors, st);
    }
    pl_contents_free(&c);
    return ok;
}

bool pl_gguf_tensors_read(const char *path, const json_t *metadata, pl_gguf_tensors *t, pl_status *st) {
    *t = (pl_gguf_tensors){.names = json_object(), .divisors = json_object()};
    json_t *paths = json_array();
    json_int_t parts = json_integer_value(json_object_get(metadata, "split.count"));
    bool ok =
        pl_gguf_paths(path, paths, st) &&
        (parts <= 1 || (size_t)parts == json_array_size(paths) ||
         pl_fail(st, PL_INVALID,
                 "it is one of %d parts; name them as llama.cpp does, NAME-00001-of-%05d.gguf and so on",
                 (int)parts, (int)parts));
    for (size_t i = 0; ok && i < json_array_size(paths); i++)
        ok = read_part(json_string_value(json_array_get(paths, i)), t, st);
    json_decref(paths);
    return ok && (t->vocab > 0 ||
                  pl_fail(st, PL_INVALID, "it lacks tensor token_embd.weight, so it is no whole model"));
}

void pl_gguf_tensors_free(pl_gguf_tensors *t) {
    json_decref(t->names);
    json_decref(t->divisors);
}

bool pl_gguf_has(const pl_gguf_tensors *t, const char *name) {
    return json_object_get(t->names, name);
}

bool pl_gguf_layer_has(const pl_gguf_tensors *t, uint32_t layer, const char *name) {
    char whole[64];
    snprintf(whole, sizeof whole, "blk.%u.%s", layer, name);
    return pl_gguf_has(t, whole);
}
