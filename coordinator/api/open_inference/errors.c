#include "coordinator/api/open_inference/errors.h"

#include "coordinator/util/json_writer.h"

void pl_v2_write_error(pl_buffer *out, unsigned status, const char *message) {
    (void)status;
    pl_json_writer w = {.out = out};
    pl_json_begin_object(&w, NULL);
    pl_json_put_text(&w, "error", message);
    pl_json_end_object(&w);
}
