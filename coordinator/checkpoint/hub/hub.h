/* hub.h: finds a model by its Hugging Face name. The revision is resolved to a commit once, and the files
 * that are needed and not yet cached are downloaded. The cached copy is used with HF_HUB_OFFLINE, and
 * also, with a warning, when the hub fails.
 *     if (pl_hub_is_name(model)) return pl_hub_find(model, need, options, source, st); */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

bool pl_hub_is_name(const char *text); /* whether it has one of the forms in name.h */
bool pl_hub_find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                 pl_status *st);

/* Points the cache's ref for the source's revision at the source's commit. */
bool pl_hub_move_ref(const pl_source *source, pl_status *st);
