# shellcheck shell=bash
# Which GPUs are here, and what to compile for them. A card is named by its compute capability, such as 9.0.

# Container runtimes and WSL put the driver's tools in these.
readonly DRIVER_FOLDERS=/usr/local/nvidia/bin:/usr/lib/wsl/lib

# Prints the kinds of GPU on this machine, as a list with commas, or nothing without a driver.
cards_here() {
    PATH=$PATH:$DRIVER_FOLDERS timeout 60 nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
        grep -E '^[0-9]+\.[0-9]$' | sort -u | paste -sd, || true
}

has_gpus() {
    [[ ${CUDA_VISIBLE_DEVICES-0} == [!-]* ]] &&
        [[ -e /dev/nvidiactl || -e /usr/lib/wsl/lib/libcuda.so.1 || -n $(cards_here) ]]
}

# Prints nvcc's path. It looks where cmake/cuda.cmake does.
find_nvcc() {
    local root folders=
    for root in "${CUDAToolkit_ROOT:-}" "${CUDA_HOME:-}" "${CUDA_PATH:-}"; do folders+=${root:+$root/bin:}; done
    PATH=$folders$PATH:/usr/local/cuda/bin:/opt/cuda/bin command -v "${CUDACXX:-nvcc}"
}

# architectures_for NVCC CARDS: prints a value for CMAKE_CUDA_ARCHITECTURES. A card that is newer than the toolkit
# gets the PTX of 9.0, which its driver compiles.
architectures_for() {
    local known card architectures=()
    [[ $2 =~ ^[0-9]+\.[0-9](,[0-9]+\.[0-9])*$ ]] ||
        die 2 "--cards takes compute capabilities, such as 9.0 or 8.0,8.9, and not '$2'"
    known=$("$1" --list-gpu-code) || die 1 "$1 does not run; reinstall CUDA, or name another with CUDACXX"
    for card in ${2//,/ }; do
        if ((10#${card/./} >= 70)) && grep -qx "sm_${card/./}" <<<"$known"; then
            architectures+=("${card/./}-real")
        elif ((10#${card/./} > 90)); then
            architectures+=(90-virtual)
        else
            die 2 "$1 cannot compile for compute capability $card; Plimsoll needs 7.0 or later, and CUDA 12 for 7.0"
        fi
    done
    printf '%s\n' "${architectures[@]}" | sort -u | paste -sd';'
}

# read_bundle_options COMMAND WORD...: sets the caller's `card_list` and `folder`, and for a bundle its `portable`.
read_bundle_options() {
    local command=$1
    shift
    while [[ $# -gt 0 ]]; do
        case $command:$1 in
        bundle:--portable) portable=true ;;
        *:--cards)
            [[ -n ${2:-} ]] || die 2 "--cards needs a list of compute capabilities, such as 9.0"
            card_list=$2
            shift
            ;;
        *)
            [[ $1 != -* && -z $folder ]] || die 2 "$command does not take '$1'; see ./dev help"
            folder=$1
            ;;
        esac
        shift
    done
}
