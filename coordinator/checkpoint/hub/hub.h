/* hub.h: a model by its Hugging Face name. The revision is resolved to a commit once, and what is needed of
 * that commit and not yet cached is downloaded. With HF_HUB_OFFLINE, or with a warning when the hub fails,
 * the cached copy serves.
 *     if (pl_hub_is_name(model)) return pl_hub_find(model, need, options, source, st); */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

bool pl_hub_is_name(const char *text); /* of a form in hub_name.h */
bool pl_hub_find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                 pl_status *st);
bool pl_hub_move_ref(const pl_source *source, pl_status *st); /* its revision's, to its commit */
