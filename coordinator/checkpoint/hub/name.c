#include "coordinator/checkpoint/hub/name.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/base/buffer.h"
#include "coordinator/util/path.h"

#define LISTED_BYTES 500 /* of file names in one message */

bool pl_hub_name_parse(const char *text, pl_hub_name *name) {
    *name = (pl_hub_name){0};
    size_t length = strcspn(text, "/:");
    if (!pl_path_is_word(text, length)) return false;
    if (text[length] == '/') {
        const char *second = text + length + 1;
        if (!pl_path_is_word(second, strcspn(second, "/:"))) return false;
        length += 1 + strcspn(second, "/:");
    }
    snprintf(name->repository, sizeof name->repository, "%.*s", (int)length, text);
    /* The cache spells a slash as two dashes. */
    if (strstr(name->repository, "--") || strstr(name->repository, "..")) return false;
    if (text[length] == '\0') return true;

    const char *rest = text + length + 1;
    if (text[length] == ':') {
        name->tag = rest;
        return strchr(name->repository, '/') && pl_path_is_word(rest, strlen(rest));
    }
    unsigned parts = 0;
    int stem = (int)pl_path_split_stem(rest, &parts);
    snprintf(name->gguf, sizeof name->gguf, parts ? PL_SPLIT_FORMAT : "%.*s", stem, rest, 1U, parts);
    return pl_path_ends_with(rest, ".gguf") && pl_path_stays_inside(rest);
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Returns the length of a GGUF file's name without its ending or its part's number. */
static size_t stem_length(const char *path, bool *is_split) {
    unsigned parts = 0;
    size_t stem = pl_path_split_stem(path, &parts);
    *is_split = parts > 0;
    return parts ? stem : stem - strlen(".gguf");
}

/* Whether a file is a GGUF model, or the first part of one. Repositories also hold vision projectors and
 * importance matrices in GGUF files. */
static bool starts_a_model(const char *path) {
    if (!path || !pl_path_ends_with(path, ".gguf") || !pl_path_stays_inside(path)) return false;
    bool is_split = false;
    size_t stem = stem_length(path, &is_split);
    return (!is_split || strncmp(path + stem, "-00001", strlen("-00001")) == 0) &&
           !strstr(base_name(path), "mmproj") && !strstr(base_name(path), "imatrix.gguf");
}

/* The tag must stand by itself in the name, so that F16 does not find BF16, nor Q4_0 find Q4_0_4_8. */
static bool has_tag(const char *path, const char *tag) {
    const char *name = base_name(path);
    for (const char *at = strcasestr(name, tag); at; at = strcasestr(at + 1, tag)) {
        char after = at[strlen(tag)];
        if ((at == name || strchr("-._", at[-1])) && (after == '\0' || after == '-' || after == '.'))
            return true;
    }
    return false;
}

/* Some publishers offer the same model both whole and split. */
static bool is_split_of(const char *split, const char *whole) {
    bool first_is_split = false, second_is_split = false;
    size_t stem = stem_length(split, &first_is_split);
    return stem == stem_length(whole, &second_is_split) && first_is_split && !second_is_split &&
           strncmp(split, whole, stem) == 0;
}

static bool fail_to_choose(const pl_hub_name *name, const json_t *files, bool ambiguous, pl_status *st) {
    pl_buffer list = {0};
    for (size_t i = 0; i < json_array_size(files) && list.size < LISTED_BYTES; i++) {
        const char *path = json_string_value(json_array_get(files, i));
        if (starts_a_model(path) && (!ambiguous || has_tag(path, name->tag)))
            pl_buffer_printf(&list, "%s%.200s", list.size > 0 ? ", " : "", path);
    }
    if (ambiguous) {
        pl_fail(st, PL_INVALID, "%s has several GGUF models that match %s (%s); name one, as in %s/FILE.gguf",
                name->repository, name->tag, pl_buffer_text(&list), name->repository);
    } else if (list.size > 0) {
        pl_fail(st, PL_INVALID,
                "%s has no GGUF model that matches %s; choose from those that it has, such as %s",
                name->repository, name->tag, pl_buffer_text(&list));
    } else {
        pl_fail(st, PL_INVALID, "%s has no GGUF model; drop :%s from its name, or use --quantize",
                name->repository, name->tag);
    }
    pl_buffer_free(&list);
    return false;
}

bool pl_hub_name_choose_gguf(pl_hub_name *name, const json_t *files, pl_status *st) {
    const char *chosen = NULL;
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = json_string_value(json_array_get(files, i));
        if (!starts_a_model(path) || !has_tag(path, name->tag) || (chosen && is_split_of(path, chosen)))
            continue;
        if (chosen && !is_split_of(chosen, path)) return fail_to_choose(name, files, true, st);
        chosen = path;
    }
    return chosen ? pl_path_format(name->gguf, st, "%s", chosen) : fail_to_choose(name, files, false, st);
}
