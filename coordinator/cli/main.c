/* main.c: the coordinator's entry, which reads the options and starts the command. If anything fails, one
 * message gives the first cause after everything has been cleaned up. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/help.h"
#include "coordinator/node/signals.h"

static bool run_command(pl_options *o, pl_status *st) {
    pl_membership membership;
    if (!pl_options_hide_secrets(o, st) || !pl_configure_membership(o, &membership, st)) return false;
    /* Nobody may be reading such a process's log, so a queue keeps that from holding it up. */
    bool unattended = membership.joins || o->command == PL_SERVE_COMMAND;
    int error = unattended ? pl_log_start_queue() : 0;
    if (error) return pl_fail(st, PL_IO, "cannot start the log: %s; check `ulimit -a`", strerror(error));
    switch (membership.joins ? PL_JOIN_COMMAND : o->command) {
    case PL_SERVE_COMMAND: return pl_command_serve(o, st);
    case PL_RUN_COMMAND: return pl_command_run(o, st);
    case PL_PLAN_COMMAND: return pl_command_plan(o, st);
    case PL_VERIFY_COMMAND: return pl_command_verify(o, st);
    case PL_BENCH_COMMAND: return pl_command_bench(o, st);
    case PL_DOCTOR_COMMAND: return pl_command_doctor(o, st);
    case PL_JOIN_COMMAND: return pl_command_join(o, st);
    }
    return false;
}

static void read_options_and_run(pl_cli_command command, int count, char **words, pl_status *st) {
    pl_options options = pl_options_defaults(command);
    bool ok = pl_options_read(&options, count, words, st);
    /* Even an error in the options is logged in the format that was asked for, if that could be read. */
    pl_log_configure((pl_log_style){.lowest = options.log_level, .format = options.log_format}, NULL);
    if (ok && options.help) {
        pl_print_help(command, st);
    } else if (ok) {
        run_command(&options, st);
    }
    pl_options_free(&options);
}

static bool is_one_of(const char *word, const char *a, const char *b, const char *c) {
    return strcmp(word, a) == 0 || strcmp(word, b) == 0 || strcmp(word, c) == 0;
}

static void dispatch(int count, char **words, pl_status *st) {
    pl_cli_command command = PL_SERVE_COMMAND;
    if (count == 0) {
        pl_print_overview();
        pl_fail(st, PL_INVALID, "no command was given");
    } else if (is_one_of(words[0], "--help", "-h", "help")) {
        pl_print_overview();
    } else if (is_one_of(words[0], "--version", "-V", "version")) {
        puts("plimsoll " PL_VERSION);
    } else if (pl_cli_command_find(words[0], &command, st)) {
        read_options_and_run(command, count - 1, words + 1, st);
    }
}

int main(int argc, char **argv) {
    pl_status st = {0};
    if (pl_signals_install(&st)) dispatch(argc - 1, argv + 1, &st);
    if (fflush(stdout) != 0 || ferror(stdout))
        pl_fail(&st, PL_IO, "cannot write to standard output: %s", strerror(errno));
    if (st.code == PL_OK) {
        pl_log_flush();
    } else {
        pl_log_fatal("%s", st.text);
    }
    return pl_exit_status(st.code);
}
