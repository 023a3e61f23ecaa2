/* site.h: an engine over toy ranks, for the targets that serve it on loopback. */
#pragma once

#include "coordinator/api/site.h"

pl_site *fuzz_site(void);
void fuzz_await_idle(void); /* aborts if a request or a page is left behind */
