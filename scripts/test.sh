# shellcheck shell=bash
# ./dev test. A stage that fails does not stop the others, and the last line counts all their results.

readonly STAGES=(lint release asan tsan arm cuda12 python)
readonly RESULTS=$BUILD/results

# step NAME COMMAND...: runs the command, and notes its status and time for tests/tooling/tally.py.
step() {
    local start=$SECONDS status=0
    printf '\n== %s\n' "$1"
    "${@:2}" || status=$?
    printf '%s %s %s\n' "$1" "$status" "$((SECONDS - start))" >>"$RESULTS/steps"
    return "$status"
}

# GCC's sanitizers crash at random where the kernel spreads addresses over 32 bits, as Ubuntu's does.
with_fixed_addresses() {
    if setarch --addr-no-randomize true 2>/dev/null; then setarch --addr-no-randomize "$@"; else "$@"; fi
}

# run_ctest PRESET [OPTION...]
run_ctest() {
    with_fixed_addresses ctest --preset "$1" --parallel "$JOBS" --no-tests=error \
        --test-output-size-passed 1000000 --output-junit "$RESULTS/$1.xml" "${@:2}"
}

configure_strictly() {
    configure "$1" -DPLIMSOLL_TESTS=ON -DPLIMSOLL_WERROR=ON
}

# Ninja's progress is worth seeing on a terminal, and in a log only its complaints are.
compile_quietly() {
    if [[ -t 2 ]]; then compile "$@"; else compile "$@" -- --quiet; fi
}

build_release() {
    configure_strictly release && compile_quietly "$BUILD" all
}

build_asan() {
    configure_strictly asan && compile_quietly "$BUILD/asan" tests/all plimsoll plimsoll-worker-cpu
}

# A test labelled `threads` is named after its program.
build_tsan() {
    local programs
    configure_strictly tsan || return
    mapfile -t programs < <(ctest --preset tsan --show-only --label-regex '^threads$' 2>/dev/null |
        sed -n 's/^ *Test *#[0-9]*: //p')
    compile_quietly "$BUILD/tsan" "${programs[@]}"
}

stage_lint() {
    local linter
    choose_sources
    configure_strictly release
    for linter in "${LINTERS[@]}"; do step "${linter//_/-}" "lint_$linter" || true; done
}

stage_release() {
    step build build_release && step release run_ctest release
}

# run_pytest STEP [PATH...]
run_pytest() {
    with_fixed_addresses pytest --quiet --durations=10 --junitxml="$RESULTS/$1.xml" "${@:2}"
}

need_clients() {
    need_grpcurl
    need_promtool
    need_chromium
}

# The servers parse what strangers send, so their end-to-end tests run under the sanitizers too.
stage_asan() {
    step build-asan build_asan || return
    step asan run_ctest asan || true
    need_clients
    PLIMSOLL_BUILD_DIR=$BUILD/asan step asan-api run_pytest asan-api tests/{e2e/api,fuzz,faults} -k 'not status_page'
}

# The emulated GPU cannot be built for ThreadSanitizer, so the hosts borrow the release's.
run_servers_under_tsan() {
    build_release && compile_quietly "$BUILD/tsan" plimsoll plimsoll-worker-cpu || return
    ln -sfnT ../emulator "$BUILD/tsan/emulator"
    PLIMSOLL_BUILD_DIR=$BUILD/tsan run_pytest tsan-servers tests/e2e/{test_engine.py,cluster/test_{hosts,restarts}.py} \
        -k 'not same_memory' # which measures RSS, and the sanitizer's own grows
}

stage_tsan() {
    step build-tsan build_tsan || return
    step tsan run_ctest tsan --label-regex '^threads$' || true
    [[ ! -v TEST_ALL ]] || step tsan-servers run_servers_under_tsan
}

build_arm() {
    configure_strictly arm && compile_quietly "$BUILD/arm" test_kernels_cpu
}

stage_arm() {
    if [[ $(uname -m) == aarch64 ]]; then
        say "skipping the arm stage, since the release stage runs those kernels on this machine"
    elif need_arm_tools; then
        step build-arm build_arm && step arm run_ctest arm --tests-regex '^kernels_cpu_neon$'
    else
        say "skipping the arm stage, since this system's package sources have no libcmocka0 for arm64"
    fi
}

# The oldest and the newest generation that it knows, which between them take every variant of the primitives.
build_cuda12() {
    configure cuda12 -DPLIMSOLL_WERROR=ON && compile_quietly "$BUILD/cuda12" plimsoll-worker-cuda
}

stage_cuda12() {
    if need_cuda12; then
        step build-cuda12 build_cuda12
    else
        say "skipping the cuda12 stage, since micromamba is missing or could not install CUDA 12"
    fi
}

stage_python() {
    need_clients
    need_from_conda helm kubernetes-helm=3.19.0
    if [[ -v TEST_ALL ]]; then
        need_from_conda kube-apiserver kubernetes-server=1.33.4 etcd=3.4.16
        need_slurm
        need_packages fish zsh
    fi
    grep -q '^build ' "$RESULTS/steps" || step build build_release || return
    grep -q '^build 0 ' "$RESULTS/steps" && step python run_pytest python
}

dev_test() {
    local stage
    if [[ ${1:-} == --all ]]; then
        export TEST_ALL=1
        shift
    fi
    [[ $# -gt 0 ]] || set -- "${STAGES[@]}"
    for stage in "$@"; do
        [[ " ${STAGES[*]} " == *" $stage "* ]] || die 2 "there is no stage '$stage'; choose from: ${STAGES[*]}"
    done
    cd "$ROOT" || exit
    need_packages "${TEST_PACKAGES[@]}"
    need_venv
    rm -rf "$RESULTS"
    mkdir -p "$RESULTS"
    touch "$RESULTS/steps"
    for stage in "$@"; do "stage_$stage" || true; done
    python3 tests/tooling/tally.py "$RESULTS"
}

dev_fuzz() {
    [[ ${1:-1} =~ ^[1-9][0-9]*$ ]] || die 2 "fuzz takes a number of seconds first, not '$1'"
    local kind tests=()
    for kind in "${@:2}"; do tests+=("tests/fuzz/test_fuzz.py::test_no_input_breaks_a_parser[$kind]"); done
    cd "$ROOT" || exit
    need_packages "${TEST_PACKAGES[@]}" clang-14 libclang-rt-14-dev llvm-14
    need_venv
    configure fuzz
    compile_quietly "$BUILD/fuzz" tests/fuzz/all
    PLIMSOLL_BUILD_DIR=$BUILD/fuzz FUZZ_SECONDS=${1:-600} ASAN_OPTIONS=quarantine_size_mb=64 \
        with_fixed_addresses pytest --verbose "${tests[@]:-tests/fuzz}"
}
