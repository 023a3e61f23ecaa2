/* service_reflection.c: gRPC's server reflection, from the descriptors built into the program. Versions v1
 * and v1alpha have the same messages. A file is sent alone: clients ask by name for any that it imports. */
#include "coordinator/api/ops/services.h"
#include "proto/descriptor_outline.pb-c.h"
#include "proto/descriptors.h"
#include "proto/reflection.pb-c.h"

typedef Grpc__Reflection__V1__ServerReflectionRequest reflection_request;
typedef Grpc__Reflection__V1__ServerReflectionResponse reflection_reply;
#define REQUEST(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define RESPONSE(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

/* Symbols */

/* Whether `symbol` is `name`, or inside it. `rest` is then what follows the dot, or empty. */
static bool enter_scope(ProtobufCBinaryData symbol, ProtobufCBinaryData name, ProtobufCBinaryData *rest) {
    if (name.len == 0 || symbol.len < name.len || memcmp(symbol.data, name.data, name.len) != 0) return false;
    *rest = (ProtobufCBinaryData){0};
    if (symbol.len == name.len) return true;
    *rest = (ProtobufCBinaryData){symbol.len - name.len - 1, symbol.data + name.len + 1};
    return symbol.data[name.len] == '.' && rest->len > 0;
}

static bool same_name(ProtobufCBinaryData a, ProtobufCBinaryData b) {
    ProtobufCBinaryData rest;
    return enter_scope(a, b, &rest) && rest.len == 0;
}

static bool among_names(ProtobufCBinaryData symbol, Outline__Named *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (same_name(symbol, names[i]->name)) return true;
    return false;
}

static bool among_messages(ProtobufCBinaryData symbol, Outline__Message *const *messages, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const Outline__Message *m = messages[i];
        ProtobufCBinaryData rest;
        if (enter_scope(symbol, m->name, &rest))
            return rest.len == 0 || among_names(rest, m->fields, m->n_fields) ||
                   among_names(rest, m->enums, m->n_enums) ||
                   among_messages(rest, m->messages, m->n_messages);
    }
    return false;
}

static bool among_services(ProtobufCBinaryData symbol, Outline__Service *const *services, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ProtobufCBinaryData rest;
        if (enter_scope(symbol, services[i]->name, &rest))
            return rest.len == 0 || among_names(rest, services[i]->methods, services[i]->n_methods);
    }
    return false;
}

/* Files */

typedef bool file_test(const Outline__File *file, ProtobufCBinaryData wanted);

static bool has_name(const Outline__File *file, ProtobufCBinaryData name) {
    return same_name(name, file->name);
}

static bool defines(const Outline__File *file, ProtobufCBinaryData symbol) {
    ProtobufCBinaryData rest;
    return enter_scope(symbol, file->package, &rest) &&
           (among_messages(rest, file->messages, file->n_messages) ||
            among_names(rest, file->enums, file->n_enums) ||
            among_services(rest, file->services, file->n_services));
}

/* The serialised descriptor of the first file that passes, or NULL. */
static ProtobufCBinaryData *find_file(pl_rpc *rpc, file_test *passes, ProtobufCBinaryData wanted) {
    pl_status st = {0};
    ProtobufCBinaryData bytes = {pl_descriptor_set_bytes, (uint8_t *)pl_descriptor_set};
    Outline__FileSet *set =
        pl_protobuf_parse(&outline__file_set__descriptor, bytes, pl_rpc_scratch(rpc), &st);
    for (size_t i = 0; set && i < set->n_files; i++) {
        Outline__File *file =
            pl_protobuf_parse(&outline__file__descriptor, set->files[i], pl_rpc_scratch(rpc), &st);
        if (file && passes(file, wanted)) return &set->files[i];
    }
    if (st.code != PL_OK) pl_rpc_fail(rpc, &st);
    return NULL;
}

/* Replies. Each function takes a reply that lacks only its `message_response`. */

static void send_error(pl_rpc *rpc, reflection_reply reply, grpc_status_code code, const char *text) {
    Grpc__Reflection__V1__ErrorResponse error = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
    error.error_code = (int32_t)code;
    error.error_message = pl_string_field(text);
    reply.message_response_case = RESPONSE(ERROR_RESPONSE);
    reply.error_response = &error;
    pl_rpc_reply(rpc, &reply.base);
}

static void send_file(pl_rpc *rpc, reflection_reply reply, file_test *passes, ProtobufCBinaryData wanted) {
    Grpc__Reflection__V1__FileDescriptorResponse files = GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
    files.n_file_descriptor_proto = 1;
    files.file_descriptor_proto = find_file(rpc, passes, wanted);
    if (!files.file_descriptor_proto) {
        send_error(rpc, reply, GRPC_STATUS_NOT_FOUND, "there is no such file or symbol");
        return;
    }
    reply.message_response_case = RESPONSE(FILE_DESCRIPTOR_RESPONSE);
    reply.file_descriptor_response = &files;
    pl_rpc_reply(rpc, &reply.base);
}

static void send_no_extensions(pl_rpc *rpc, reflection_reply reply, ProtobufCBinaryData type) {
    if (!find_file(rpc, defines, type)) {
        send_error(rpc, reply, GRPC_STATUS_NOT_FOUND, "there is no such type");
        return;
    }
    Grpc__Reflection__V1__ExtensionNumberResponse none =
        GRPC__REFLECTION__V1__EXTENSION_NUMBER_RESPONSE__INIT;
    none.base_type_name = type;
    reply.message_response_case = RESPONSE(ALL_EXTENSION_NUMBERS_RESPONSE);
    reply.all_extension_numbers_response = &none;
    pl_rpc_reply(rpc, &reply.base);
}

static void send_services(pl_rpc *rpc, reflection_reply reply) {
    Grpc__Reflection__V1__ListServiceResponse list = GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
    const pl_service_table *table = pl_rpc_services(rpc);
    list.n_service = table->service_count;
    list.service =
        pl_rpc_take_messages(rpc, &grpc__reflection__v1__service_response__descriptor, list.n_service);
    if (!list.service) return;
    for (size_t i = 0; i < list.n_service; i++)
        list.service[i]->name = pl_string_field(table->services[i]->name);
    reply.message_response_case = RESPONSE(LIST_SERVICES_RESPONSE);
    reply.list_services_response = &list;
    pl_rpc_reply(rpc, &reply.base);
}

static void reflect(pl_rpc *rpc, const void *message) {
    reflection_request request = *(const reflection_request *)message;
    reflection_reply reply = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    reply.valid_host = request.host;
    reply.original_request = &request;
    switch (request.message_request_case) {
    case REQUEST(LIST_SERVICES): send_services(rpc, reply); break;
    case REQUEST(FILE_BY_FILENAME): send_file(rpc, reply, has_name, request.file_by_filename); break;
    case REQUEST(FILE_CONTAINING_SYMBOL):
        send_file(rpc, reply, defines, request.file_containing_symbol);
        break;
    case REQUEST(ALL_EXTENSION_NUMBERS_OF_TYPE):
        send_no_extensions(rpc, reply, request.all_extension_numbers_of_type);
        break;
    case REQUEST(FILE_CONTAINING_EXTENSION):
        send_error(rpc, reply, GRPC_STATUS_NOT_FOUND, "there are no extensions");
        break;
    default: send_error(rpc, reply, GRPC_STATUS_INVALID_ARGUMENT, "the request asks nothing"); break;
    }
}

static const pl_method methods[] = {
    {.name = "ServerReflectionInfo",
     .request = &grpc__reflection__v1__server_reflection_request__descriptor,
     .client_streams = true,
     .ignores_drain = true,
     .receive = reflect},
};

const pl_service pl_reflection_service = {
    .name = "grpc.reflection.v1.ServerReflection", .methods = methods, .method_count = PL_COUNT(methods)};
const pl_service pl_reflection_alpha_service = {.name = "grpc.reflection.v1alpha.ServerReflection",
                                                .methods = methods,
                                                .method_count = PL_COUNT(methods)};
