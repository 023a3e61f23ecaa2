/* handshakes.h: keeps TLS handshakes, which need no key, from taking over the event loop or the memory. Left
 * to itself, libmicrohttpd runs every handshake that can run before it serves anyone else, at milliseconds
 * each, and spins on those that wait. So each handshake stays suspended, and a few at a time are resumed for
 * one step.
 *     MHD_run(daemon);
 *     pl_handshakes_suspend(&set);
 *     ... wait on set.events, unless pl_handshakes_are_ready ...
 *     pl_handshakes_resume(&set, 4);
 * The library's manual allows a suspension only in a request's callbacks, and a handshake has none. The call
 * only moves a connection between lists, which is unsafe while another thread or MHD_run walks them, or if
 * the connection is suspended or closed already. So it is made between runs, on the daemon's only thread, and
 * never once a request has begun. That holds for the sources of versions 0.9.75 and 1.0.1. */
#pragma once

#include <microhttpd.h>

#include "coordinator/api/http/clients.h"

/* The most that GnuTLS holds for a connection, with a message that it is still gathering. */
#define PL_TLS_SESSION_BYTES (48 * PL_KIB + PL_MAX_UNCONSUMED_BYTES)

typedef LIST_HEAD(, pl_handshake) pl_handshake_list;

typedef struct {
    int events;                /* an epoll */
    pl_handshake_list blocked; /* waiting for their sockets */
    /* Those that are ready for a step, the newest first. Handshakes whose hello has been answered have a list
     * of their own: their expensive step is done, and would be wasted if a flood of new ones kept them from
     * finishing. */
    pl_handshake_list unanswered, answered;
    pl_handshake_list running; /* not suspended */
} pl_handshake_set;

bool pl_handshakes_open(pl_handshake_set *set, pl_status *st); /* close it after a failure too */
void pl_handshakes_abandon(pl_handshake_set *set); /* leaves none suspended, so that the daemon can stop */
void pl_handshakes_close(pl_handshake_set *set);

/* Call these when a connection opens, when each of its requests begins, and when it closes. The last two do
 * nothing for a connection without TLS. */
void pl_handshake_begin(pl_handshake_set *set, struct MHD_Connection *connection, pl_client *client);
void pl_handshake_finish(pl_client *client);
void pl_handshake_free(pl_client *client); /* the library has freed the session by then */

void pl_handshakes_suspend(pl_handshake_set *set); /* those that are new, or have had their step */
bool pl_handshakes_are_ready(const pl_handshake_set *set);
void pl_handshakes_resume(pl_handshake_set *set, int count); /* up to `count` from each ready list */
