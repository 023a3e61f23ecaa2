/* filters.c: finds a filter by its name. It also has map, select and their like, which apply another filter
 * or a test, given by name, to each item. */
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/operators.h"

/* These filters treat any false value, even none, as an empty sequence. */
static pl_value_list items_if_any(pl_sandbox *s, pl_value v) {
    return pl_value_truth(v) ? pl_value_iterate(s, v) : pl_value_reserve(s, 0);
}

static pl_value take_argument(pl_sandbox *s, pl_invocation *call) {
    if (call->positional.count == 0) pl_sandbox_fail(s, "a filter lacks an argument");
    call->positional.count--;
    return *call->positional.items++;
}

/* Calls the filter or test that the first argument names, with the other arguments. */
static pl_value apply(pl_sandbox *s, pl_invocation call, pl_value item, bool is_test) {
    pl_slice name = pl_value_need_string(s, take_argument(s, &call));
    const pl_builtin *builtin = is_test ? pl_builtin_test(name) : pl_builtin_filter(name);
    if (!builtin)
        pl_sandbox_fail(s, "the %s '%.*s' is not supported", is_test ? "test" : "filter", PL_EXCERPT(name));
    call.self = item;
    return pl_builtin_call(s, builtin, call);
}

static pl_value pick_attribute(pl_sandbox *s, const pl_invocation *c) {
    if (!pl_value_is_given(c->args[0])) pl_sandbox_fail(s, "map needs a filter or an attribute");
    return pl_value_at_path(s, c->self, c->args[0], c->args[1]);
}

static pl_value map(pl_sandbox *s, const pl_invocation *c) {
    static const pl_builtin by_attribute = {
        .name = "map", .run = pick_attribute, .parameters = "attribute default"};
    pl_value_list list = items_if_any(s, c->self), mapped = pl_value_reserve(s, list.count);
    for (size_t i = 0; i < list.count; i++)
        mapped.items[mapped.count++] =
            c->positional.count ? apply(s, *c, list.items[i], false)
                                : pl_builtin_call(s, &by_attribute,
                                                  (pl_invocation){.self = list.items[i], .named = c->named});
    return pl_value_sequence(s, PL_VALUE_GENERATOR, mapped);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static pl_value select_items(pl_sandbox *s, const pl_invocation *c) {
    pl_invocation test = *c;
    pl_value path = c->variant & BY_ATTRIBUTE ? take_argument(s, &test) : pl_value_none();
    pl_value_list list = items_if_any(s, c->self), kept = pl_value_reserve(s, list.count);
    for (size_t i = 0; i < list.count; i++) {
        pl_value tested = pl_value_at_path(s, list.items[i], path, pl_value_none());
        bool passes = pl_value_truth(test.positional.count ? apply(s, test, tested, true) : tested);
        if (passes == !(c->variant & REJECTS)) kept.items[kept.count++] = list.items[i];
    }
    return pl_value_sequence(s, PL_VALUE_GENERATOR, kept);
}

const pl_builtin *pl_builtin_filter(pl_slice name) {
    static const pl_builtin filters[] = {
        {.name = "map", .run = map},
        {.name = "reject", .run = select_items, .variant = REJECTS},
        {.name = "rejectattr", .run = select_items, .variant = REJECTS | BY_ATTRIBUTE},
        {.name = "select", .run = select_items},
        {.name = "selectattr", .run = select_items, .variant = BY_ATTRIBUTE},
    };
    const pl_builtin *found = pl_builtin_in(filters, PL_COUNT(filters), name);
    if (!found) found = pl_builtin_scalar_filter(name);
    return found ? found : pl_builtin_sequence_filter(name);
}
