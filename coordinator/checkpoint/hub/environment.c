#include "coordinator/checkpoint/hub/environment.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/base/size.h"
#include "coordinator/util/path.h"
#include "coordinator/util/small_file.h"

#define SPACES " \t\r\n"

const char *pl_hub_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_on(const char *name) {
    static const char *const yes[] = {"1", "on", "true", "yes"};
    const char *value = pl_hub_variable(name);
    for (size_t i = 0; value && i < PL_COUNT(yes); i++)
        if (strcasecmp(value, yes[i]) == 0) return true;
    return false;
}

const char *pl_hub_offline_variable(void) {
    return pl_hub_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
}

bool pl_hub_is_offline(void) {
    return is_on(pl_hub_offline_variable());
}

bool pl_hub_token_is_disabled(void) {
    return is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
}

/* A leading ~ arrives unexpanded from systemd units and containers' settings. */
static bool expand_home(char path[PATH_MAX], const char *base, const char *rest, pl_status *st) {
    if (base[0] != '~' || (base[1] != '/' && base[1] != '\0'))
        return pl_path_format(path, st, "%s%s", base, rest);
    const char *home = pl_hub_variable("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    if (user) home = user->pw_dir;
    return home ? pl_path_format(path, st, "%s%s%s", home, base + 1, rest)
                : pl_fail(st, PL_INVALID, "this user has no home folder for downloads; set HF_HOME");
}

static bool in_hf_home(char path[PATH_MAX], const char *name, pl_status *st) {
    const char *hf_home = pl_hub_variable("HF_HOME");
    const char *caches = pl_hub_variable("XDG_CACHE_HOME");
    char rest[32];
    snprintf(rest, sizeof rest, "%s/%s", hf_home ? "" : "/huggingface", name);
    if (hf_home) return expand_home(path, hf_home, rest, st);
    return expand_home(path, caches ? caches : "~/.cache", rest, st);
}

bool pl_hub_cache_root(const char *download_dir, char root[PATH_MAX], pl_status *st) {
    const char *given = download_dir && *download_dir ? download_dir : pl_hub_variable("HF_HUB_CACHE");
    if (!given) given = pl_hub_variable("HUGGINGFACE_HUB_CACHE");
    return given ? expand_home(root, given, "", st) : in_hf_home(root, "hub", st);
}

void pl_hub_trim(pl_buffer *text) {
    pl_buffer_drop_front(text, strspn(pl_buffer_text(text), SPACES));
    while (text->size > 0 && strchr(SPACES, text->data[text->size - 1]))
        pl_buffer_truncate(text, text->size - 1);
}

bool pl_hub_token_read(pl_buffer *token, pl_status *st) {
    const char *variable = pl_hub_variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    char origin[PATH_MAX];
    snprintf(origin, sizeof origin, "%s", variable);
    const char *given = pl_hub_variable(variable);
    const char *file = pl_hub_variable("HF_TOKEN_PATH");
    if (given) {
        pl_buffer_append_text(token, given);
    } else if (file ? expand_home(origin, file, "", st) : in_hf_home(origin, "token", &(pl_status){0})) {
        /* In a shared HF_HOME the file may be another user's, and public models need no token. */
        if (access(origin, R_OK) == 0 && !pl_file_read_text(origin, 8 * PL_KIB, token, st)) return false;
    }
    if (token->failed) return pl_fail_memory(st);
    pl_hub_trim(token);
    for (size_t i = 0; i < token->size; i++)
        if (!isgraph((unsigned char)token->data[i]))
            return pl_fail(st, PL_INVALID,
                           "the token in %s has a space or a control character; copy it again", origin);
    return st->code == PL_OK;
}
