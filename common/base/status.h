/* status.h: the one error type. The first cause survives, and callers add what they were doing.
 * Bad input gets a status; a bug gets an assertion.
 *     if (fd < 0) return pl_fail(st, PL_IO, "cannot open %s: %s", path, strerror(errno));
 *     return read_all(fd, st) || pl_while(st, "loading %s", path);
 * A message names the cause, then the remedy, and has no final full stop. */
#pragma once

#include <stdbool.h>

#include "common/base/portable.h"

PL_BEGIN_C

typedef enum {
    PL_OK,
    PL_INVALID,     /* bad usage, a bad request, or a missing or damaged file */
    PL_NO_FIT,      /* the model does not fit in memory */
    PL_IO,          /* the system, disk or network failed */
    PL_DEVICE,      /* a GPU, its driver or a collective failed */
    PL_EXHAUSTED,   /* a stated bound was reached */
    PL_UNAVAILABLE, /* not ready, or a rank was lost */
    PL_CANCELLED,
    PL_BARRED,   /* one of a GPU's candidates failed, and new ranks would do without it */
    PL_INTERNAL, /* anything else, such as a model whose output is not finite */
} pl_code;

/* Zeroed: nothing has failed. Plain data, so that it can cross to another process. */
typedef struct {
    pl_code code;
    char text[1020];
} pl_status;

/* These all return false. pl_fail sets the cause, or only logs if one is set; pl_while adds context. */
bool pl_fail(pl_status *st, pl_code code, const char *format, ...) PL_PRINTF(3, 4);
bool pl_while(pl_status *st, const char *format, ...) PL_PRINTF(2, 3);
bool pl_fail_memory(pl_status *st); /* the host's allocator returned NULL */

/* 0 success, 1 failure at run time, 2 bad usage or input, 3 does not fit. */
int pl_exit_status(pl_code code);

__attribute__((noreturn)) void pl_assert_failed(const char *condition, const char *file, int line);
#define PL_ASSERT(condition) ((condition) ? (void)0 : pl_assert_failed(#condition, __FILE__, __LINE__))

PL_END_C
