/* test_device_code.c: what can be said of the kernels' speed from nvcc's output alone. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/check.h"
#include "tests/emulator/device/fatbin.h"

#define FOR_EACH_IMAGE(image) for (pl_emu_archive walk = archive; pl_emu_next_image(&walk, &(image));)

static pl_emu_archive archive;

static void count_kernel(void *count, const pl_emu_code *code) {
    (void)code;
    ++*(size_t *)count;
}

static void every_card_has_every_kernel(void **state) {
    (void)state;
    static const int cards[] = {0, CARDS};
    if (PL_COUNT(cards) == 1) {
        print_message("skipped: CMAKE_CUDA_ARCHITECTURES chose the cards\n");
        skip();
    }
    size_t kernels[PL_COUNT(cards)] = {0};
    pl_emu_image image;
    for (size_t i = 1; i < PL_COUNT(cards); i++) {
        FOR_EACH_IMAGE(image) {
            if (!image.is_ptx && image.architecture == cards[i])
                pl_emu_read_cubin(&image, count_kernel, &kernels[i]);
        }
        assert_true(kernels[i] > 0);
        assert_int_equal(kernels[i], kernels[1]);
    }
}

/* The slow path of sincosf keeps a table on the stack, which shows that one can be seen. Recoding runs only
 * at load, and the V100's loops over tiles are too long to unroll. */
static void expect_no_stack(void *tables, const pl_emu_code *code) {
    if (strstr(code->name, "angles_kernel")) {
        *(size_t *)tables += code->stack_bytes > 0;
    } else if (code->stack_bytes > 0 && code->architecture >= 75 && !strstr(code->name, "recode_kernel")) {
        fail_msg("for sm_%d, %s has %u bytes of stack", code->architecture, code->name, code->stack_bytes);
    }
}

static void no_kernel_spills_or_keeps_a_stack(void **state) {
    (void)state;
    size_t tables = 0;
    pl_emu_image image;
    FOR_EACH_IMAGE(image) {
        if (!image.is_ptx) pl_emu_read_cubin(&image, expect_no_stack, &tables);
    }
    assert_true(tables > 0);
}

#define WEIGHT_LOAD "ld.global.L1::no_allocate.L2::128B.v4.u32"
#define TENSOR_CORES "mma.sync.aligned.m16n8k16"
#define COPY "cp.async.cg.shared.global"
#define OVERLAP "griddepcontrol.wait"

static const struct {
    const char *kernel, *instructions[6];
} hot[] = {
    {"stream_kernel", {WEIGHT_LOAD, TENSOR_CORES, OVERLAP}},
    {"ring_kernel", {TENSOR_CORES, COPY, OVERLAP}},
    {"attention_kernel", {COPY, "ldmatrix.sync.aligned.m8n8.x4", TENSOR_CORES, OVERLAP}},
    {"norm_kernel", {"ld.global.v4", "st.global.v4", OVERLAP}},
    {"peer_norm_kernel", {"ld.volatile.global.v2.u64", "st.volatile.global.v2.u64"}},
    {"epilogue_kernel", {"ld.global.v4", "st.global.v4"}},
    {"narrow_kernel", {"ld.global.v4", "cvt.rn.satfinite.e4m3x2"}},
};

/* `entry` starts with the kernel's name. */
static void check_entry(const char *entry, size_t found[PL_COUNT(hot)]) {
    int name_length = (int)strcspn(entry, "(");
    for (size_t i = 0; i < PL_COUNT(hot); i++) {
        if (!memmem(entry, (size_t)name_length, hot[i].kernel, strlen(hot[i].kernel))) continue;
        found[i]++;
        for (const char *const *wanted = hot[i].instructions; *wanted; wanted++)
            if (!strstr(entry, *wanted)) fail_msg("%.*s has no %s", name_length, entry, *wanted);
    }
}

static void hot_kernels_have_wide_loads_and_tensor_cores(void **state) {
    (void)state;
    size_t found[PL_COUNT(hot)] = {0}, images = 0;
    pl_emu_image image;
    FOR_EACH_IMAGE(image) {
        if (!image.is_ptx || image.architecture < 90) continue;
        images++;
        char *text = pl_emu_unpack_image(&image);
        for (char *entry = strstr(text, ".entry "), *next = NULL; entry; entry = next) {
            next = strstr(entry + 1, ".entry ");
            if (next) *next = '\0';
            check_entry(entry + 1, found);
        }
        free(text);
    }
    if (images == 0) {
        print_message("skipped: CMAKE_CUDA_ARCHITECTURES asks for no PTX of 9.0 or later\n");
        skip();
    }
    for (size_t i = 0; i < PL_COUNT(hot); i++)
        if (found[i] == 0) fail_msg("there is no %s", hot[i].kernel);
}

int main(void) {
    archive = pl_emu_archive_open(DEVICE_CODE);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_card_has_every_kernel),
        cmocka_unit_test(no_kernel_spills_or_keeps_a_stack),
        cmocka_unit_test(hot_kernels_have_wide_loads_and_tensor_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
