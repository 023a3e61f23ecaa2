#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/wire/message.h"
#include "common/wire/ring.h"
#include "tests/check.h"

enum { READERS = 3, ENTRIES = 3000 };

typedef struct {
    pl_ring ring;
    uint32_t intact;
} reader;

static void *read_until_interrupt(void *context) {
    reader *r = context;
    for (uint32_t entry = 0; pl_ring_wait(&r->ring, entry, 0, 0, PL_FOREVER); entry++) {
        r->intact += *(const uint32_t *)pl_ring_slot(&r->ring, entry) == entry;
        pl_ring_release(&r->ring, entry);
    }
    return NULL;
}

static void every_reader_sees_every_entry_before_the_interrupt(void **state) {
    (void)state;
    pl_ring ring = {0};
    pl_status st = {0};
    assert_succeeds(pl_ring_create(&ring, "test", 4, 100, READERS, &st), st);
    ring.doorbell = eventfd(0, 0);
    reader readers[READERS];
    pthread_t threads[READERS];
    for (int i = 0; i < READERS; i++) {
        readers[i] = (reader){.ring = ring}; /* one mapping, so that ThreadSanitizer can follow */
        assert_int_equal(pthread_create(&threads[i], NULL, read_until_interrupt, &readers[i]), 0);
    }
    for (uint32_t entry = 0; entry < ENTRIES; entry++) {
        for (eventfd_t rings = 0; !pl_ring_has_room(&ring);)
            assert_int_equal(eventfd_read(ring.doorbell, &rings), 0);
        *(uint32_t *)pl_ring_slot(&ring, entry) = entry;
        pl_ring_publish(&ring);
    }
    pl_ring_interrupt(&ring);
    for (int i = 0; i < READERS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(readers[i].intact, ENTRIES);
    }
    assert_int_equal(pl_ring_retired(&ring), ENTRIES);
    assert_false(pl_ring_wait(&ring, ENTRIES, 1, 0, pl_now_ns() + PL_MILLISECOND_NS));
    close(ring.doorbell);
    pl_ring_free(&ring);
}

static void an_amendment_is_awaited_apart_from_the_entries(void **state) {
    (void)state;
    pl_ring ring = {0};
    pl_status st = {0};
    assert_succeeds(pl_ring_create(&ring, "test", 2, 100, 1, &st), st);
    pl_ring_publish(&ring);
    pl_ring_publish(&ring);
    assert_false(pl_ring_wait_for_amendment(&ring, 0, 0, 0, pl_now_ns() + PL_MILLISECOND_NS));
    pl_ring_amend(&ring);
    pl_ring_interrupt(&ring);
    /* What came before an interrupt is seen first, or ranks could part ways in a step. */
    assert_true(pl_ring_wait_for_amendment(&ring, 0, 0, 0, PL_FOREVER));
    assert_false(pl_ring_wait_for_amendment(&ring, 1, 0, 0, PL_FOREVER));
    assert_int_equal(pl_ring_published(&ring), 2);
    pl_ring_free(&ring);
}

static void messages_carry_memory_and_outlive_their_sender(void **state) {
    (void)state;
    int ends[2], fd = -1;
    uint64_t word = 7;
    pl_shared mine = {0}, theirs = {0};
    pl_status st = {0};
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    assert_succeeds(pl_shared_create(&mine, "test", 4096, &st), st);
    assert_true(pl_message_send(ends[0], &word, sizeof word, mine.fd));
    assert_true(pl_message_send(ends[0], &word, sizeof word - 1, -1));
    assert_true(pl_message_send(ends[1], &word, sizeof word, -1)); /* never read */
    close(ends[0]);

    word = 0;
    assert_int_equal(pl_message_receive(ends[1], &word, sizeof word, &fd), PL_RECEIVED);
    assert_int_equal(word, 7);
    assert_succeeds(pl_shared_attach(&theirs, fd, &st), st);
    *(char *)mine.base = 'x';
    assert_int_equal(*(char *)theirs.base, 'x');
    assert_int_equal(pl_message_receive(ends[1], &word, sizeof word, &fd), PL_OTHER_VERSION);
    assert_int_equal(pl_message_receive(ends[1], &word, sizeof word, &fd), PL_CLOSED);
    assert_false(pl_message_send(ends[1], &word, sizeof word, -1));
    pl_shared_free(&mine);
    pl_shared_free(&theirs);
    close(ends[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_reader_sees_every_entry_before_the_interrupt),
                                       cmocka_unit_test(an_amendment_is_awaited_apart_from_the_entries),
                                       cmocka_unit_test(messages_carry_memory_and_outlive_their_sender)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
