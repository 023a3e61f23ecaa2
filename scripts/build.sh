# shellcheck shell=bash
# ./dev build and ./dev run.

readonly BUILD=$ROOT/build
readonly DEFAULT_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
readonly NO_TOOLKIT="there is no CUDA worker without a toolkit; install CUDA 12 or later with NCCL"
JOBS=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
readonly JOBS

# In its depend mode, ccache does not run the preprocessor a second time for a file that is new to it.
export CCACHE_BASEDIR=$ROOT CCACHE_DEPEND=1

# configure PRESET [OPTION...]: an option that is not given keeps its last value, except the release's list of cards.
configure() {
    local options=(--log-level=NOTICE) language
    [[ $1 != release ]] || options+=("-DCMAKE_CUDA_ARCHITECTURES=${CUDAARCHS:-OFF}")
    options+=("${@:2}")
    if have ccache; then
        for language in C CXX CUDA; do options+=("-DCMAKE_${language}_COMPILER_LAUNCHER=ccache"); done
    fi
    cmake -S "$ROOT" --preset "$1" --no-warn-unused-cli "${options[@]}" >/dev/null
}

# compile FOLDER TARGET...
compile() {
    cmake --build "$1" --parallel "$JOBS" --target "${@:2}" >&2
}

# has_target TARGET [FOLDER]
has_target() {
    ninja -C "${2:-$BUILD}" -t query "$1" &>/dev/null
}

# configure_for_programs [OPTION...]
configure_for_programs() {
    need_packages "${BUILD_PACKAGES[@]}"
    local tests=OFF
    if pkg-config --exists cmocka; then tests=ON; fi
    configure release "-DPLIMSOLL_TESTS=$tests" "$@"
}

dev_build() {
    [[ $# -eq 0 ]] || need_packages "${BUILD_PACKAGES[@]}" "${TEST_LIBRARIES[@]}"
    need_cutlass ""
    configure_for_programs
    [[ $# -gt 0 ]] || set -- coordinator/cli/all worker/all tools/manual/all
    compile "$BUILD" "$@"
    has_target plimsoll-worker-cuda || say "$NO_TOOLKIT"
}

# Prints the device that these flags, or else the environment, ask for.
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
    local model=$DEFAULT_MODEL targets=(plimsoll plimsoll-worker-cpu) device cards nvcc choice=()
    if [[ $# -gt 0 && $1 != -* ]]; then
        model=$1
        shift
    fi
    device=$(asked_device "$@")
    if [[ $device == auto ]] && has_gpus; then device=cuda; fi
    # The CUDA worker is slow to compile, so it is built only when it is wanted, and only for this machine's cards.
    if [[ $device == cuda && ! -v CUDAARCHS ]] && nvcc=$(find_nvcc) && cards=$(cards_here) && [[ -n $cards ]]; then
        choice=("-DCMAKE_CUDA_ARCHITECTURES=$(architectures_for "$nvcc" "$cards")")
        need_cutlass "$cards"
    fi
    configure_for_programs "${choice[@]}"
    if [[ $device != cuda ]]; then
        export PLIMSOLL_TP=${PLIMSOLL_TP:-2}
    elif has_target plimsoll-worker-cuda; then
        targets+=(plimsoll-worker-cuda)
    else
        die 1 "$NO_TOOLKIT, or add --device cpu"
    fi
    compile "$BUILD" "${targets[@]}"
    exec "$BUILD/bin/plimsoll" serve "$model" --demo "$@"
}
