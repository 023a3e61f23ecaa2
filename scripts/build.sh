# shellcheck shell=bash
# ./dev build and ./dev run.

readonly BUILD=$ROOT/build
readonly DEFAULT_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
JOBS=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
readonly JOBS

# configure PRESET [OPTION...]: options that are not given keep their last values.
configure() {
    local options=(--log-level=NOTICE "${@:2}") language
    if have ccache; then
        export CCACHE_BASEDIR=$ROOT
        for language in C CXX CUDA; do options+=("-DCMAKE_${language}_COMPILER_LAUNCHER=ccache"); done
    fi
    cmake -S "$ROOT" --preset "$1" --no-warn-unused-cli "${options[@]}" >/dev/null
}

# compile FOLDER TARGET...
compile() {
    cmake --build "$1" --parallel "$JOBS" --target "${@:2}" >&2
}

has_target() {
    ninja -C "$BUILD" -t query "$1" &>/dev/null
}

configure_for_programs() {
    need_packages "${BUILD_PACKAGES[@]}"
    local tests=OFF
    if pkg-config --exists cmocka; then tests=ON; fi
    configure release "-DPLIMSOLL_TESTS=$tests"
}

dev_build() {
    [[ $# -eq 0 ]] || need_packages "${BUILD_PACKAGES[@]}" libcmocka-dev
    configure_for_programs
    [[ $# -gt 0 ]] || set -- coordinator/cli/all worker/all
    compile "$BUILD" "$@"
    has_target plimsoll-worker-cuda ||
        say "this build has no CUDA worker; that takes CUDA 12 or later with NCCL (see docs/contributing.md)"
}

count_gpus() {
    local listed=0 visible
    if have nvidia-smi; then listed=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU ' || true); fi
    if [[ -v CUDA_VISIBLE_DEVICES ]]; then
        IFS=, read -ra visible <<<"${CUDA_VISIBLE_DEVICES#-1}"
        listed=$((${#visible[@]} < listed ? ${#visible[@]} : listed))
    fi
    echo "$listed"
}

# The device that these flags, or else the environment, ask for.
asked_device() {
    local device=${PLIMSOLL_DEVICE:-auto}
    while [[ $# -gt 0 ]]; do
        case $1 in
        --device) device=${2:-} ;;
        --device=*) device=${1#*=} ;;
        esac
        shift
    done
    echo "$device"
}

dev_run() {
    local model=$DEFAULT_MODEL targets=(plimsoll plimsoll-worker-cpu) gpus=0
    if [[ $# -gt 0 && $1 != -* ]]; then
        model=$1
        shift
    fi
    [[ $(asked_device "$@") == cpu ]] || gpus=$(count_gpus)
    configure_for_programs
    # The CUDA worker takes minutes to compile, so it waits for a GPU, unless an old one would go stale.
    if [[ $gpus -gt 0 || -e $BUILD/bin/plimsoll-worker-cuda ]] && has_target plimsoll-worker-cuda; then
        targets+=(plimsoll-worker-cuda)
    fi
    compile "$BUILD" "${targets[@]}"
    export PLIMSOLL_TP=${PLIMSOLL_TP:-$((gpus > 0 ? gpus : 2))}
    exec "$BUILD/bin/plimsoll" serve "$model" --demo "$@"
}
