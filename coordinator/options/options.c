/* options.c: gathers the options from their sources, in order of precedence, and owns their memory. */
#include "coordinator/options/options.h"

#include <stdlib.h>
#include <string.h>

#include "coordinator/options/config_file.h"
#include "coordinator/options/environment.h"
#include "coordinator/options/flag_value.h"

pl_options pl_options_defaults(pl_cli_command command) {
    pl_options o = {.command = command, .sampling = pl_sampling_params_default()};
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) pl_flag_reset(&o, w.flag);
    return o;
}

/* These two switches exist for vLLM's launch scripts, and cannot be turned off. */
static bool check_fixed_switches(const pl_options *o, pl_status *st) {
    if (!o->chunked_prefill)
        return pl_fail(st, PL_INVALID,
                       "prefill is always chunked, which is what bounds its memory; raise "
                       "--max-num-batched-tokens instead");
    if (!o->auto_tool_choice)
        return pl_fail(st, PL_INVALID,
                       "tool calls cannot be turned off for the server; send tool_choice none, or no tools");
    return true;
}

/* A server that had a key under vLLM must not come up without one. */
static bool inherit_vllm_key(pl_options *o, pl_status *st) {
    const char *key = getenv("VLLM_API_KEY");
    if (!key || o->api_keys.count || o->api_key_file || !(o->command & (PL_SERVE_COMMAND | PL_PLAN_COMMAND)))
        return true;
    o->api_keys = (pl_name_list){.count = 1, .values = {key}};
    return *key || pl_flag_fail_empty("VLLM_API_KEY", st);
}

static bool check_model_is_named(const pl_options *o, pl_status *st) {
    if (o->model || o->command == PL_DOCTOR_COMMAND || o->command == PL_JOIN_COMMAND) return true;
    return pl_fail(st, PL_INVALID,
                   "no model was given; name a folder or a Hugging Face model, as in `plimsoll %s "
                   "HuggingFaceTB/SmolLM2-135M-Instruct`",
                   pl_cli_command_row_of(o->command)->name);
}

bool pl_options_read(pl_options *o, int count, char **words, pl_status *st) {
    /* The flags name the file but must override it, so they are read twice. */
    pl_options flags_alone = *o;
    if (!pl_options_apply_flags(&flags_alone, count, words, st)) return false;
    o->help = flags_alone.help;
    if (o->help) return true;
    const char *file = flags_alone.config ? flags_alone.config : getenv("PLIMSOLL_CONFIG");
    if (file && *file && !pl_options_apply_file(o, file, st)) return false;
    return pl_options_apply_environment(o, st) && pl_options_apply_flags(o, count, words, st) &&
           check_fixed_switches(o, st) && inherit_vllm_key(o, st) && check_model_is_named(o, st);
}

bool pl_options_hide_secrets(pl_options *o, pl_status *st) {
    const char **secrets[PL_MAX_NAMES + 1];
    size_t count = 0;
    for (uint32_t i = 0; i < o->api_keys.count; i++) secrets[count++] = &o->api_keys.values[i];
    if (o->join_secret) secrets[count++] = &o->join_secret;
    for (size_t i = 0; i < count; i++) pl_buffer_append(&o->secrets, *secrets[i], strlen(*secrets[i]) + 1);
    if (o->secrets.failed) return pl_fail_memory(st);
    for (size_t i = 0, at = 0; i < count; i++) {
        size_t length = strlen(*secrets[i]);
        memset((char *)*secrets[i], '*', length);
        *secrets[i] = o->secrets.data + at;
        at += length + 1;
    }
    return true;
}

void pl_options_free(pl_options *o) {
    pl_buffer_free(&o->secrets);
    free(o->config_strings);
    o->config_strings = NULL;
}
