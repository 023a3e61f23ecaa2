# shellcheck shell=bash
# NVIDIA's CUTLASS, whose headers the kernels for Hopper need. Everything builds without it.

# In a bundle, for ./dev worker on a machine without a network.
readonly CARRIED_CUTLASS=libexec/cutlass.tar.gz

# find_cutlass NVCC: prints the folder of the headers. It looks where cmake/cutlass.cmake does.
find_cutlass() {
    local root roots=("${CUTLASS_ROOT:-}")
    if [[ -z ${roots[0]} ]]; then
        mapfile -t roots < <(python3 -c 'import sys; print(*sys.path[1:], sep="\n")' 2>/dev/null)
        roots=("$TOOLS/cutlass" "$VENV"/lib/python3*/site-packages "${roots[@]}")
        roots=("${roots[@]/%//cutlass_library/source}" "$(dirname "$(dirname "$(realpath "$1")")")" /usr/local /usr)
    fi
    for root in "${roots[@]}"; do
        [[ -e $root/include/cutlass/version.h ]] && echo "$root/include" && return
    done
    return 1
}

# need_cutlass CARDS [NVCC]: installs it in .tools/cutlass, if a build for these cards would use it. No cards mean all.
need_cutlass() {
    local nvcc=${2:-}
    [[ ,${1:-9.0}, == *,9.0,* && -z ${CUTLASS_ROOT:-} ]] || return 0
    [[ -n $nvcc ]] || nvcc=$(find_nvcc) || return 0
    ! find_cutlass "$nvcc" >/dev/null || return 0
    say "installing .tools/cutlass from PyPI"
    python3 -m pip --version &>/dev/null || (need_packages python3-pip) || true
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
        --retries 1 --target "$TOOLS/cutlass" "$(grep ^nvidia-cutlass= "$ROOT/tests/requirements.txt")" >&2 ||
        say "CUTLASS could not be installed, so the build will lack the kernels for Hopper's own instructions"
}

# carry_cutlass BUILD_FOLDER TREE: its licence, and the headers that those kernels need, if the build has them.
carry_cutlass() {
    local folder=$1/kernels/cuda/hopper
    has_target pl_hopper "$1" || return 0
    install -D --mode=644 "$folder/cutlass-licence" "$2/share/licences/cutlass"
    (cd "$(<"$folder/cutlass-folder")" && tar --create --gzip cute cutlass/{*.h,*.hpp,arch,detail,layout,platform}) \
        >"$2/$CARRIED_CUTLASS"
}

# cutlass_for_rebuild NVCC BUNDLE SPARE_FOLDER: prints the folder of the headers, or says why there will be no such
# kernels. Unless CUTLASS_ROOT names others, the bundle's own come first, since they are known to suit the sources.
cutlass_for_rebuild() {
    local without="the worker will lack the kernels for Hopper's own instructions"
    if [[ $("$1" --version) =~ release\ 12\.[0-3], ]]; then
        say "$without, which need CUDA 12.4 or later"
    elif [[ -z ${CUTLASS_ROOT:-} && -e $2/$CARRIED_CUTLASS ]]; then
        tar --extract --gzip --no-same-owner --directory="$3" <"$2/$CARRIED_CUTLASS" && echo "$3"
    else
        find_cutlass "$1" || say "$without, since CUTLASS was not found; set CUTLASS_ROOT"
    fi
}
