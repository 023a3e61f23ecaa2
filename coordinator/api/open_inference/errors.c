#include "coordinator/api/open_inference/errors.h"

#include "coordinator/api/json_text.h"

void pl_v2_write_error(pl_buffer *out, unsigned status, const char *message) {
    (void)status;
    pl_buffer_append_text(out, "{\"error\":");
    pl_put_string(out, pl_slice_of(message));
    pl_buffer_append_text(out, "}");
}
