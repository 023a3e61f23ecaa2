/* sanitizer.c: the sanitizers' settings for a program on the emulated GPU. Their variables override these. */
#include <sanitizer/asan_interface.h>

const char *__ubsan_default_options(void);

/* A small quarantine keeps a worker's memory flat, as the product's is. Fake stacks know nothing of
 * fibers. */
const char *__asan_default_options(void) {
    return "quarantine_size_mb=2:malloc_context_size=8:detect_stack_use_after_return=0";
}

const char *__ubsan_default_options(void) {
    return "print_stacktrace=1";
}
