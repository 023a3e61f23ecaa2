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

static void note_change(pl_buffer *changes, const char *name, double value) {
    pl_buffer_printf(changes, "%s%s %g", changes->size ? ", " : "", name, value);
}

void pl_node_set_defaults(pl_node *n) {
    const pl_sampling_defaults *d = &n->config.sampling;
    pl_request *r = &n->defaults;
    *r = pl_request_defaults();
    if (!uses_defaults(n->options)) return;

    pl_buffer changes = {0};
    PL_EACH_SAMPLING_OPTION(o) {
        double value = d->numbers[o - pl_sampling_options];
        if (isnan(value) || value == o->default_value) continue;
        pl_sampling_set_default(&r->sampling, o, value);
        note_change(&changes, o->name, value);
    }
    for (uint32_t i = 0; i < d->stop_string_count; i++) n->default_stops[i] = pl_slice_of(d->stop_strings[i]);
    r->sampling.stop = (pl_sampling_strings){n->default_stops, d->stop_string_count};
    if (d->stop_string_count > 0) note_change(&changes, "stop strings", d->stop_string_count);
    if (changes.size > 0)
        pl_log(PL_INFO, "requests default to the model's own %s; --generation-config none turns that off",
               changes.data);
    pl_buffer_free(&changes);
}
