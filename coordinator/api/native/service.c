/* service.c: the table of plimsoll.v1.Inference's methods. */
#include "coordinator/api/native/service.h"

#include "coordinator/api/native/methods.h"
#include "proto/plimsoll.pb-c.h"

static const pl_method methods[] = {
    {.name = "Generate",
     .request = &plimsoll__v1__generate_request__descriptor,
     .state_bytes = sizeof(pl_generate_state),
     .receive = pl_native_generate,
     .produce = pl_native_generate_produce,
     .release = pl_native_generate_release},
    {.name = "Tokenize",
     .request = &plimsoll__v1__tokenize_request__descriptor,
     .slow = true,
     .receive = pl_native_tokenize},
    {.name = "Detokenize",
     .request = &plimsoll__v1__detokenize_request__descriptor,
     .slow = true,
     .receive = pl_native_detokenize},
    {.name = "GetModel",
     .request = &plimsoll__v1__get_model_request__descriptor,
     .receive = pl_native_get_model},
    {.name = "GetMemory",
     .request = &plimsoll__v1__get_memory_request__descriptor,
     .probe = true,
     .ignores_drain = true,
     .receive = pl_native_get_memory},
};

const pl_service pl_plimsoll_service = {
    .name = "plimsoll.v1.Inference", .methods = methods, .method_count = PL_COUNT(methods), .strict = true};
