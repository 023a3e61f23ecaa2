/* routes.h: the handlers of Open Inference over HTTP, with Triton's binary tensors and generate routes. */
#pragma once

#include "coordinator/api/http/route.h"
#include "coordinator/api/open_inference/inference.h"

typedef struct {
    pl_inference inference;
    bool flat;   /* Replies are Triton's flat objects, not lists of tensors. */
    bool events; /* Replies are server-sent events. */
    const char *model;
    unsigned binary_outputs, json_outputs; /* a bit for each pl_v2_output_kind that asked for that form */
    size_t id_size;
    char id[PL_MAX_REQUEST_ID_BYTES];
} pl_http_inference;

/* http_infer.c. The state of these is a pl_http_inference. */
void pl_v2_infer(pl_exchange *x);
void pl_v2_infer_stream(pl_exchange *x);
void pl_v2_generate(pl_exchange *x);
void pl_v2_generate_stream(pl_exchange *x);
pl_produce_state pl_v2_produce(pl_exchange *x);
void pl_v2_release(pl_exchange *x);

/* http_metadata.c */
const char *pl_v2_model_in_path(pl_exchange *x); /* NULL once it has refused the request */
void pl_v2_show_server(pl_exchange *x);
void pl_v2_show_index(pl_exchange *x);
void pl_v2_show_model(pl_exchange *x);
void pl_v2_show_model_ready(pl_exchange *x);
void pl_v2_show_config(pl_exchange *x);
void pl_v2_show_statistics(pl_exchange *x);
