/* thread.h: starts a thread, and reports a failure with its remedy. */
#pragma once

#include <pthread.h>

#include "common/base/status.h"

bool pl_thread_start(pthread_t *thread, void *(*run)(void *context), void *context, pl_status *st);
