/* line_editor.c: sets up libedit, and sees to the locale and the signals that it depends on. */
#include "coordinator/cli/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

enum { HISTORY_LINES = 100 };

struct pl_line_editor {
    EditLine *libedit;
    History *history;
    const char *prompt;
    locale_t utf8, previous_locale;
};

/* libedit can restore the terminal on a signal by itself, but it then sends that signal to every process of
 * the job, so a SIGTERM for Plimsoll would also end the script that ran it. Hence this handler. */
static const int caught_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
static struct sigaction previous_actions[NSIG];
static struct termios original_modes;

static void on_signal(int number) {
    int saved_errno = errno;
    struct termios current_modes;
    struct sigaction own_action;
    bool has_terminal = tcgetattr(STDIN_FILENO, &current_modes) == 0;
    /* A job in the background would be stopped for touching the terminal, which is then the shell's. */
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    bool restores = has_terminal && (foreground < 0 || foreground == getpgrp());
    if (restores) tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
    sigaction(number, &previous_actions[number], &own_action);
    raise(number);
    /* The process lives on, as it does after Ctrl-Z and `fg`. */
    sigaction(number, &own_action, NULL);
    if (restores) tcsetattr(STDIN_FILENO, TCSANOW, &current_modes);
    errno = saved_errno;
}

static void catch_signals(void) {
    tcgetattr(STDIN_FILENO, &original_modes);
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_NODEFER};
    for (size_t i = 0; i < PL_COUNT(caught_signals); i++)
        sigaction(caught_signals[i], &action, &previous_actions[caught_signals[i]]);
}

static void release_signals(void) {
    for (size_t i = 0; i < PL_COUNT(caught_signals); i++)
        sigaction(caught_signals[i], &previous_actions[caught_signals[i]], NULL);
}

/* In the C locale, which containers usually have, libedit drops every character beyond ASCII. Only this
 * thread changes its locale, so the engine's threads are not affected. */
static bool use_utf8(pl_line_editor *editor, pl_status *st) {
    editor->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!editor->utf8) editor->utf8 = newlocale(LC_CTYPE_MASK, "en_US.UTF-8", (locale_t)0);
    if (!editor->utf8)
        return pl_fail(st, PL_IO, "a chat needs the locale C.UTF-8; install it, or give a --prompt");
    editor->previous_locale = uselocale(editor->utf8);
    return true;
}

static const char *prompt_of(EditLine *libedit) {
    pl_line_editor *editor = NULL;
    el_get(libedit, EL_CLIENTDATA, &editor);
    return editor->prompt;
}

static unsigned char end_if_line_is_empty(EditLine *libedit, int key) {
    (void)key;
    const LineInfoW *line = el_wline(libedit);
    return line->lastchar == line->buffer ? CC_EOF : CC_NORM;
}

static void configure(pl_line_editor *editor) {
    HistEvent unused;
    history(editor->history, &unused, H_SETSIZE, HISTORY_LINES);
    history(editor->history, &unused, H_SETUNIQUE, 1);
    el_set(editor->libedit, EL_HIST, history, editor->history);
    el_set(editor->libedit, EL_CLIENTDATA, editor);
    el_set(editor->libedit, EL_PROMPT, prompt_of);
    el_set(editor->libedit, EL_EDITOR, "emacs");
    /* There is nothing to complete, and pasted text should keep its tabs. */
    el_set(editor->libedit, EL_BIND, "^I", "ed-insert", NULL);
    /* A Ctrl-D that is typed while the model is still answering reaches libedit as a NUL. */
    el_wset(editor->libedit, EL_ADDFN, L"end-input", L"End the input", end_if_line_is_empty);
    el_set(editor->libedit, EL_BIND, "^@", "end-input", NULL);
}

pl_line_editor *pl_line_editor_open(const char *prompt, pl_status *st) {
    pl_line_editor *editor = calloc(1, sizeof *editor);
    if (!editor) {
        pl_fail_memory(st);
        return NULL;
    }
    editor->prompt = prompt;
    catch_signals();
    if (use_utf8(editor, st)) {
        editor->libedit = el_init("plimsoll", stdin, stdout, stderr);
        editor->history = history_init();
        if (editor->libedit && editor->history) {
            configure(editor);
            return editor;
        }
        pl_fail_memory(st);
    }
    pl_line_editor_close(editor);
    return NULL;
}

bool pl_line_editor_read(pl_line_editor *editor, pl_slice *line, pl_status *st) {
    /* When the output goes to a pipe, libedit leaves the editing to the terminal and prints no prompt. */
    if (!isatty(STDOUT_FILENO)) fputs(editor->prompt, stdout);
    if (fflush(stdout) != 0)
        return pl_fail(st, PL_IO, "cannot write to standard output: %s", strerror(errno));
    int count = 0;
    const char *text = el_gets(editor->libedit, &count);
    if (!text) return false; /* A terminal that cannot be read has been closed, which ends the input too. */
    *line = (pl_slice){.data = text, .size = strcspn(text, "\r\n")};
    if (line->size > 0) history(editor->history, &(HistEvent){0}, H_ENTER, text);
    return true;
}

void pl_line_editor_close(pl_line_editor *editor) {
    if (!editor) return;
    if (editor->libedit) el_end(editor->libedit);
    if (editor->history) history_end(editor->history);
    if (editor->utf8) {
        uselocale(editor->previous_locale);
        freelocale(editor->utf8);
    }
    release_signals();
    free(editor);
}
