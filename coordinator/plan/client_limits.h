/* client_limits.h: how much of a server its clients may hold, and the host memory that this comes to. A limit
 * that the user set stands. One that was left open is its default, which the planner scales down where
 * memory is short. The number of connections also follows the limit on open files. */
#pragma once

#include "coordinator/api/frontend.h"

/* A scale counts sixty-fourths of the defaults. */
enum { PL_LEAST_SCALE = 1, PL_FULL_SCALE = 64 };

typedef struct {
    uint32_t max_queued_requests; /* 0 leaves any of these three open */
    size_t max_queued_bytes, max_request_bytes;
    uint32_t idle_seconds;
    bool port_is_on[PL_PORT_COUNT];
    bool tls;
    bool has_other_hosts; /* their links need descriptors too */
} pl_clients_config;

typedef struct {
    uint32_t scale;
    uint32_t max_queued_requests;
    size_t max_queued_bytes, max_request_bytes;
    uint32_t max_open_calls;
    uint32_t max_connections[PL_PORT_COUNT]; /* 0 for a port that is off */
    uint32_t wanted_descriptors;             /* the limit on open files at which no port is short */
    bool short_of_descriptors;
} pl_client_limits;

pl_client_limits pl_client_limits_of(const pl_clients_config *config, uint32_t scale,
                                     size_t descriptor_limit);

/* Fills in the servers' limits, and leaves the address and the names to the caller. */
pl_frontend_config pl_client_frontend_config(const pl_clients_config *config, const pl_client_limits *limits);

/* The most host memory that the servers hold for their clients. */
typedef struct {
    size_t messages;    /* requests that arrive or are being read, and large replies */
    size_t connections; /* their own state, with their handshakes and small messages */
    size_t sockets;     /* the kernel's buffers, for which a cgroup is charged */
    size_t total;
} pl_client_bytes;

pl_client_bytes pl_client_bytes_of(const pl_clients_config *config, const pl_client_limits *limits);

/* Raises this process's limit on open files as far as it may go, and returns it. */
size_t pl_raise_descriptor_limit(void);
/* The lowest such limit under which a server starts. */
size_t pl_least_descriptors(const pl_clients_config *config);
