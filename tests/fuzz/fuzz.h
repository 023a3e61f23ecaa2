/* fuzz.h: what the fuzz targets share. Each is libFuzzer's entry point, and aborts when it finds a fault. An
 * input that stands for a folder holds files, each after a line "\n==FILE name\n". */
#pragma once

#include <stdint.h>

#include "common/base/size.h"
#include "common/base/slice.h"
#include "common/base/status.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The folder lasts until the next call. */
const char *fuzz_folder(const uint8_t *data, size_t size);
const char *fuzz_path(const char *name); /* in that folder; likewise */

/* Takes the input's first line off. */
pl_slice fuzz_take_line(pl_slice *input);

/* An input is accepted if it is noted as such at least once, and never as refused. A seed that is refused
 * would leave the fuzzer at the parser's door. */
void fuzz_note(bool accepted, const char *why);
const char *fuzz_take_outcome(void); /* "accepted", or else why not; forgets the notes so far */

/* Notes it. A refusal must have words, and must not blame Plimsoll. */
void fuzz_check_verdict(bool accepted, const pl_status *st);
