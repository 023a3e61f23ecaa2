#include "kernels/check/check.h"

#include <stdlib.h>

#include "kernels/check/suite.h"

typedef struct {
    suite suite;
    suite_case cases[SUITE_MAX_CASES];
    pl_device_info devices[PL_MAX_RANKS];
} checker;

static bool report(const checker *s, const pl_check_request *request, const char *name, pl_status *st) {
    const pl_status *cause = &s->suite.setting.failure;
    if (cause->code != PL_INTERNAL) return pl_fail(st, cause->code, "%s", cause->text);
    return pl_fail(
        st, PL_INTERNAL, "a kernel gives wrong results on this %s (%s: %s); %s",
        s->devices[request->ordinal].name, name, cause->text,
        request->shape.device == PL_CPU
            ? "please report this, and try PLIMSOLL_CPU_ISA=portable"
            : "please report this, and try another GPU or driver; --no-check-kernels runs regardless");
}

static bool run_all(checker *s, const pl_check_request *request, uint32_t *passed, pl_status *st) {
    uint32_t devices = 0;
    if (!op->list(s->devices, PL_MAX_RANKS, &devices, st)) return false;
    if (request->ordinal >= devices)
        return pl_fail(st, PL_DEVICE, "GPU %u is no longer visible", request->ordinal);
    s->suite.setting =
        (rig_setting){.ordinal = request->ordinal, .codings = request->everything ? NULL : request->codings};
    suite_choice choice = {.device = request->shape.device,
                           .capability = s->devices[request->ordinal].capability,
                           .gpu = request->shape.gpu,
                           .ranks = 1,
                           .every_type = true,
                           .model = request->everything ? NULL : &request->shape,
                           .coded = request->codings->bits != 0};
    choice.gpu.graphs = false;
    /* This proves the baseline. Candidates are then held to that, where one that fails can be barred. */
    choice.gpu.kernels = (pl_kernel_policy){.forbidden = UINT32_MAX};
    size_t count = suite_list(&choice, s->cases);
    for (*passed = 0; *passed < count; ++*passed)
        if (suite_run(&s->suite, &s->cases[*passed]) != SUITE_PASSED)
            return report(s, request, s->cases[*passed].name, st);
    rig_close(&s->suite.rig); /* not after a failure, when that could hang */
    return true;
}

bool pl_check_kernels(const pl_check_request *request, uint32_t *passed, pl_status *st) {
    checker *s = calloc(1, sizeof *s);
    bool right = s ? run_all(s, request, passed, st) : pl_fail_memory(st);
    free(s);
    return right;
}
