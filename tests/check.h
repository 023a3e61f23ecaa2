/* check.h: cmocka, after the headers that it needs, and the assertions that many tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "common/base/status.h"

#define assert_contains(text, part)                                                                          \
    do {                                                                                                     \
        if (!strstr((text), (part))) fail_msg("\"%s\" does not contain \"%s\"", (text), (part));             \
    } while (0)

/* `call` returns true, or the test fails with the status's text. */
#define assert_succeeds(call, st)                                                                            \
    do {                                                                                                     \
        if (!(call)) fail_msg("%s: %s", #call, (st).text);                                                   \
    } while (0)
