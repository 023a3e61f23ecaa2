# shellcheck shell=bash
# ./dev worker: rebuilds a bundle's CUDA worker and its kernel tests, on a machine that has CUDA and little else.
# It needs nvcc and its host compiler, but no CMake, no root and no network. The lists of sources are read from
# the CMakeLists files, so that there is only one of each.

# The calls in the workers' CMakeLists files, one on a line, each after the name of its folder.
read_cmake_calls() {
    local file
    for file in {common/*,kernels,kernels/*,kernels/cuda/hopper,worker,tests/kernels}/CMakeLists.txt; do
        sed 's/#.*//' "$file" | tr '\n)' ' \n' | sed "s|^ *|${file%/*} |"
        echo
    done
}

# find_call COMMAND FIRST_ARGUMENT: sets the caller's `folder` and `words` to the place and the other arguments of
# that one of its `cmake_calls`.
find_call() {
    local pattern=$'([^ \n]+) '"$1\\($2 "$'([^\n]*)'
    [[ $cmake_calls =~ $pattern ]] || return
    folder=${BASH_REMATCH[1]}
    read -ra words <<<"${BASH_REMATCH[2]}"
}

# library_sources LIBRARY...: those of each pl_library, and of all that it depends on, perhaps repeated.
library_sources() {
    local library folder words word section
    for library in "$@"; do
        find_call pl_library "$library" || die 1 "no CMakeLists.txt declares $library"
        for word in "${words[@]}"; do
            case ${section:-}:$word in
            *:SOURCES | *:DEPS | *:SYSTEM | *:TWIN) section=$word ;;
            SOURCES:*) echo "$folder/$word" ;;
            DEPS:*) library_sources "$word" ;;
            esac
        done
    done
}

test_runner_sources() {
    local folder words
    find_call set runner_sources && printf '%s\n' "${words[@]/#/$folder/}"
}

# The options that follow PROPERTIES COMPILE_OPTIONS for this source, if there are any. The call may be in any folder
# above the source, and names it from there.
source_options() {
    local folder words name=$1
    while [[ $name == */* ]]; do
        name=${name#*/}
        if find_call set_source_files_properties "$name" && [[ $folder/$name == "$1" ]]; then echo "${words[*]:2}"; fi
    done
}

# Where NVIDIA's headers and libraries may be: the toolkit, the system, and then Python's nvidia packages.
nvidia_roots() {
    local toolkit python
    toolkit=$(dirname "$(dirname "$(realpath "$1")")")
    printf '%s\n' ${NCCL_ROOT:+"$NCCL_ROOT"} "$toolkit" "$toolkit"/targets/* "$toolkit"/../{nccl,cublas} /usr/local /usr
    for python in python3 python; do
        "$python" -c 'import glob, sys; [print(f) for p in sys.path[1:] for f in sorted(glob.glob(p + "/nvidia/*"))]' \
            2>/dev/null || true
    done
}

# use_nvidia_library HEADER LIBRARY REMEDY: adds to the caller's `compiling` and `linking`, from the first of its
# `roots` that has both files. The program remembers the folder, so it needs no LD_LIBRARY_PATH.
use_nvidia_library() {
    local root path
    for root in "${roots[@]}"; do
        for path in "$root"/{lib64,lib,"lib/$(uname -m)-linux-gnu"}/"$2"; do
            [[ -e $root/include/$1 && -e $path ]] || continue
            compiling+=(-Xcompiler "\"-idirafter$root/include\"")
            linking+=(-L"${path%/*}" -l:"$2" -Xlinker "\"-rpath=${path%/*}\"")
            say "using $path"
            return
        done
    done
    die 1 "cannot find $1 with $2 in the toolkit, the system or Python's nvidia packages; $3"
}

# choose_hopper NVCC CARDS BUNDLE: sets the caller's `hopper` to the sources that implement hopper.h for these cards,
# and its `hopper_code` to their options.
choose_hopper() {
    local headers='' folder words
    hopper=(kernels/cuda/hopper/absent.c)
    [[ ,$2, != *,9.0,* ]] || headers=$(cutlass_for_rebuild "$1" "$3" "$objects")
    [[ -n $headers ]] || return 0
    mapfile -t hopper < <(library_sources pl_hopper)
    find_call set hopper_options
    hopper_code=("${words[@]}" -isystem "$headers")
}

# The object that a source becomes, in the caller's `objects` folder.
object_of() {
    echo "$objects/${1//\//-}.o"
}

# compile_commands NVCC SOURCE...: a command for each, ended by a NUL, with the caller's `compiling`,
# `device_code` and `hopper_code`.
compile_commands() {
    local source options
    for source in "${@:2}"; do
        read -ra options <<<"$(source_options "$source")"
        if [[ $source == */hopper/*.cu ]]; then
            options+=(-std=c++17 "${hopper_code[@]}")
        elif [[ $source == *.cu ]]; then
            options+=(-std=c++17 "${device_code[@]}")
        else
            options+=(-Xcompiler=-std=gnu11 -Xcompiler=-ffp-contract=off)
        fi
        printf '%q ' "$1" "${compiling[@]}" "${options[@]}" -c "$source" -o "$(object_of "$source")"
        printf '\0'
    done
}

# link_program NVCC NAME SOURCE...: into the caller's `objects` folder, with its `linking`.
link_program() {
    local source inputs=()
    for source in "${@:3}"; do inputs+=("$(object_of "$source")"); done
    "$1" -Wno-deprecated-gpu-targets --no-device-link "${inputs[@]}" "${linking[@]}" -o "$objects/$2" ||
        die 1 "$2 did not link, so the bundle is unchanged"
}

dev_worker() {
    local card_list='' folder='' nvcc architectures architecture version major objects
    local cmake_calls roots worker tests sources compiling=() linking=(-lm -Xlinker=--strip-all) device_code=()
    local hopper hopper_code=()
    read_bundle_options worker "$@"
    folder=$(realpath --canonicalize-missing -- "${folder:-$ROOT/dist/plimsoll}")
    cd "$ROOT" || exit
    [[ -x $folder/bin/plimsoll ]] ||
        die 2 "$folder is not a bundle; make one with ./dev bundle on a machine with a network, and copy it here"
    [[ -w $folder/bin ]] || die 2 "$folder/bin is read-only; copy the bundle, and name the copy"
    nvcc=$(find_nvcc) || die 1 "there is no nvcc; put CUDA's bin folder on PATH, or set CUDA_HOME"
    card_list=${card_list:-$(cards_here)}
    [[ -n $card_list ]] || die 2 "nvidia-smi lists no GPU; give the compute capability, as in --cards 9.0"
    architectures=$(architectures_for "$nvcc" "$card_list")
    for architecture in ${architectures//;/ }; do
        architecture=${architecture/%-real/,code=sm_${architecture%-*}}
        device_code+=("--generate-code=arch=compute_${architecture/%-virtual/,code=compute_90}")
    done

    version=$(sed -n 's/^project(plimsoll VERSION \([^ ]*\) .*/\1/p' CMakeLists.txt)
    compiling=(-O3 -DNDEBUG -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 "-DPL_VERSION=\"$version\"" -DTESTED_DEVICE=PL_CUDA
        -I. -Wno-deprecated-gpu-targets)
    major=$("$nvcc" --version | sed -n 's/.*release \([0-9]*\)\..*/\1/p')
    ((major >= 12)) || die 1 "$nvcc is from CUDA $major; install CUDA 12 or later"
    mapfile -t roots < <(nvidia_roots "$nvcc")
    use_nvidia_library cublasLt.h "libcublasLt.so.$major" "install cuBLAS's development package"
    use_nvidia_library nccl.h libnccl.so.2 "set NCCL_ROOT to a folder that has them in include/ and lib/"

    objects=$(mktemp --directory --tmpdir plimsoll-worker.XXXXXX)
    # shellcheck disable=SC2064 # the variable is gone by then
    trap "rm -rf ${objects@Q}" EXIT
    cmake_calls=$(read_cmake_calls)
    choose_hopper "$nvcc" "$card_list" "$folder"
    mapfile -t worker < <( (library_sources pl_worker pl_cuda && printf '%s\n' "${hopper[@]}") | sort -u)
    mapfile -t tests < <( (test_runner_sources && library_sources pl_check pl_cuda && printf '%s\n' "${hopper[@]}") | sort -u)
    # Device code takes by far the longest, so it starts first.
    mapfile -t sources < <(printf '%s\n' "${worker[@]}" "${tests[@]}" | sort -u | sort --stable -t. -k2,2r)
    say "compiling ${#sources[@]} files for compute capability $card_list, $JOBS at a time"
    compile_commands "$nvcc" "${sources[@]}" | xargs -0 -n 1 -P "$JOBS" bash -c ||
        die 1 "the sources did not compile, so the bundle is unchanged"
    link_program "$nvcc" plimsoll-worker-cuda "${worker[@]}"
    link_program "$nvcc" test_kernels_cuda "${tests[@]}"

    install "$objects/plimsoll-worker-cuda" "$folder/bin"
    install -D --target-directory="$folder/libexec" "$objects/test_kernels_cuda"
    echo "rebuilt for compute capability $card_list with CUDA $major, from $(source_version)" >"$folder/libexec/worker-origin"
    say "rebuilt the CUDA worker and its kernel tests in $folder, in $SECONDS s"
}
