# shellcheck shell=bash
# Runs the steps of ./dev test side by side. Each leaves its output in $RESULTS/NAME.log, and a line in
# $RESULTS/steps for tests/tooling/tally.py.

readonly RESULTS=$BUILD/results
readonly SKIPPED=77 # the status of a step that cannot run here; its last line says why

start_steps() {
    rm -rf "$RESULTS"
    mkdir -p "$RESULTS/locks"
    touch "$RESULTS/steps"
}

# together FUNCTION...: runs them all at once. They form a pipeline, since background jobs would ignore Ctrl-C.
together() {
    [[ $# -eq 0 ]] || { "$1" >&3 | together "${@:2}" >&3; } 3>&1
}

# holding LOCK COMMAND...: runs the command while holding the lock of that name.
holding() {
    { flock 9 && "${@:2}" 9>&-; } 9>"$RESULTS/locks/$1"
}

# report_step NAME STATUS TIMES
report_step() {
    printf '%s %s %s\n' "$@" >>"$RESULTS/steps"
    printf '\n== %s\n' "$1"
    cat "$RESULTS/$1.log"
}

run_step_once() {
    local status times TIMEFORMAT='%R %U %S' LC_NUMERIC=C
    read -r _ status _ < <(grep "^$1 " "$RESULTS/steps") && return "$status"
    say "starting $1"
    status=0
    times=$({ time { ("${@:2}") </dev/null &>"$RESULTS/$1.log"; }; } 2>&1) || status=$?
    holding output report_step "$1" "$status" "$times"
    return "$status"
}

# step NAME COMMAND...: runs the command once, however many stages ask for it, and gives each of them its status.
step() {
    holding "step-$1" run_step_once "$@"
}

# test_step NAME COMMAND...: only one suite runs at a time, since each can use every core, and some tests give a
# server a deadline. Builds and linters take up the time that the tests spend waiting.
test_step() {
    holding tests step "$@"
}

# at_niceness N COMMAND...: for use in a step, which has a process of its own.
at_niceness() {
    local self=$BASHPID
    renice --priority "$1" --pid "$self" &>/dev/null # this fails harmlessly if it is nicer already
    "${@:2}"
}

# skip_step REASON
skip_step() {
    echo "$1"
    return "$SKIPPED"
}
