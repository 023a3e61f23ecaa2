#include "coordinator/text/jinja/builtins.h"

#define STEPS_PER_CALL 4

size_t pl_word_index(const char *words, pl_slice word) {
    for (size_t index = 0; *words; index++) {
        size_t size = strcspn(words, " ");
        if (pl_slice_equal((pl_slice){words, size}, word)) return index;
        words += size + (words[size] == ' ');
    }
    return SIZE_MAX;
}

static size_t word_count(const char *words) {
    size_t count = *words != '\0';
    for (; *words; words++) count += *words == ' ';
    return count;
}

const pl_builtin *pl_builtin_in(const pl_builtin *table, size_t count, pl_slice name) {
    for (size_t i = 0; name.size > 0 && i < count; i++)
        if (table[i].name[0] == name.data[0] && pl_slice_is(name, table[i].name)) return &table[i];
    return NULL;
}

static void bind(pl_sandbox *s, const pl_builtin *builtin, const pl_invocation *call, pl_value *args) {
    size_t count = word_count(builtin->parameters);
    PL_ASSERT(count <= PL_MAX_PARAMETERS);
    if (call->positional.count > count)
        pl_sandbox_fail(s, "%s with %zu arguments is not supported", builtin->name, call->positional.count);
    for (size_t i = 0; i < call->positional.count; i++) args[i] = call->positional.items[i];
    for (size_t i = 0; i < call->named.count; i++) {
        pl_slice name = call->named.pairs[i].key.text;
        size_t index = pl_word_index(builtin->parameters, name);
        if (index >= count)
            pl_sandbox_fail(s, "the argument '%.*s' of %s is not supported", PL_EXCERPT(name), builtin->name);
        if (index < call->positional.count) pl_sandbox_fail(s, "'%.*s' is given twice", PL_EXCERPT(name));
        args[index] = call->named.pairs[i].value;
    }
}

pl_value pl_builtin_call(pl_sandbox *s, const pl_builtin *builtin, pl_invocation call) {
    pl_value args[PL_MAX_PARAMETERS] = {0};
    if (builtin->parameters) bind(s, builtin, &call, args);
    call.args = args;
    call.variant = builtin->variant;
    pl_sandbox_spend(s, STEPS_PER_CALL);
    pl_sandbox_enter(s);
    pl_value result = builtin->run(s, &call);
    pl_sandbox_leave(s);
    return result;
}
