/* sampling.h: reads the sampling options of a protobuf message, in which each row of the table has a field of
 * its own name. */
#pragma once

#include "coordinator/api/grpc/protobuf.h"
#include "coordinator/sampling/params.h"

/* Options that the message leaves unset keep their values. `p` borrows from the message and the scratch. */
bool pl_native_read_sampling(const ProtobufCMessage *message, pl_sampling_params *p, pl_scratch *scratch,
                             pl_status *st);
