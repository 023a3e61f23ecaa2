/* constraint.h: reads a Constraint. The engine checks the schema or the pattern itself. */
#pragma once

#include "coordinator/api/grpc/protobuf.h"
#include "proto/plimsoll.pb-c.h"

/* `given` may be NULL. `out` borrows from it and from the scratch. */
bool pl_native_read_constraint(const Plimsoll__V1__Constraint *given, pl_constraint *out, pl_scratch *scratch,
                               pl_status *st);
