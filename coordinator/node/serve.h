/* serve.h: the life of a server, from opening its ports to the end of its drain.
 * The calling thread starts the ranks, and starts them again when they fail. A second thread waits for the
 * request to stop, and drains, so that the two can happen at once. A request that was accepted is still
 * finished if a rank dies during the drain, or if the drain begins during a restart. */
#pragma once

#include "coordinator/node/api_servers.h"
#include "coordinator/node/node.h"

typedef struct {
    pl_node_config node;
    pl_api_config api;
    const char *generated_key_file; /* or NULL; see generated_key.h */
    uint32_t drain_seconds;
    uint32_t max_restarts;
    uint32_t forget_restart_seconds; /* each such span in service takes one restart off the count */
    /* Optional. It runs on the second thread once the server is first ready, so it may call the server. */
    void (*on_first_ready)(const pl_node *node, const pl_api_servers *servers);
} pl_serve_config;

/* True once the server has been asked to stop, and has drained. */
bool pl_serve(const pl_serve_config *config, pl_status *st);
