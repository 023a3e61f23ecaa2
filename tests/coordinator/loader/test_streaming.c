/* Reading a checkpoint leaves no page cache behind, and the ring is the size that was asked for. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/size.h"
#include "common/wire/ring.h"
#include "coordinator/loader/staging.h"
#include "coordinator/loader/uncached_file.h"
#include "tests/check.h"
#include "tests/random_model.h"

#define FILE_BYTES (96 * PL_MIB + 1000)
#define CHUNK_BYTES (PL_MIB + 24)  /* so that no read is aligned */
#define WINDOW_BYTES (48 * PL_MIB) /* the kernel's read-ahead, where direct I/O is refused */

static char path[] = "checkpoint-XXXXXX";
static int file = -1;

static uint8_t byte_at(size_t offset) {
    return (uint8_t)(offset % 251);
}

static int write_file(void **state) {
    (void)state;
    static uint8_t block[251 * 4096];
    for (size_t i = 0; i < sizeof block; i++) block[i] = byte_at(i);
    file = mkstemp(path);
    for (size_t done = 0; done < FILE_BYTES; done += sizeof block)
        assert_true(write(file, block, PL_MIN(sizeof block, FILE_BYTES - done)) > 0);
    return fsync(file);
}

static int remove_file(void **state) {
    (void)state;
    close(file);
    return unlink(path);
}

static size_t cached_bytes(void) {
    static unsigned char resident[FILE_BYTES / 4096 + 1];
    size_t page_bytes = (size_t)getpagesize(), pages = 0;
    void *map = mmap(NULL, FILE_BYTES, PROT_READ, MAP_SHARED, file, 0);
    assert_int_equal(mincore(map, FILE_BYTES, resident), 0);
    munmap(map, FILE_BYTES);
    for (size_t i = 0; i < pl_ceil_div(FILE_BYTES, page_bytes); i++) pages += resident[i] & 1;
    return pages * page_bytes;
}

static void read_whole_file(bool try_direct) {
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    if (cached_bytes() > 0) {
        print_message("skipped: this file system keeps its files in memory\n");
        skip();
    }
    static _Alignas(PL_READ_ALIGN) uint8_t buffer[CHUNK_BYTES + 2 * PL_READ_ALIGN];
    pl_uncached_file r;
    pl_status st = {0};
    assert_succeeds(pl_uncached_file_open(&r, path, try_direct, &st), st);
    for (size_t offset = 8; offset < FILE_BYTES; offset += CHUNK_BYTES) {
        size_t bytes = PL_MIN(CHUNK_BYTES, FILE_BYTES - offset);
        assert_succeeds(pl_uncached_file_read(&r, offset, bytes, buffer, &st), st);
        const uint8_t *data = buffer + offset % PL_READ_ALIGN;
        assert_true(data[0] == byte_at(offset) && data[bytes - 1] == byte_at(offset + bytes - 1));
        pl_uncached_file_drop_before(&r, offset + bytes);
        assert_in_range(cached_bytes(), 0, r.direct ? 0 : WINDOW_BYTES);
    }
    assert_false(pl_uncached_file_read(&r, FILE_BYTES - 8, 9, buffer, &st));
    assert_contains(st.text, "has shrunk");
    pl_uncached_file_close(&r);
    assert_int_equal(cached_bytes(), 0);
}

static void direct_reads_bypass_the_cache(void **state) {
    (void)state;
    read_whole_file(true);
}

static void buffered_reads_drop_what_is_behind_them(void **state) {
    (void)state;
    read_whole_file(false);
}

static void the_ring_is_neither_rounded_up_nor_wasted(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 500; seed++) {
        dice d = {.seed = seed};
        pl_settings s = {.model = random_model(&d)};
        s.codings = pl_codings_for(&s.model, (pl_quantize_mode)(seed % 4), seed % 8 == 7);
        const pl_family *family = &pl_families[roll(&d, 0, (uint32_t)pl_family_count - 1)];
        size_t asked = pl_staging_least_bytes(family, &s) + (seed % 3 ? roll(&d, 0, 1U << (seed % 31)) : 0);
        pl_staging staging = pl_staging_divide(family, &s, asked);
        assert_in_range(pl_ring_bytes(staging.slots, staging.slot_bytes),
                        asked - staging.slots * PL_RING_ALIGN, asked);
        assert_true(staging.slots >= 2 && staging.data_bytes >= s.model.hidden * sizeof(float));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(direct_reads_bypass_the_cache),
                                       cmocka_unit_test(buffered_reads_drop_what_is_behind_them),
                                       cmocka_unit_test(the_ring_is_neither_rounded_up_nor_wasted)};
    return cmocka_run_group_tests(tests, write_file, remove_file);
}
