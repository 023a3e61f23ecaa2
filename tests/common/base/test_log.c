/* The log's queue, before a reader who stops. Standard error is a socket here, as it is under systemd. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/log.h"
#include "tests/check.h"

#define LINES 20000 /* several queues' worth */

static int real_stderr, sockets[2];
static FILE *reader;

static int start_queue(void **state) {
    (void)state;
    real_stderr = dup(STDERR_FILENO);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    setsockopt(sockets[1], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
    assert_non_null(reader = fdopen(sockets[0], "r"));
    assert_int_equal(pl_log_start_queue(), 0);
    return 0;
}

static void divert(void) {
    dup2(sockets[1], STDERR_FILENO);
}

typedef struct {
    uint64_t numbered, dropped; /* lines that were read, and that the log says it has dropped */
    bool in_order, has_needle;
} tally;

/* Reads until `total` numbered lines are accounted for and `needle` has come. Standard error is cmocka's
 * again after. */
static tally read_back(uint64_t total, const char *needle) {
    tally t = {.in_order = true};
    char line[256];
    for (long last = -1;
         (t.numbered + t.dropped < total || !t.has_needle) && fgets(line, sizeof line, reader);) {
        const char *number = strstr(line, "line number ");
        if (number) {
            char *end = NULL;
            long value = strtol(number + strlen("line number "), &end, 10);
            t.in_order &= value > last && strcmp(end, ", whole\n") == 0;
            last = value;
            t.numbered++;
        }
        if (strstr(line, "were dropped"))
            t.dropped += strtoull(line + strlen("plimsoll: warning: "), NULL, 10);
        t.has_needle |= strstr(line, needle) != NULL;
    }
    pl_log_flush();
    dup2(real_stderr, STDERR_FILENO);
    return t;
}

static void every_line_is_written_whole_or_counted_and_a_warning_still_has_room(void **state) {
    (void)state;
    uint64_t before = pl_log_dropped_lines();
    divert();
    for (int i = 0; i < LINES; i++) pl_log(PL_INFO, "line number %d, whole", i);
    pl_log(PL_WARNING, "a rank has died");
    tally t = read_back(LINES, "warning: a rank has died");
    assert_true(t.in_order);
    assert_in_range(t.dropped, 1, LINES - 1);
    assert_int_equal(t.dropped, pl_log_dropped_lines() - before);
    assert_int_equal(t.numbered + t.dropped, LINES);
}

static void a_child_never_waits_and_its_lines_stay_whole(void **state) {
    (void)state;
    divert();
    for (int i = 0; i < LINES; i++) {
        dprintf(pl_log_child_fd(), "line number %d", i);
        dprintf(pl_log_child_fd(), ", whole\n");
    }
    pl_log(PL_WARNING, "the child has ended");
    tally t = read_back(LINES, "the child has ended");
    assert_true(t.in_order);
    assert_in_range(t.dropped, 1, LINES - 1);
    assert_int_equal(t.numbered + t.dropped, LINES);
}

static void the_last_words_displace_a_full_queue(void **state) {
    (void)state;
    divert();
    for (int i = 0; i < LINES; i++) pl_log(PL_WARNING, "line number %d, whole", i);
    pl_log_fatal("the %s", "cause");
    tally t = read_back(LINES, "plimsoll: error: the cause\n");
    assert_in_range(t.numbered, 0, 200); /* what the socket held */
    assert_int_equal(t.numbered + t.dropped, LINES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_line_is_written_whole_or_counted_and_a_warning_still_has_room),
        cmocka_unit_test(a_child_never_waits_and_its_lines_stay_whole),
        cmocka_unit_test(the_last_words_displace_a_full_queue),
    };
    return cmocka_run_group_tests(tests, start_queue, NULL);
}
