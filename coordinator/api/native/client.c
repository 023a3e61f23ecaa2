/* client.c: one blocking call of Generate, over gRPC's core library. */
#include "coordinator/api/native/client.h"

#include "common/base/size.h"
#include "coordinator/api/grpc/protobuf.h"
#include "coordinator/net/grpc_core.h"
#include "proto/plimsoll.pb-c.h"

#define SCRATCH_BYTES (64 * PL_MIB)

typedef struct {
    grpc_channel *channel;
    grpc_completion_queue *queue;
    grpc_call *call;
    grpc_metadata_array headers, trailers;
    pl_scratch scratch;
} client;

static void open_call(client *c, const char *address) {
    pl_grpc_library_open();
    grpc_arg args[] = {
        pl_grpc_integer_arg(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        pl_grpc_integer_arg(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
    };
    grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
    c->channel = grpc_channel_create(address, credentials, &(grpc_channel_args){PL_COUNT(args), args});
    grpc_channel_credentials_release(credentials);
    c->queue = grpc_completion_queue_create_for_pluck(NULL);
    c->call = grpc_channel_create_call(c->channel, NULL, GRPC_PROPAGATE_DEFAULTS, c->queue,
                                       grpc_slice_from_static_string("/plimsoll.v1.Inference/Generate"), NULL,
                                       gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_metadata_array_init(&c->headers);
    grpc_metadata_array_init(&c->trailers);
}

static void close_call(client *c) {
    grpc_metadata_array_destroy(&c->headers);
    grpc_metadata_array_destroy(&c->trailers);
    grpc_call_unref(c->call);
    grpc_completion_queue_shutdown(c->queue);
    grpc_completion_queue_destroy(c->queue);
    grpc_channel_destroy(c->channel);
    pl_grpc_library_close();
}

/* A batch that fails has ended the call, and the call's status says why. */
static void run_batch(client *c, const grpc_op *ops, size_t count) {
    pl_grpc_start_batch(c->call, ops, count, c);
    grpc_completion_queue_pluck(c->queue, c, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
}

static bool write_prompt(const pl_prompt *prompt, Plimsoll__V1__GenerateRequest *request,
                         pl_scratch *scratch) {
    if (prompt->kind == PL_PROMPT_TEXT) {
        request->optional_prompt_case = PLIMSOLL__V1__GENERATE_REQUEST__OPTIONAL_PROMPT_PROMPT;
        request->prompt = pl_text_field(prompt->text);
    } else if (prompt->kind == PL_PROMPT_TOKENS) {
        request->prompt_token_ids = (int32_t *)prompt->tokens;
        request->n_prompt_token_ids = prompt->count;
    } else {
        request->messages =
            pl_protobuf_array(&plimsoll__v1__chat_message__descriptor, prompt->count, scratch);
        if (!request->messages) return false;
        request->n_messages = prompt->count;
        for (size_t i = 0; i < prompt->count; i++) {
            request->messages[i]->role = pl_text_field(prompt->messages[i].role);
            request->messages[i]->content = pl_text_field(prompt->messages[i].content);
        }
    }
    return true;
}

/* NULL if memory runs out. */
static grpc_byte_buffer *pack_request(const pl_prompt *prompt, int32_t max_tokens, pl_scratch *scratch) {
    Plimsoll__V1__GenerateRequest request = PLIMSOLL__V1__GENERATE_REQUEST__INIT;
    request.optional_max_tokens_case = PLIMSOLL__V1__GENERATE_REQUEST__OPTIONAL_MAX_TOKENS_MAX_TOKENS;
    request.max_tokens = max_tokens;
    request.optional_temperature_case = PLIMSOLL__V1__GENERATE_REQUEST__OPTIONAL_TEMPERATURE_TEMPERATURE;
    request.temperature = 0;
    grpc_byte_buffer *buffer =
        write_prompt(prompt, &request, scratch) ? pl_protobuf_pack(&request.base) : NULL;
    pl_scratch_free(scratch);
    return buffer;
}

static void send_request(client *c, const char *key, grpc_byte_buffer *request) {
    pl_buffer bearer = {0};
    if (key) pl_buffer_printf(&bearer, "Bearer %s", key);
    grpc_metadata header = {.key = grpc_slice_from_static_string("authorization"),
                            .value = grpc_slice_from_copied_string(pl_buffer_text(&bearer))};
    grpc_op ops[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA,
         .data.send_initial_metadata = {.count = key != NULL, .metadata = &header}},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = request},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_INITIAL_METADATA,
         .data.recv_initial_metadata.recv_initial_metadata = &c->headers},
    };
    run_batch(c, ops, PL_COUNT(ops));
    grpc_byte_buffer_destroy(request);
    grpc_slice_unref(header.value);
    pl_buffer_free(&bearer);
}

static bool read_replies(client *c, pl_text_callback *on_text, void *context, pl_status *st) {
    for (;;) {
        grpc_byte_buffer *buffer = NULL;
        run_batch(c, &(grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &buffer}, 1);
        if (!buffer) return true;
        const Plimsoll__V1__GenerateReply *reply =
            pl_protobuf_unpack(&plimsoll__v1__generate_reply__descriptor, buffer, &c->scratch, st);
        grpc_byte_buffer_destroy(buffer);
        if (reply && reply->reasoning.len > 0) on_text(context, pl_field_text(reply->reasoning), true);
        if (reply && reply->text.len > 0) on_text(context, pl_field_text(reply->text), false);
        pl_scratch_free(&c->scratch);
        if (!reply) return false;
    }
}

static bool read_status(client *c, pl_status *st) {
    grpc_status_code code = GRPC_STATUS_UNKNOWN;
    grpc_slice text = grpc_empty_slice();
    grpc_op op = {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                  .data.recv_status_on_client = {
                      .trailing_metadata = &c->trailers, .status = &code, .status_details = &text}};
    run_batch(c, &op, 1);
    if (code != GRPC_STATUS_OK)
        pl_fail(st, pl_code_from_grpc(code), "%.*s", (int)GRPC_SLICE_LENGTH(text),
                (const char *)GRPC_SLICE_START_PTR(text));
    grpc_slice_unref(text);
    return code == GRPC_STATUS_OK;
}

bool pl_grpc_generate(const char *address, const char *key, const pl_prompt *prompt, int32_t max_tokens,
                      pl_text_callback *on_text, void *context, pl_status *st) {
    client c = {.scratch = {.limit_bytes = SCRATCH_BYTES}};
    open_call(&c, address);
    grpc_byte_buffer *request = pack_request(prompt, max_tokens, &c.scratch);
    if (request) send_request(&c, key, request);
    bool ok = request ? read_replies(&c, on_text, context, st) && read_status(&c, st) : pl_fail_memory(st);
    close_call(&c);
    return ok || pl_while(st, "calling Generate on %s", address);
}
