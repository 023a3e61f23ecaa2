/* environment.h: the settings that huggingface_hub takes from environment variables, read as it reads them.
 * Those of the connection itself are read by client.c. */
#pragma once

#include <limits.h>

#include "common/base/buffer.h"
#include "common/base/status.h"

/* Returns a variable's value, or NULL if it is unset or empty. */
const char *pl_hub_variable(const char *name);

bool pl_hub_is_offline(void);
const char *pl_hub_offline_variable(void); /* the name of the variable that decides that, for messages */

/* Finds the folder that holds every model's cache. It is `download_dir` if that is given, and otherwise comes
 * from HF_HUB_CACHE, HF_HOME, XDG_CACHE_HOME or HOME. */
bool pl_hub_cache_root(const char *download_dir, char root[PATH_MAX], pl_status *st);

/* Whether HF_HUB_DISABLE_IMPLICIT_TOKEN forbids sending the token. */
bool pl_hub_token_is_disabled(void);
/* Reads HF_TOKEN, or else the file that `hf auth login` writes. `token` stays empty if there is none. The
 * caller frees it. */
bool pl_hub_token_read(pl_buffer *token, pl_status *st);

/* Drops the white space around a token or a commit, as huggingface_hub does when it reads one from a file. */
void pl_hub_trim(pl_buffer *text);
