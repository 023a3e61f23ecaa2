/* link_io.h: what the net's thread does for one link: it connects, runs the TLS handshake, receives frames,
 * sends heartbeats, and notices silence. Every function needs the net's lock held. */
#pragma once

#include "coordinator/net/link.h"

#define PL_TICKS_PER_SECOND 4

/* Connects to the next untried address. If none is left, the link is lost, with `obstacle` as the cause
 * unless that is empty. */
void pl_link_dial_next(pl_link *link, const pl_status *obstacle);
short pl_link_awaited_events(const pl_link *link); /* for poll */
bool pl_link_has_work(const pl_link *link); /* work that poll cannot see, such as bytes that GnuTLS holds */
void pl_link_advance(pl_link *link, short events); /* releases the lock during a handshake */
void pl_link_tick(pl_link *link);
