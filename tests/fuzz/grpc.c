/* grpc.c: fuzzes the gRPC methods. The input is a line with a method's path, and then a message for it. A
 * method that takes a stream gets the message twice. */
#include <stdio.h>

#include "coordinator/api/grpc/server.h"
#include "coordinator/api/routes/routes.h"
#include "tests/fuzz/call.h"
#include "tests/fuzz/frontend.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static pl_grpc_server *server;
    if (!server) PL_ASSERT(server = pl_grpc_start(fuzz_frontend(), &pl_grpc_services, 0, &(pl_status){0}));
    pl_slice message = {(const char *)data, size}, line = fuzz_take_line(&message);
    const pl_service *service = NULL;
    const pl_method *method = pl_method_find(&pl_grpc_services, line, &service);
    if (!method || (method->polled && !method->client_streams)) return 0; /* a watch never ends */
    char path[128];
    snprintf(path, sizeof path, "%.*s", (int)line.size, line.data);
    grpc_call *call = fuzz_call_start(pl_grpc_port(server), path);
    for (int i = 0; i <= method->client_streams; i++) fuzz_call_send(call, message);
    grpc_status_code code = fuzz_call_finish(call);
    PL_ASSERT(code != GRPC_STATUS_INTERNAL && code != GRPC_STATUS_UNKNOWN);
    fuzz_note(code == GRPC_STATUS_OK, "its status is not OK");
    fuzz_await_idle();
    return 0;
}
