/* listeners.h: the sockets on which the first host waits for the others. pl_net_listen says which addresses
 * they have. */
#pragma once

#include <stdint.h>

#include "common/base/size.h"
#include "common/base/status.h"

#define PL_MAX_LISTENERS 8
/* The backlog is short, because the kernel holds the bytes of every connection that waits in it. */
#define PL_LISTENERS_BACKLOG 64
/* The kernel doubles both. The listener sends the steps, and joiners send little. */
#define PL_LISTENERS_SEND_BYTES (128 * PL_KIB)
#define PL_LISTENERS_RECEIVE_BYTES (16 * PL_KIB)

typedef struct {
    int fds[PL_MAX_LISTENERS];
    uint32_t count;
} pl_listeners;

bool pl_listeners_open(pl_listeners *l, const char *host, uint16_t *port, pl_status *st);
void pl_listeners_close(pl_listeners *l); /* after a failure too */
