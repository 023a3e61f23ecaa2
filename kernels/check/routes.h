/* routes.h: a router as the host knows it, and the routes that pl_router says it must choose.
 *     host_router router = {.in = in, .weights = weights, .routing = {.sigmoid = true}};
 *     expect_routes(r, &router, rows, routes); */
#pragma once

#include "kernels/check/rig.h"

typedef struct {
    const float *in;      /* [rows, hidden] */
    const float *weights; /* [count, hidden]; the logits must be exact in any order */
    bool rounds_logits; /* even so, since the product scales its inputs to integers; ties may go either way */
    pl_routing routing;
    const float *bias, *choice_biases, *expert_scales; /* [count] each, or NULL */
    const float *shared_gate;                          /* [hidden], or NULL */
} host_router;

void expect_routes(rig *r, const host_router *router, size_t rows, const pl_routed_expert *routes);
/* What multiplies a row of the shared expert's output. */
estimate shared_weight(const rig *r, const host_router *router, size_t row);
