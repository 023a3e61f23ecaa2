/* frontend.h: what a node's gRPC and HTTP servers share: the engine, the model's names, the limits, who may
 * call, and the drain. It outlives both servers. pl_frontend frontend = {.config = config, .engine = engine};
 *     ... start the servers, load the model, serve ...
 *     pl_frontend_drain(&frontend, grace_ns);   // then stop the servers */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "common/base/size.h"
#include "common/base/wait.h"
#include "coordinator/api/access.h"
#include "coordinator/api/port.h"
#include "coordinator/engine/engine.h"

/* A message of up to this size is never refused. Larger ones share a bounded pool while they wait. */
#define PL_SMALL_MESSAGE_BYTES (16 * PL_KIB)
#define PL_MAX_REPLY_BYTES (4 * PL_MIB) /* of one that is made in a piece; what gRPC's clients accept */
#define PL_SPARE_PROBE_CALLS 64

#define PL_STOPPING_TEXT "the server is stopping; retry on another, or once it is back"

/* For quoting the start of a client's text in a message: printf("%.*s", PL_QUOTE(name)). */
#define PL_QUOTE(text) (int)PL_MIN((text).size, (size_t)100), (text).data

/* Its lists are borrowed. */
typedef struct {
    const char *host; /* an IPv4 or IPv6 address, or a name */
    const char *const *model_names;
    size_t model_name_count;    /* at least 1 */
    const char *const *origins; /* the web pages that may call, or "*" */
    size_t origin_count;
    uint32_t idle_seconds; /* how long a client may be silent, take to send a request, or not read */
    bool tls;

    /* Where the model leaves too little memory, these three are lowered once, before the engine starts. */
    _Atomic size_t max_request_bytes;
    _Atomic uint32_t max_open_calls; /* on each server; past it, a refusal at once */
    /* What a port's share of the descriptors allows. It counts connections that are shaking hands or that
     * close. It includes the room for probes, and is 0 for a port that is off. */
    _Atomic uint32_t max_connections[PL_PORT_COUNT];
} pl_frontend_config;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is only one, so fields go by meaning */
typedef struct {
    pl_frontend_config config;
    pl_engine *engine;
    pl_access access;
    pl_port_state ports[PL_PORT_COUNT];

    /* Set before the weights load: first the description, which is `plan --json`'s. That is replaced if the
     * load changes their type. */
    json_t *_Atomic plan_description;
    const pl_plan *_Atomic plan;

    atomic_bool stopping;    /* only informative calls are admitted */
    atomic_bool overdue;     /* the drain's time is up, and the servers end what is left */
    pl_counter begun, ended; /* the other calls, for which a drain waits */
} pl_frontend;

/* The served name that equals `name`, or the first if that is empty. NULL, with the remedy, for any other. */
const char *pl_frontend_find_model(const pl_frontend *frontend, pl_text name, pl_status *st);
const char *
pl_frontend_commit(const pl_frontend *frontend); /* of a model from the hub, once it is planned; or NULL */

/* Liveness is false if a listener is dead or the engine is stuck, and takes no lock. Readiness implies it. */
bool pl_frontend_alive(pl_frontend *frontend, pl_status *st);
bool pl_frontend_ready(pl_frontend *frontend, pl_status *st);

/* Detokenizes, unless the text would pass PL_MAX_REPLY_BYTES: a few bytes of ids may stand for much text. */
bool pl_frontend_detokenize(pl_frontend *frontend, const int32_t *tokens, size_t count,
                            bool skip_special_tokens, pl_buffer *text, pl_status *st);

/* Refuses new work, gives open calls `grace_ns` to finish, and has the servers fail the rest as unavailable.
 * The ports stay open meanwhile, so that a probe hears that the server is stopping, and not that it is
 * dead. */
void pl_frontend_drain(pl_frontend *frontend, int64_t grace_ns);
