/* Both ends of a link in one process. tests/e2e/cluster/test_link.py tests peers that break the protocol. */
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/wait.h"
#include "coordinator/net/link.h"
#include "tests/check.h"

#define HOSTS 2

static pl_net *listener, *joiner;
static uint16_t port;

static int open_nets(void **state) {
    (void)state;
    pl_status st = {0};
    pl_net_config config = {.secret = "a secret of the tests' own", .version = "1", .silence_seconds = 600};
    assert_succeeds(joiner = pl_net_open(&config, &st), st);
    config.listens = true;
    config.hosts = HOSTS;
    assert_succeeds(listener = pl_net_open(&config, &st), st);
    assert_succeeds(pl_net_listen(listener, "127.0.0.1", &port, &st), st);
    return 0;
}

static int close_nets(void **state) {
    (void)state;
    pl_net_close(joiner);
    pl_net_close(listener);
    return 0;
}

static pl_link_state await_state_after(pl_link_state state, pl_link *link, pl_status *why) {
    while (pl_link_state_of(link, why) == state) pl_net_wait(link->net, PL_FOREVER);
    return pl_link_state_of(link, why);
}

typedef struct {
    pl_link *accepted, *dialled; /* the listener's end, and the joiner's */
} ends;

/* Waits for the listener to forget earlier links, which would count against its cap. */
static void await_no_links(void) {
    for (bool empty = false; !empty; pl_net_wait(listener, pl_now_ns() + PL_MILLISECOND_NS)) {
        pthread_mutex_lock(&listener->lock);
        empty = TAILQ_EMPTY(&listener->links);
        pthread_mutex_unlock(&listener->lock);
    }
}

static ends join(void) {
    pl_status st = {0};
    ends e = {.dialled = pl_net_dial(joiner, "127.0.0.1", port, &st)};
    assert_succeeds(e.dialled && await_state_after(PL_LINK_OPENING, e.dialled, &st) == PL_LINK_OPEN, st);
    while (!(e.accepted = pl_net_accept(listener))) pl_net_wait(listener, PL_FOREVER);
    return e;
}

static void hang_up(pl_link *link) {
    pl_link_close(link, PL_LINK_DISMISSED, &(pl_status){0});
}

static void expect_message(pl_link *link, uint32_t kind, const void *data, size_t bytes) {
    pl_link_message message;
    pl_status why;
    while (!pl_link_peek(link, &message)) {
        assert_succeeds(pl_link_state_of(link, &why) == PL_LINK_OPEN, why);
        pl_net_wait(link->net, PL_FOREVER);
    }
    assert_int_equal(message.kind, kind);
    assert_int_equal(message.bytes, bytes);
    assert_true(memcmp(message.data, data, bytes) == 0);
    pl_link_pop(link);
}

static void messages_of_every_size_arrive_whole_and_in_order(void **state) {
    (void)state;
    /* Around a TLS record's limit, and beyond what the sockets hold. */
    static const size_t sizes[] = {0, 1, 16375, 16376, 16377, 8 * PL_MIB, 3, 32 * PL_KIB, 0, PL_MIB + 1};
    uint8_t *data = malloc(8 * PL_MIB + PL_COUNT(sizes));
    assert_non_null(data);
    for (size_t i = 0; i < 8 * PL_MIB + PL_COUNT(sizes); i++) data[i] = (uint8_t)pl_random_at(1, i);
    ends e = join();
    for (uint32_t i = 0; i < PL_COUNT(sizes); i++) pl_link_send(e.accepted, i + 1, data + i, sizes[i]);
    for (uint32_t i = 0; i < PL_COUNT(sizes); i++) {
        expect_message(e.dialled, i + 1, data + i, sizes[i]);
        size_t back = PL_MIN(sizes[i], PL_JOINERS_FRAME_BYTES);
        pl_link_send(e.dialled, 7, data + i, back);
        expect_message(e.accepted, 7, data + i, back);
    }
    hang_up(e.accepted);
    hang_up(e.dialled);
    free(data);
}

static void a_full_inbox_holds_messages_back_and_loses_none(void **state) {
    (void)state;
    ends e = join();
    for (uint32_t i = 0; i < 5 * PL_QUEUE_FRAMES; i++) pl_link_send(e.accepted, 1, &i, sizeof i);
    for (uint32_t i = 0; i < 5 * PL_QUEUE_FRAMES; i++) expect_message(e.dialled, 1, &i, sizeof i);
    hang_up(e.accepted);
    hang_up(e.dialled);
}

static void a_host_that_stops_reading_or_sends_too_much_is_lost(void **state) {
    (void)state;
    static const char step[PL_MIB];
    pl_status why;
    ends deaf = join(), loud = join();
    for (int i = 0; i < 1000; i++) pl_link_send(deaf.accepted, 1, step, sizeof step);
    assert_int_equal(pl_link_state_of(deaf.accepted, &why), PL_LINK_LOST);
    assert_contains(why.text, "stopped reading");

    pl_link_send(loud.dialled, 1, step, PL_JOINERS_FRAME_BYTES + 1);
    assert_int_equal(await_state_after(PL_LINK_OPEN, loud.accepted, &why), PL_LINK_LOST);
    assert_contains(why.text, "no room");
    pl_link *links[] = {deaf.accepted, deaf.dialled, loud.accepted, loud.dialled};
    for (size_t i = 0; i < PL_COUNT(links); i++) hang_up(links[i]);
}

static void the_close_frame_follows_the_last_message(void **state) {
    (void)state;
    const pl_link_state ways[] = {PL_LINK_RECALLED, PL_LINK_DISMISSED};
    for (size_t i = 0; i < PL_COUNT(ways); i++) {
        ends e = join();
        pl_status why;
        pl_link_send(e.dialled, 1, "unread", 6);
        pl_link_send(e.accepted, 2, "last", 4);
        pl_link_close(e.accepted, ways[i], &(pl_status){.code = PL_INVALID, .text = "the cause"});
        assert_int_equal(await_state_after(PL_LINK_OPEN, e.dialled, &why), ways[i]);
        assert_int_equal(why.code, PL_INVALID);
        assert_string_equal(why.text, "the cause");
        expect_message(e.dialled, 2, "last", 4);
        hang_up(e.dialled);
    }
}

static void hosts_beyond_the_cap_are_told_to_come_back(void **state) {
    (void)state;
    await_no_links();
    ends joined[HOSTS + PL_SPARE_LINKS];
    for (size_t i = 0; i < PL_COUNT(joined); i++) joined[i] = join();
    pl_status why = {0};
    pl_link *surplus = pl_net_dial(joiner, "127.0.0.1", port, &why);
    assert_int_equal(await_state_after(PL_LINK_OPENING, surplus, &why), PL_LINK_RECALLED);
    assert_contains(why.text, "too many hosts");
    hang_up(surplus);
    for (size_t i = 0; i < PL_COUNT(joined); i++) {
        hang_up(joined[i].accepted);
        hang_up(joined[i].dialled);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_of_every_size_arrive_whole_and_in_order),
        cmocka_unit_test(a_full_inbox_holds_messages_back_and_loses_none),
        cmocka_unit_test(a_host_that_stops_reading_or_sends_too_much_is_lost),
        cmocka_unit_test(the_close_frame_follows_the_last_message),
        cmocka_unit_test(hosts_beyond_the_cap_are_told_to_come_back),
    };
    return cmocka_run_group_tests(tests, open_nets, close_nets);
}
