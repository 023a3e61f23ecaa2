# shellcheck shell=bash
# ./dev test, plant and fuzz. The stages run side by side, one that fails does not stop the others, and the last
# line counts all their results.

readonly STAGES=(lint release asan tsan arm cuda12 python)

# A change to these calls for the builds for Arm, for AVX-512 under the sanitizers, or for every card and CUDA 12.
readonly KERNEL_HEADERS='^(kernels|common/tensor)/[^/]+\.h$'
readonly CPU_KERNELS="$KERNEL_HEADERS|^kernels/cpu/|^cmake/toolchain\.cmake$"
readonly CUDA_KERNELS="$KERNEL_HEADERS|^kernels/cuda/.*\.(cu|cuh|h)$|^cmake/cuda\.cmake$"

# Unless the CUDA kernels have changed, they are compiled for this card alone. The emulated GPU takes its counts of
# registers from that build, whichever card it plays, and its own tests compile the primitives for older cards.
readonly ONE_CARD=90

# The release build has the highest priority, since most tests wait for it. What no test waits for has the lowest.
readonly SANITIZER_NICENESS=10 LINT_NICENESS=19

have_packages() {
    step packages need_packages "${TEST_PACKAGES[@]}"
}

have_venv() {
    python3 -c 'import ensurepip' 2>/dev/null || have_packages || return
    step venv need_venv
}

install_clients() {
    need_grpcurl
    need_promtool
    need_chromium
    have systemd-analyze || need_packages systemd
    need_from_conda helm kubernetes-helm=3.19.0
    [[ -v TEST_ALL ]] || return 0
    need_from_conda kube-apiserver kubernetes-server=1.33.4 etcd=3.4.16
    need_slurm
    need_agent_frameworks
    need_packages fish zsh
}

# Otherwise each of pytest's processes would compile all that the tests import. The real run reports any error.
cache_bytecode() {
    pytest --collect-only &>/dev/null || true
}

have_clients() {
    have_packages && have_venv && step clients install_clients && step bytecode cache_bytecode
}

configure_strictly() {
    configure "$1" -DPLIMSOLL_TESTS=ON -DPLIMSOLL_WERROR=ON "${@:2}"
}

compile_quietly() {
    compile "$@" -- --quiet
}

# The generated headers come first, since clang-tidy reads them while the build goes on.
configure_release() {
    local choice=()
    touches "$CUDA_KERNELS" || [[ -v CUDAARCHS ]] || has_gpus || choice=("-DCMAKE_CUDA_ARCHITECTURES=$ONE_CARD")
    configure_strictly release "${choice[@]}" && compile_quietly "$BUILD" pl_proto
}

# The venv comes first, since CMake looks there for CuTe's headers and for pytest.
have_configuration() {
    together have_packages have_venv && step configure configure_release
}

have_release() {
    have_configuration && step build compile_quietly "$BUILD" all
}

# GCC's sanitizers crash at random where the kernel spreads addresses over 32 bits, as Ubuntu's does.
with_fixed_addresses() {
    if setarch --addr-no-randomize true 2>/dev/null; then setarch --addr-no-randomize "$@"; else "$@"; fi
}

# run_ctest PRESET [OPTION...]: it leaves the tests labelled `pytest` to the python stage.
run_ctest() {
    local left_out='^(pytest|slow)$'
    [[ ! -v TEST_ALL ]] || left_out='^pytest$'
    with_fixed_addresses ctest --preset "$1" --parallel "$JOBS" --no-tests=error --label-exclude "$left_out" \
        --test-output-size-passed 1000000 --output-junit "$RESULTS/$1.xml" "${@:2}"
}

# run_pytest STEP [ARGUMENT...]: uses one process more than there are cores, since tests often wait.
run_pytest() {
    with_fixed_addresses pytest --quiet --numprocesses "$((JOBS + 1))" --dist worksteal \
        --junitxml="$RESULTS/$1.xml" "${@:2}"
}

stage_lint() {
    local linter
    choose_sources
    [[ -v TEST_ALL ]] || ANALYZED=$(changed_c_files)
    have_configuration || return
    for linter in "${LINTERS[@]}"; do
        step "${linter//_/-}" at_niceness "$LINT_NICENESS" "lint_$linter" || true
    done
}

# Without --all, the C tests that the asan stage runs are left to it.
stage_release() {
    local choice=(--label-regex '^(kernels|cuda)$')
    if [[ -v TEST_ALL ]] || ! is_chosen asan; then choice=(); fi
    have_release || return
    step circles python3 tests/tooling/circles.py "$BUILD" || true # it reads the built objects, so it is no linter
    test_step release run_ctest release "${choice[@]}"
}

# Every instruction set's kernels come from one source, so the sanitizers usually see AVX2's alone.
configure_sanitizer() {
    local avx512=OFF
    if touches "$CPU_KERNELS"; then avx512=ON; fi
    configure_strictly "$1" "-DPLIMSOLL_AVX512=$avx512"
}

build_asan() {
    configure_sanitizer asan && compile_quietly "$BUILD/asan" tests/all plimsoll plimsoll-worker-cpu
}

# The emulated GPU has AddressSanitizer in any build, so other builds borrow the release's.
borrow_emulator() {
    have_release && ln -sfnT ../emulator "$BUILD/$1/emulator"
}

# The servers parse what strangers send, so their end-to-end tests run under the sanitizers.
stage_asan() {
    have_packages && step build-asan at_niceness "$SANITIZER_NICENESS" build_asan || return
    test_step asan run_ctest asan
    have_clients && borrow_emulator asan || return
    PLIMSOLL_BUILD_DIR=$BUILD/asan test_step asan-api run_pytest asan-api -m sanitized tests/{e2e/api,fuzz,faults}
}

# Prints ctest's options for ThreadSanitizer. The CPU kernels take half of its time, so they are tested only after a
# change to them or to the way that threads wait.
thread_tests() {
    printf '%s\n' --label-regex '^threads$'
    touches "$CPU_KERNELS|^common/base/wait" || printf '%s\n' --exclude-regex kernels
}

# build_tsan CTEST_OPTION...: a test labelled `threads` is named after its program.
build_tsan() {
    local programs
    configure_sanitizer tsan || return
    mapfile -t programs < <(ctest --preset tsan --show-only "$@" 2>/dev/null |
        sed -n 's/^ *Test *#[0-9]*: //p')
    [[ ! -v TEST_ALL ]] || programs+=(plimsoll plimsoll-worker-cpu)
    compile_quietly "$BUILD/tsan" "${programs[@]}"
}

stage_tsan() {
    local choice
    mapfile -t choice < <(thread_tests)
    have_packages && step build-tsan at_niceness "$SANITIZER_NICENESS" build_tsan "${choice[@]}" || return
    test_step tsan run_ctest tsan "${choice[@]}"
    [[ -v TEST_ALL ]] && borrow_emulator tsan || return
    # Two tests are left to the python stage. One measures RSS, which the sanitizer itself makes grow. The other
    # generates 1,200 tokens of a real model, which takes minutes here; its twin with a tiny model does run.
    PLIMSOLL_BUILD_DIR=$BUILD/tsan test_step tsan-servers run_pytest tsan-servers \
        tests/e2e/{test_engine.py,cluster/test_{hosts,restarts}.py} \
        -k 'not same_memory and not same_answers_over_a_restart[True]'
}

build_arm() {
    need_arm_tools || skip_step "this system's package sources have no libcmocka0 for arm64" || return
    configure_strictly arm && compile_quietly "$BUILD/arm" test_kernels_cpu
}

# On Arm itself, the release stage runs those kernels.
stage_arm() {
    [[ $(uname -m) != aarch64 ]] && have_packages &&
        step build-arm at_niceness "$SANITIZER_NICENESS" build_arm &&
        test_step arm run_ctest arm --tests-regex '^kernels_cpu_neon$'
}

# This compiles for the oldest and the newest cards that CUDA 12.4 knows, which between them use every variant of
# the primitives.
build_cuda12() {
    need_cuda12 || skip_step "micromamba is missing, or could not install CUDA 12" || return
    configure cuda12 -DPLIMSOLL_WERROR=ON && compile_quietly "$BUILD/cuda12" plimsoll-worker-cuda
}

stage_cuda12() {
    have_packages && step build-cuda12 at_niceness "$LINT_NICENESS" build_cuda12
}

# Without --all, the tests that the asan stage runs are left to it.
stage_python() {
    local choice=(-m 'not sanitized')
    if [[ -v TEST_ALL ]] || ! is_chosen asan; then choice=(); fi
    have_clients && have_release && test_step python run_pytest python "${choice[@]}"
}

is_chosen() {
    [[ " ${CHOSEN_STAGES[*]} " == *" $1 "* ]]
}

# choose_stages [STAGE...]: sets CHOSEN_STAGES to those named, or else to those that the changes call for.
choose_stages() {
    local stage
    CHOSEN_STAGES=("$@")
    for stage in "$@"; do
        [[ " ${STAGES[*]} " == *" $stage "* ]] || die 2 "there is no stage '$stage'; choose from: ${STAGES[*]}"
    done
    [[ $# -eq 0 ]] || return 0
    CHOSEN_STAGES=(lint release asan tsan python)
    if touches "$CPU_KERNELS"; then CHOSEN_STAGES+=(arm); fi
    if touches "$CUDA_KERNELS"; then CHOSEN_STAGES+=(cuda12); fi
}

dev_test() {
    if [[ ${1:-} == --all ]]; then
        export TEST_ALL=1
        shift
    fi
    cd "$ROOT" || exit
    check_base
    choose_stages "$@"
    say "stages: ${CHOSEN_STAGES[*]}"
    [[ -v TEST_ALL ]] || say "--all adds the slow tests, and the checks that are kept for changed files"
    unset PYTHONDONTWRITEBYTECODE
    use_tools
    start_steps
    together "${CHOSEN_STAGES[@]/#/stage_}" || true
    have python3 || die 1 "python3 could not be installed; see above"
    python3 tests/tooling/tally.py "$RESULTS"
}

dev_plant() {
    cd "$ROOT" || exit
    need_packages "${TEST_PACKAGES[@]}"
    need_venv
    configure_release
    compile "$BUILD" all
    with_fixed_addresses python3 tests/tooling/plant.py "$@"
}

dev_fuzz() {
    [[ ${1:-1} =~ ^[1-9][0-9]*$ ]] || die 2 "fuzz takes a number of seconds first, not '$1'"
    local kind tests=()
    for kind in "${@:2}"; do tests+=("tests/fuzz/test_fuzz.py::test_no_input_breaks_a_parser[$kind]"); done
    cd "$ROOT" || exit
    need_packages "${TEST_PACKAGES[@]}" clang-19 llvm-19
    need_venv
    configure fuzz
    compile_quietly "$BUILD/fuzz" tests/fuzz/all
    PLIMSOLL_BUILD_DIR=$BUILD/fuzz FUZZ_SECONDS=${1:-600} ASAN_OPTIONS=quarantine_size_mb=64 \
        with_fixed_addresses pytest --verbose "${tests[@]:-tests/fuzz}"
}
