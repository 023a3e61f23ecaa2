/* metadata.h: what Open Inference's calls for metadata, configuration and statistics say, as JSON in the form
 * of the HTTP routes. The gRPC methods send the same, field for field. Each returns a new reference, or NULL
 * if memory has run out. */
#pragma once

#include "coordinator/api/frontend.h"

#define PL_MODEL_VERSION "1"

/* Like pl_frontend_find_model, but there is only the one version. */
const char *pl_v2_find_model(const pl_frontend *frontend, pl_slice name, pl_slice version, pl_status *st);

json_t *pl_v2_server_metadata(void);
json_t *pl_v2_model_metadata(const char *model);
json_t *pl_v2_model_config(const char *model);
json_t *pl_v2_statistics(pl_frontend *frontend, const char *model);
json_t *pl_v2_index(pl_frontend *frontend, bool only_ready);
