#include "coordinator/text/jinja/loop.h"

bool pl_loop_has(pl_loop *loop, size_t index) {
    while (index >= loop->kept.count && loop->untested.count > 0) {
        pl_value item = *loop->untested.items++;
        loop->untested.count--;
        if (loop->keeps(loop->context, item)) loop->kept.items[loop->kept.count++] = item;
    }
    return index < loop->kept.count;
}

static int64_t length(pl_loop *loop) {
    pl_loop_has(loop, SIZE_MAX);
    return (int64_t)loop->kept.count;
}

pl_value pl_loop_attribute(pl_loop *loop, pl_slice name) {
    int64_t index = (int64_t)loop->index;
    if (pl_slice_is(name, "index0")) return pl_value_trusted_integer(index);
    if (pl_slice_is(name, "index")) return pl_value_trusted_integer(index + 1);
    if (pl_slice_is(name, "first")) return pl_value_boolean(index == 0);
    if (pl_slice_is(name, "last")) return pl_value_boolean(!pl_loop_has(loop, loop->index + 1));
    if (pl_slice_is(name, "length")) return pl_value_integer(length(loop));
    if (pl_slice_is(name, "revindex")) return pl_value_integer(length(loop) - index);
    if (pl_slice_is(name, "revindex0")) return pl_value_integer(length(loop) - index - 1);
    if (pl_slice_is(name, "depth")) return pl_value_integer(1);
    if (pl_slice_is(name, "depth0")) return pl_value_integer(0);
    if (pl_slice_is(name, "previtem") && index > 0) return loop->kept.items[index - 1];
    if (pl_slice_is(name, "nextitem") && pl_loop_has(loop, loop->index + 1))
        return loop->kept.items[index + 1];
    return (pl_value){0};
}
