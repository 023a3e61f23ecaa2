#!/usr/bin/env bash
# Runs a server in the background, on a machine without a service manager.
#
#   launch.sh start MODEL [FLAG...]   returns once it is ready, or with its exit status and the end of its log
#   launch.sh status                  succeeds if it is running
#   launch.sh stop                    returns once it has drained
#
# RUN_DIR holds its log and its process id (./plimsoll-run), and PLIMSOLL names the program (plimsoll).
set -euo pipefail

readonly folder=${RUN_DIR:-$PWD/plimsoll-run}

# The server and its workers inherit a lock, which shows that they live. A process id could have been reused.
is_running() {
    [[ -e $folder/lock ]] && ! flock --nonblock --shared "$folder/lock" true
}

start() {
    mkdir -p "$folder"
    exec 9>"$folder/lock"
    if ! flock --nonblock 9; then
        echo "a server is running from $folder; stop it, or set RUN_DIR to start another" >&2
        exit 2
    fi
    [[ ! -e $folder/log ]] || mv "$folder/log" "$folder/log.previous"
    : >"$folder/log"
    setsid "${PLIMSOLL:-plimsoll}" serve "$@" --log-level info </dev/null &>>"$folder/log" &
    local pid=$!
    echo "$pid" >"$folder/pid"
    until grep -E 'ready: [A-Za-z]+ on |joined as host' "$folder/log"; do
        if ! kill -0 "$pid" 2>/dev/null; then
            tail -n 30 "$folder/log" >&2
            wait "$pid" || exit
            exit 1
        fi
        sleep 0.2
    done
}

stop() {
    is_running || return 0
    kill -TERM "$(cat "$folder/pid")" 2>/dev/null || true
    flock --shared "$folder/lock" true
}

case ${1:-} in
start) start "${@:2}" ;;
stop) stop ;;
status)
    is_running || { echo "not running" && exit 3; }
    echo "running as process $(cat "$folder/pid"); the log is $folder/log"
    ;;
*)
    echo "usage: launch.sh start MODEL [FLAG...] | status | stop" >&2
    exit 2
    ;;
esac
