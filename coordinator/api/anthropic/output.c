/* output.c: the message that answers a request, and its events. Each item is a content block. */
#include "coordinator/api/anthropic/anthropic.h"
#include "coordinator/api/anthropic/errors.h"

/* How the answer ended */

static bool has_filled_context(const pl_adapter *a) {
    const pl_reply *last = &a->reader.reply;
    return last->completion_tokens != a->max_tokens &&
           last->prompt_tokens + last->completion_tokens >= pl_engine_plan(a->engine)->settings.max_model_len;
}

/* A stop string of the model's own is the end of its turn. */
static const char *stop(pl_adapter *a) {
#define REASON(name) "'stop_reason':'" name "','stop_sequence':null"
    const pl_reply *last = &a->reader.reply;
    if (last->finish == PL_FINISH_LENGTH)
        return has_filled_context(a) ? REASON("model_context_window_exceeded") : REASON("max_tokens");
    if (last->stop_string.size > 0 && pl_anthropic_of(a)->has_stop_sequences)
        return "'stop_reason':'stop_sequence','stop_sequence':$STOP_SEQUENCE";
    return last->calls > 0 ? REASON("tool_use") : REASON("end_turn");
#undef REASON
}

static void put_stop_sequence(pl_adapter *a) {
    pl_json_put_string(&(pl_json_writer){.out = a->out}, NULL, a->reader.reply.stop_string);
}

static int64_t uncached_tokens(const pl_adapter *a) {
    return (int64_t)a->reader.reply.prompt_tokens - a->reader.reply.cached_tokens;
}

static void put_error(pl_adapter *a) {
    pl_anthropic_write_error(a->out, a->error_status, a->error_message);
}

/* Blocks */

static const char *thinking(pl_adapter *a) {
    return pl_anthropic_of(a)->omits_thinking ? "" : "$TEXT";
}

/* The signature's event must not begin before the thinking has ended, or no error could follow it. */
static const char *thinking_deltas(pl_adapter *a) {
    return pl_anthropic_of(a)->omits_thinking ? "$SKIM" : "$DELTAS";
}

static const char *signature(pl_adapter *a) {
    return pl_anthropic_of(a)->omits_thinking ? PL_SEAL "$TEXT" : PL_SEAL;
}

/* An input is an object within the answer, so one that was cut short must give way to an empty one. It takes
 * a pass of its own to find that out. */
static const char *input(pl_adapter *a) {
    return pl_items_cut_short(&a->reader) ? "{}" : "$ARGUMENTS";
}

static pl_call_state skim(pl_adapter *a, pl_round *round) {
    return pl_adapter_read(a, round);
}

static pl_call_state put_arguments(pl_adapter *a, pl_round *round) {
    pl_call_state state = pl_adapter_read(a, round);
    if (state == PL_CALL_REPLY) pl_buffer_append_slice(a->out, a->reader.piece.text);
    return state;
}

static const pl_slot slots[] = {
    {"STOP", .choose = stop},
    {"STOP_SEQUENCE", .put = put_stop_sequence},
    {"UNCACHED_TOKENS", .number = uncached_tokens},
    {"ERROR", .put = put_error},
    {"THINKING", .choose = thinking},
    {"THINKING_DELTAS", .choose = thinking_deltas},
    {"SIGNATURE", .choose = signature},
    {"INPUT", .choose = input},
    {"SKIM", .repeat = skim},
    {"ARGUMENTS", .repeat = put_arguments},
    {0},
};

/* clang-format off */
#define MESSAGE(members) "{'id':'msg_$ID','type':'message','role':'assistant','model':$MODEL," members "}"
#define USAGE(output)                                                                                        \
    "'usage':{'input_tokens':$UNCACHED_TOKENS,'cache_read_input_tokens':$CACHED_TOKENS,"                     \
    "'cache_creation_input_tokens':0,'output_tokens':" output "}"
#define LAST_USAGE USAGE("$OUTPUT_TOKENS,'output_tokens_details':{'thinking_tokens':$REASONING_TOKENS}")
#define EMPTY_MESSAGE MESSAGE("'content':[],'stop_reason':null,'stop_sequence':null," USAGE("0"))

#define TEXT(text) "{'type':'text','text':'" text "'}"
#define THINKING(text, signature) "{'type':'thinking','thinking':'" text "','signature':'" signature "'}"
#define TOOL_USE(input) "{'type':'tool_use','id':'toolu_$ITEM_ID','name':$NAME,'input':" input "}"

#define DELTA(type, key, text)                                                                               \
    PL_EVENT("content_block_delta", ",'index':$INDEX,'delta':{'type':'" type "','" key "':'" text "'}")
#define BLOCK(empty, deltas)                                                                                 \
    PL_EVENT("content_block_start", ",'index':$INDEX,'content_block':" empty)                                \
    deltas                                                                                                   \
    PL_EVENT("content_block_stop", ",'index':$INDEX")

const pl_answer_stencils pl_anthropic_stencils = {
    .slots = slots,
    .whole = MESSAGE("'content':[$ITEMS],$STOP," LAST_USAGE),
    .stream = PL_EVENT("message_start", ",'message':" EMPTY_MESSAGE)
              "$ITEM_EVENTS"
              PL_EVENT("message_delta", ",'delta':{$STOP}," LAST_USAGE)
              PL_EVENT("message_stop", ""),
    .stream_error = "event: error\ndata: $ERROR\n\n",
    .token_count = "{'input_tokens':$PROMPT_TOKENS}",
    .items[PL_CONTENT_ITEM] = {
        .whole = TEXT("$TEXT"),
        .events = BLOCK(TEXT(""), "$DELTAS"),
        .delta = DELTA("text_delta", "text", "$DELTA")},
    .items[PL_REASONING_ITEM] = {
        .whole = THINKING("$THINKING", "$SIGNATURE"),
        .events = BLOCK(THINKING("", ""),
                        "$THINKING_DELTAS" DELTA("signature_delta", "signature", "$SIGNATURE")),
        .delta = DELTA("thinking_delta", "thinking", "$DELTA")},
    .items[PL_CALL_ITEM] = {
        .whole = TOOL_USE("$SKIM$INPUT"),
        .events = BLOCK(TOOL_USE("{}"), "$DELTAS"),
        .delta = DELTA("input_json_delta", "partial_json", "$DELTA")},
};
/* clang-format on */
