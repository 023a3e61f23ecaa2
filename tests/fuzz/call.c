#include "tests/fuzz/call.h"

#include <grpc/byte_buffer_reader.h>

#include "coordinator/net/address.h"

static grpc_completion_queue *queue;

static void run(grpc_call *call, grpc_op op) {
    pl_grpc_start_batch(call, &op, 1, call);
    grpc_completion_queue_pluck(queue, call, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
}

grpc_call *fuzz_call_start(uint16_t port, const char *method) {
    static grpc_channel *channel;
    if (!channel) {
        queue = grpc_completion_queue_create_for_pluck(NULL);
        grpc_arg direct = pl_grpc_integer_arg(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
        grpc_channel_credentials *plain = grpc_insecure_credentials_create();
        channel = grpc_channel_create(pl_address_text("127.0.0.1", port).text, plain,
                                      &(grpc_channel_args){1, &direct});
        grpc_channel_credentials_release(plain);
    }
    grpc_slice name = grpc_slice_from_copied_string(method);
    grpc_call *call = grpc_channel_create_call(channel, NULL, GRPC_PROPAGATE_DEFAULTS, queue, name, NULL,
                                               gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_slice_unref(name);
    run(call, (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA});
    return call;
}

void fuzz_call_send(grpc_call *call, pl_slice message) {
    grpc_slice bytes = grpc_slice_from_copied_buffer(message.data, message.size);
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&bytes, 1);
    run(call, (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = buffer});
    grpc_byte_buffer_destroy(buffer);
    grpc_slice_unref(bytes);
}

bool fuzz_call_receive(grpc_call *call, pl_buffer *message) {
    static grpc_metadata_array headers;
    static grpc_byte_buffer *buffer;
    grpc_op ops[] = {{.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &buffer},
                     {.op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&headers}}};
    /* Only a call's first read may ask for the headers. gRPC refuses this batch on the later ones. */
    headers.count = 0;
    if (grpc_call_start_batch(call, &ops[1], 1, call, NULL) == GRPC_CALL_OK)
        grpc_completion_queue_pluck(queue, call, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    buffer = NULL;
    run(call, ops[0]);
    pl_buffer_truncate(message, 0);
    grpc_byte_buffer_reader reader;
    if (!buffer || !grpc_byte_buffer_reader_init(&reader, buffer)) return false;
    grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
    pl_buffer_append(message, GRPC_SLICE_START_PTR(bytes), GRPC_SLICE_LENGTH(bytes));
    grpc_slice_unref(bytes);
    grpc_byte_buffer_reader_destroy(&reader);
    grpc_byte_buffer_destroy(buffer);
    return true;
}

grpc_status_code fuzz_call_finish(grpc_call *call) {
    run(call, (grpc_op){.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT});
    pl_buffer reply = {0};
    while (fuzz_call_receive(call, &reply)) continue;
    pl_buffer_free(&reply);
    grpc_metadata_array trailers = {0};
    grpc_status_code code = GRPC_STATUS_UNKNOWN;
    grpc_slice details = grpc_empty_slice();
    run(call, (grpc_op){.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                        .data.recv_status_on_client = {
                            .trailing_metadata = &trailers, .status = &code, .status_details = &details}});
    grpc_slice_unref(details);
    grpc_metadata_array_destroy(&trailers);
    grpc_call_unref(call);
    return code;
}
