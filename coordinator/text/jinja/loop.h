/* loop.h: the state of a `for`, which its body sees as `loop`. As in Jinja, an item is tested against the
 * loop's condition only when it is needed, so the condition sees what the body has changed.
 *     for (size_t i = 0; pl_loop_has(loop, i); i++) use(loop->kept.items[loop->index = i]); */
#pragma once

#include "coordinator/text/jinja/value.h"

typedef struct pl_loop {
    size_t index;
    pl_value_list kept;     /* has room for all of `untested` */
    pl_value_list untested; /* empty if there is no condition */
    bool (*keeps)(void *context, pl_value item);
    void *context;
} pl_loop;

bool pl_loop_has(pl_loop *loop, size_t index);
pl_value pl_loop_attribute(pl_loop *loop, pl_slice name); /* absent if there is no such attribute */
