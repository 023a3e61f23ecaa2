#include "coordinator/text/chat/messages.h"

#include "common/base/size.h"

static pl_value name_of(const char *name) {
    return pl_value_string(pl_slice_of(name));
}

pl_value *pl_message_field(pl_sandbox *s, const pl_value *dict, const char *name) {
    return dict && dict->kind == PL_VALUE_DICT ? pl_value_find(s, dict->dict, name_of(name)) : NULL;
}

static void drop_null_fields(pl_value_dict *message) {
    size_t kept = 0;
    for (size_t i = 0; i < message->count; i++)
        if (message->pairs[i].value.kind != PL_VALUE_NONE) message->pairs[kept++] = message->pairs[i];
    message->count = kept;
}

/* gpt-oss's template takes such prose for the reasoning, and refuses a message that has `thinking` too. */
static bool has_prose_beside_calls(pl_sandbox *s, const pl_value *message) {
    const pl_value *content = pl_message_field(s, message, "content");
    return pl_message_field(s, message, "tool_calls") && content && content->kind == PL_VALUE_STRING &&
           content->text.size > 0;
}

/* Templates and clients have three names for an assistant's reasoning. */
static void alias_reasoning(pl_sandbox *s, pl_value *message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    const pl_value *reasoning = NULL;
    for (size_t i = 0; !reasoning && i < PL_COUNT(names); i++)
        reasoning = pl_message_field(s, message, names[i]);
    if (!reasoning) return;

    pl_value_dict old = message->dict;
    pl_value_dict aliased = {.pairs = pl_sandbox_take(s, old.count + 2, sizeof(pl_value_pair))};
    for (; aliased.count < old.count; aliased.count++)
        aliased.pairs[aliased.count] = old.pairs[aliased.count];
    if (!pl_message_field(s, message, "thinking") && !has_prose_beside_calls(s, message))
        pl_value_put(s, &aliased, name_of("thinking"), *reasoning);
    pl_value_put(s, &aliased, name_of("reasoning_content"), *reasoning);
    message->dict = aliased;
}

pl_value_list pl_messages_normalize(pl_sandbox *s, const pl_value *variables) {
    pl_value_list messages = pl_message_field(s, variables, "messages")->list;
    for (size_t i = 0; i < messages.count; i++) {
        drop_null_fields(&messages.items[i].dict);
        alias_reasoning(s, &messages.items[i]);
    }
    return messages;
}
