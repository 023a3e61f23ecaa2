/* address.h: formats, checks and listens on network addresses. The host "0.0.0.0" means every IPv4 address,
 * and "::" every address of IPv4 and IPv6.
 *     int socket = pl_address_listen(host, &port, "--grpc-port", st); */
#pragma once

#include <net/if.h>
#include <stdint.h>

#include "common/base/status.h"

/* "127.0.0.1:8001" or "[::1]:8001". An IPv6 host may come with its brackets or without. */
typedef struct {
    char text[272];
} pl_address_string;
pl_address_string pl_address_text(const char *host, uint16_t port);

/* Whether `host` is this machine, with `port` free on each of its addresses. An error names `port_flag` in
 * its remedy. A port that is taken or forbidden is PL_IO, and a host that is unknown or not this machine is
 * PL_INVALID. */
bool pl_address_check(const char *host, uint16_t port, const char *port_flag, pl_status *st);
/* Likewise, but returns a socket that listens on one of them, or -1. A port of 0 becomes the one that was
 * taken. */
int pl_address_listen(const char *host, uint16_t *port, const char *port_flag, pl_status *st);

bool pl_address_is_loopback(const char *host); /* whether all of its addresses are */

/* The name of the network interface through which this machine reaches the numeric address `host`. */
bool pl_address_find_interface(const char *host, char name[IF_NAMESIZE]);
