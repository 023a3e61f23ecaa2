#include "coordinator/util/thread.h"

#include <string.h>

bool pl_thread_start(pthread_t *thread, void *(*run)(void *context), void *context, pl_status *st) {
    int error = pthread_create(thread, NULL, run, context);
    return error == 0 ||
           pl_fail(st, PL_IO, "cannot start a thread: %s; raise the limit on processes", strerror(error));
}
