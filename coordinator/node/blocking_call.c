/* blocking_call.c: pulls a call's replies, and sleeps while there are none. */
#include "coordinator/node/blocking_call.h"

#include "common/base/wait.h"

static void wake(void *context) {
    pl_counter_advance(context);
}

bool pl_blocking_call(pl_engine *engine, const pl_request *request, pl_reply_handler *on_reply, void *context,
                      pl_status *st) {
    pl_counter wakes = {0};
    pl_call *call = pl_engine_submit(engine, request, wake, &wakes, st);
    if (!call) return false;
    pl_call_state state = PL_CALL_WAIT;
    while (state == PL_CALL_WAIT || state == PL_CALL_REPLY) {
        /* The counter is read first, so that a reply that comes before the wait is not slept through. */
        uint32_t seen = pl_counter_read(&wakes);
        pl_reply reply;
        state = pl_call_next(call, &reply, st);
        if (state == PL_CALL_WAIT) pl_counter_wait(&wakes, seen + 1, 0, PL_FOREVER);
        if (state == PL_CALL_REPLY && !on_reply(context, &reply, st)) state = PL_CALL_FAILED;
    }
    pl_call_release(call);
    return state == PL_CALL_DONE;
}
