/* replay.c: stands in for libFuzzer in other builds, and gives a target each file that is named.
 * For each it prints the outcome, and then a NUL. */
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/util/small_file.h"
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        pl_buffer file = {0};
        pl_status st = {0};
        PL_ASSERT(pl_file_read_bytes(argv[i], PL_GIB, &file, &st));
        uint8_t *exact = malloc(PL_MAX(file.size, (size_t)1)); /* so that a read past its end is seen */
        PL_ASSERT(exact);
        memcpy(exact, pl_buffer_text(&file), file.size);
        fprintf(stderr, "%s\n", argv[i]);
        LLVMFuzzerTestOneInput(exact, file.size);
        printf("%s%c", fuzz_take_outcome(), 0);
        free(exact);
        pl_buffer_free(&file);
    }
    return argc > 1 ? 0 : 2;
}
