/* model_defaults.c: copies a model's generation settings into the default request. */
#include "coordinator/node/model_defaults.h"

#include <math.h>

#include "common/base/log.h"
#include "coordinator/checkpoint/generation.h"

bool pl_model_defaults_check(const pl_source *source, const pl_config *config, bool lacks_tokenizer,
                             pl_status *st) {
    if (config->sampling.stop_string_count > 0 && lacks_tokenizer)
        return pl_fail(
            st, PL_INVALID,
            "the \"stop_strings\" of the model in %s need a tokenizer; give one with --tokenizer, or "
            "serve without them, with --generation-config none",
            source->folder);
    return pl_generation_check(source, config, st);
}

static void note_change(pl_buffer *changes, const char *name, double value) {
    pl_buffer_printf(changes, "%s%s %g", changes->size ? ", " : "", name, value);
}

void pl_model_defaults_apply(const pl_config *config, pl_request *defaults,
                             pl_slice stops[PL_MAX_DEFAULT_STOPS]) {
    const pl_sampling_defaults *d = &config->sampling;
    pl_buffer changes = {0};
    PL_EACH_SAMPLING_OPTION(o) {
        double value = d->numbers[o - pl_sampling_options];
        if (isnan(value) || value == o->default_value) continue;
        pl_sampling_set_default(&defaults->sampling, o, value);
        note_change(&changes, o->name, value);
    }
    for (uint32_t i = 0; i < d->stop_string_count; i++) stops[i] = pl_slice_of(d->stop_strings[i]);
    defaults->sampling.stop = (pl_sampling_strings){stops, d->stop_string_count};
    if (d->stop_string_count > 0) note_change(&changes, "stop strings", d->stop_string_count);
    if (changes.size > 0)
        pl_log(PL_INFO, "requests default to the model's own %s; --generation-config none turns that off",
               changes.data);
    pl_buffer_free(&changes);
}
