#include "tests/fuzz/frontend.h"

#include "common/base/size.h"
#include "tests/coordinator/engine/rig.h"

pl_frontend *fuzz_frontend(void) {
    static const char *const names[] = {"toy", "ensemble"};
    static pl_frontend frontend = {.config = {.host = "127.0.0.1",
                                              .model_names = names,
                                              .model_name_count = PL_COUNT(names),
                                              .max_request_bytes = PL_MIB,
                                              .max_open_calls = 8,
                                              .max_connections = {64, 64, 64},
                                              .idle_seconds = 600}};
    rig_options options = rig_defaults();
    options.settings.max_model_len = 64;
    options.unstarted = true;
    rig_load_text(NULL);
    rig_start(options);
    PL_ASSERT(pl_reply_format_choose(pl_slice_of(""), "hermes", "qwen3", &rig.text.format, &(pl_status){0}));
    PL_ASSERT(pl_engine_start(rig.engine, rig.ranks, &rig.text, &(pl_status){0}));
    frontend.engine = rig.engine;
    return &frontend;
}

void fuzz_await_idle(void) {
    WAIT_UNTIL(rig_stats().open_calls == 0 && rig_stats().pages_held == 0);
}
