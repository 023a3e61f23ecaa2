/* frontend.h: an engine over toy ranks, for the targets that serve it on loopback. */
#pragma once

#include "coordinator/api/frontend.h"

pl_frontend *fuzz_frontend(void);
void fuzz_await_idle(void); /* aborts if a request or a page is left behind */
