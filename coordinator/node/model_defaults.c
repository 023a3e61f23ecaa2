/* model_defaults.c: turns a model's generation settings into the defaults of a server's requests. */
#include <math.h>

#include "coordinator/checkpoint/generation.h"
#include "coordinator/node/node.h"

/* `run` and `bench` have defaults of their own. `plan` and `verify` answer for `serve`. */
static bool uses_defaults(const pl_options *o) {
    return o->uses_generation_config &&
           (o->command & (PL_SERVE_COMMAND | PL_PLAN_COMMAND | PL_VERIFY_COMMAND));
}

bool pl_node_check_defaults(const pl_node *n, pl_status *st) {
    if (!uses_defaults(n->options)) return true;
    bool may_lack_files = n->options->command == PL_PLAN_COMMAND && n->source.origin != PL_LOCAL_MODEL;
    if (n->config.sampling.stop_string_count > 0 && !n->tokenizer && !may_lack_files)
        return pl_fail(
            st, PL_INVALID,
            "the \"stop_strings\" of the model in %s need a tokenizer; give one with --tokenizer, or "
            "serve without them, with --generation-config none",
            n->source.folder);
    return pl_generation_check(&n->source, &n->config, st);
}

static double choose(const char *name, double given, double usual, pl_buffer *changes) {
    if (isnan(given) || given == usual) return usual;
    pl_buffer_printf(changes, "%s%s %g", changes->size ? ", " : "", name, given);
    return given;
}

void pl_node_set_defaults(pl_node *n) {
    const pl_sampling_defaults *d = &n->config.sampling;
    pl_request *r = &n->defaults;
    *r = pl_request_defaults();
    if (!uses_defaults(n->options)) return;

    pl_buffer changes = {0};
    r->temperature = choose("temperature", d->temperature, r->temperature, &changes);
    r->top_p = choose("top_p", d->top_p > 0 ? d->top_p : NAN, r->top_p, &changes);
    r->top_k = (int64_t)choose("top_k", d->top_k, (double)r->top_k, &changes);
    r->min_p = choose("min_p", d->min_p, r->min_p, &changes);
    r->repetition_penalty =
        choose("repetition_penalty", d->repetition_penalty, r->repetition_penalty, &changes);
    r->default_max_tokens =
        (uint32_t)choose("max_tokens", d->max_new_tokens, r->default_max_tokens, &changes);
    for (uint32_t i = 0; i < d->stop_string_count; i++) n->default_stops[i] = pl_slice_of(d->stop_strings[i]);
    r->stop = n->default_stops;
    r->stop_count = (size_t)choose("stop strings", d->stop_string_count, 0, &changes);
    if (changes.size > 0)
        pl_log(PL_INFO, "requests default to the model's own %s; --generation-config none turns that off",
               changes.data);
    pl_buffer_free(&changes);
}
