/* admission.h: makes an exchange from a request's headers, and refuses whatever the headers alone rule out: a
 * foreign Host or Origin, a missing key or certificate, an unknown route, or a body that cannot be taken. */
#pragma once

#include "coordinator/api/http/exchange.h"

/* A refused exchange is returned too, with its error written and no route. NULL if memory runs out. */
pl_exchange *pl_exchange_open(pl_exchange_set *set, struct MHD_Connection *connection, const char *method,
                              const char *path);
