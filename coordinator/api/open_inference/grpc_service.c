/* grpc_service.c: the table of inference.GRPCInferenceService's methods, and those that only describe the
 * server. */
#include "coordinator/api/open_inference/grpc_service.h"

#include "coordinator/api/open_inference/grpc_infer.h"
#include "coordinator/api/open_inference/metadata.h"
#include "proto/open_inference.pb-c.h"

/* Takes the reference. */
static void reply_with(pl_rpc *rpc, const ProtobufCMessageDescriptor *type, json_t *fields) {
    const ProtobufCMessage *reply = fields ? pl_protobuf_from_json(type, fields, pl_rpc_scratch(rpc)) : NULL;
    if (reply) {
        pl_rpc_reply(rpc, reply);
    } else {
        pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED, PL_NO_MEMORY_TEXT);
    }
    json_decref(fields);
}

static const char *find_model(pl_rpc *rpc, ProtobufCBinaryData name, ProtobufCBinaryData version) {
    pl_status st = {0};
    const char *model =
        pl_v2_find_model(pl_rpc_frontend(rpc), pl_field_text(name), pl_field_text(version), &st);
    if (!model) pl_rpc_refuse(rpc, GRPC_STATUS_NOT_FOUND, "%s", st.text);
    return model;
}

static void server_live(pl_rpc *rpc, const void *message) {
    (void)message;
    reply_with(rpc, &inference__server_live_response__descriptor,
               json_pack("{sb}", "live", pl_frontend_alive(pl_rpc_frontend(rpc), &(pl_status){0})));
}

static void server_ready(pl_rpc *rpc, const void *message) {
    (void)message;
    reply_with(rpc, &inference__server_ready_response__descriptor,
               json_pack("{sb}", "ready", pl_frontend_ready(pl_rpc_frontend(rpc), &(pl_status){0})));
}

/* As in Triton, a model that is not served is not ready, which is no error. */
static void model_ready(pl_rpc *rpc, const void *message) {
    const Inference__ModelReadyRequest *request = message;
    pl_status st = {0};
    bool ready = pl_v2_find_model(pl_rpc_frontend(rpc), pl_field_text(request->name),
                                  pl_field_text(request->version), &st) &&
                 pl_frontend_ready(pl_rpc_frontend(rpc), &st);
    reply_with(rpc, &inference__model_ready_response__descriptor, json_pack("{sb}", "ready", ready));
}

static void server_metadata(pl_rpc *rpc, const void *message) {
    (void)message;
    reply_with(rpc, &inference__server_metadata_response__descriptor, pl_v2_server_metadata());
}

static void model_metadata(pl_rpc *rpc, const void *message) {
    const Inference__ModelMetadataRequest *request = message;
    const char *model = find_model(rpc, request->name, request->version);
    if (model) reply_with(rpc, &inference__model_metadata_response__descriptor, pl_v2_model_metadata(model));
}

static void model_config(pl_rpc *rpc, const void *message) {
    const Inference__ModelConfigRequest *request = message;
    const char *model = find_model(rpc, request->name, request->version);
    if (model)
        reply_with(rpc, &inference__model_config_response__descriptor,
                   json_pack("{so}", "config", pl_v2_model_config(model)));
}

static void model_statistics(pl_rpc *rpc, const void *message) {
    const Inference__ModelStatisticsRequest *request = message;
    const char *model = find_model(rpc, request->name, request->version);
    if (model)
        reply_with(rpc, &inference__model_statistics_response__descriptor,
                   pl_v2_statistics(pl_rpc_frontend(rpc), model));
}

static void repository_index(pl_rpc *rpc, const void *message) {
    const Inference__RepositoryIndexRequest *request = message;
    reply_with(rpc, &inference__repository_index_response__descriptor,
               json_pack("{so}", "models", pl_v2_index(pl_rpc_frontend(rpc), request->ready)));
}

#define PROBE .probe = true, .ignores_drain = true, .keyless = true
#define INFERENCE                                                                                            \
    .state_bytes = sizeof(pl_rpc_inferences), .produce = pl_v2_produce_reply, .release = pl_v2_release_all

static const pl_method methods[] = {
    {.name = "ServerLive",
     .request = &inference__server_live_request__descriptor,
     .receive = server_live,
     PROBE},
    {.name = "ServerReady",
     .request = &inference__server_ready_request__descriptor,
     .receive = server_ready,
     PROBE},
    {.name = "ModelReady",
     .request = &inference__model_ready_request__descriptor,
     .receive = model_ready,
     PROBE},
    {.name = "ServerMetadata",
     .request = &inference__server_metadata_request__descriptor,
     .receive = server_metadata},
    {.name = "ModelMetadata",
     .request = &inference__model_metadata_request__descriptor,
     .receive = model_metadata},
    {.name = "ModelConfig", .request = &inference__model_config_request__descriptor, .receive = model_config},
    {.name = "ModelStatistics",
     .request = &inference__model_statistics_request__descriptor,
     .receive = model_statistics},
    {.name = "RepositoryIndex",
     .request = &inference__repository_index_request__descriptor,
     .receive = repository_index},
    {.name = "ModelInfer",
     .request = &inference__model_infer_request__descriptor,
     .receive = pl_v2_model_infer,
     INFERENCE},
    {.name = "ModelStreamInfer",
     .request = &inference__model_infer_request__descriptor,
     .receive = pl_v2_model_stream_infer,
     INFERENCE,
     .client_streams = true,
     .polled = true},
};

/* With Triton's header, any failure ends the stream with a status. */
const pl_service pl_open_inference_service = {.flag_header = "triton_grpc_error",
                                              .name = "inference.GRPCInferenceService",
                                              .methods = methods,
                                              .method_count = PL_COUNT(methods)};
