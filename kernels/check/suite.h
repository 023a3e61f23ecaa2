/* suite.h: which checks run on which shapes, and running one.
 *     static suite s;  s.setting.ordinal = ...;
 *     for (size_t i = 0, count = suite_list(&choice, cases); i < count; i++)
 *         if (suite_run(&s, &cases[i]) == SUITE_FAILED) puts(s.setting.failure.text);
 *     rig_close(&s.rig); */
#pragma once

#include "kernels/check/checks.h"

#define SUITE_MAX_CASES 2048

typedef enum { QUICK, FULL, LARGE /* adds sizes that fill a real GPU */ } suite_effort;

typedef struct {
    pl_device_kind device;
    uint32_t capability;
    pl_gpu_features gpu;
    uint32_t rank, ranks; /* with several, only the checks that depend on the others */
    uint64_t seed;

    suite_effort effort;
    bool every_type;  /* and not just one for each shape */
    bool far;         /* a check may take 8 GiB */
    const char *only; /* a pattern for names, or NULL */

    /* With a model, those four are ignored, and only the kernels that it uses are checked. */
    const pl_shape *model;
    bool coded; /* the model has quantised matrices */
} suite_choice;

typedef struct {
    char name[96]; /* SHAPE/DTYPE/WHAT */
    pl_shape shape;
    size_t rig; /* cases with the same number share a device */
    void (*run)(rig *r);
    uint64_t seed;
} suite_case;

size_t suite_list(const suite_choice *c, suite_case cases[SUITE_MAX_CASES]);

typedef struct {
    rig_setting setting;
    rig rig;
    size_t open_rig;
} suite;

typedef enum { SUITE_PASSED, SUITE_FAILED, SUITE_NO_ROOM /* for the far offsets */ } suite_verdict;
suite_verdict suite_run(suite *s, const suite_case *c);
