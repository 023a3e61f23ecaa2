#include "common/wire/step.h"

size_t pl_step_slot_carve(const pl_settings *s, void *slot, pl_step_slot *out) {
    pl_arena a = {.base = slot, .size = SIZE_MAX};
    pl_batch_size limit = pl_batch_limit(s->max_rows, s->max_spans, s->max_model_len);
    *out = (pl_step_slot){.header = pl_take(&a, 1, sizeof *out->header)};
    pl_batch_carve(&a, &limit, &out->batch);
    if (s->window_page_count > 0) pl_batch_carve_windows(&a, &limit, &out->batch);
    return a.used;
}
