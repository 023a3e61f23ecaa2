/* frontend.h: the state that a node's gRPC and HTTP servers share: the engine, the model's names, the limits,
 * the access rules, and the drain before a shutdown. It outlives both servers.
 *     pl_frontend frontend = {.config = config, .engine = engine};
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
/* The largest reply that is built in one piece. It is what gRPC's clients accept by default. */
#define PL_MAX_REPLY_BYTES (4 * PL_MIB)
/* A probe is a call for health, status or metrics. The servers keep this much capacity for probes alone, so
 * that they are still answered under overload. */
#define PL_SPARE_PROBE_CALLS 64

#define PL_STOPPING_TEXT "the server is stopping; retry on another, or once it is back"

/* For quoting the start of a client's text in a message: printf("%.*s", PL_QUOTE(name)). */
#define PL_QUOTE(text) (int)PL_MIN((text).size, (size_t)100), (text).data

/* The strings and lists are borrowed. */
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
    _Atomic uint32_t max_open_calls; /* for each server; a call beyond it is refused at once */
    /* Each port's share of the limit on open files, or 0 for a port that is off. It includes the connections
     * kept for probes, and those that are in their handshake or are closing. */
    _Atomic uint32_t max_connections[PL_PORT_COUNT];
} pl_frontend_config;

static inline int64_t pl_idle_timeout_ns(const pl_frontend_config *config) {
    return config->idle_seconds * PL_SECOND_NS;
}

/* The shorter timeout, for a handshake or a probe. */
static inline int64_t pl_handshake_timeout_ns(const pl_frontend_config *config) {
    return PL_MIN(config->idle_seconds, PL_GREETING_SECONDS) * PL_SECOND_NS;
}

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is only one, so fields go by meaning */
typedef struct {
    pl_frontend_config config;
    pl_engine *engine;
    pl_access access;
    pl_port_state ports[PL_PORT_COUNT];

    /* Both are set before the weights load, the description first, so a reader that sees `plan` may use both.
     * The description is what `plan --json` prints. It is replaced if the load changes the weights' type. */
    json_t *_Atomic plan_description;
    const pl_plan *_Atomic plan;

    atomic_bool stopping;      /* the drain has begun, so new work is refused */
    atomic_bool drain_expired; /* its grace period is over, so the servers end the calls that are left */
    pl_counter calls_begun, calls_ended; /* of the calls for which a drain waits */
} pl_frontend;

/* Returns the served name that equals `name`, or the first one if `name` is empty. Any other name fails. */
const char *pl_frontend_find_model(const pl_frontend *frontend, pl_slice name, pl_status *st);
/* The commit of a model from the hub, once the model is planned. Otherwise NULL. */
const char *pl_frontend_commit(const pl_frontend *frontend);

/* The server is alive unless a listener is dead or the engine is stuck. That check takes no lock. A server
 * that is ready is also alive. */
bool pl_frontend_alive(pl_frontend *frontend, pl_status *st);
bool pl_frontend_ready(pl_frontend *frontend, pl_status *st);

/* Detokenizes, unless the text would pass PL_MAX_REPLY_BYTES: a few bytes of ids may stand for much text. */
bool pl_frontend_detokenize(pl_frontend *frontend, const int32_t *tokens, size_t count,
                            bool skip_special_tokens, pl_buffer *text, pl_status *st);

/* Refuses new work, gives open calls `grace_ns` to finish, and has the servers fail the rest as unavailable.
 * The ports stay open meanwhile, so that a probe hears that the server is stopping, and not that it is
 * dead. */
void pl_frontend_drain(pl_frontend *frontend, int64_t grace_ns);
