# shellcheck shell=bash
# ./dev bundle and ./dev package. The bundle is a tree that runs from anywhere. It takes glibc, the NVIDIA driver,
# NCCL and cuBLASLt from the machine, and carries every other library.

readonly PORTABLE_GLIBC=2.28
readonly SYSTEM_TERMINFO=/etc/terminfo:/lib/terminfo:/usr/share/terminfo
readonly GLIBC_LIBRARIES='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl))\.so'
readonly NVIDIA_LIBRARIES='^lib(cuda|nccl|cublasLt)\.so'

# Prints the libraries that a file links directly, except those that the bundle takes from the machine.
libraries_to_carry() {
    patchelf --print-needed "$1" | grep -Ev "$GLIBC_LIBRARIES|$NVIDIA_LIBRARIES" || true
}

# carry FILE DESTINATION TREE: copies a program or library, and all that it needs. Each gets an RPATH, which
# outranks LD_LIBRARY_PATH, since on a cluster that may hold other versions of anything.
carry() {
    local name path relative
    install -D --mode=755 --strip "$1" "$2"
    relative=$(realpath --canonicalize-missing --relative-to="$(dirname "$2")" "$3/lib")
    patchelf --force-rpath --set-rpath "\$ORIGIN/$relative" "$2"
    for name in $(libraries_to_carry "$1"); do
        [[ ! -e $3/lib/$name ]] || continue
        path=$(ldd "$1" | sed -n "s|^\t$name => \(/.*\) (0x.*|\1|p")
        [[ -n $path ]] || die 1 "$1 needs $name, which is not installed"
        carry "$path" "$3/lib/$name" "$3"
        carry_licence "$path" "$3"
    done
}

# carry_conda_licence LIBRARY TREE: a package's licences are in conda's cache, at the place that its record names.
carry_conda_licence() {
    local record source
    record=$(grep -lF "\"lib/${1##*/}\"" "$TOOLS"/portable/conda-meta/*.json | head -n 1)
    source=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "$record")/info/licenses
    [[ -d $source ]] || return 0
    mkdir -p "$2/share/licences"
    cp -rT "$source" "$2/share/licences/$(basename "$record" .json)"
}

# carry_licence LIBRARY TREE
carry_licence() {
    local package
    if [[ $1 == "$TOOLS"/* ]]; then
        carry_conda_licence "$@"
    elif have dpkg-query; then
        package=$(dpkg-query --search "*/$(basename "$(realpath "$1")")" 2>/dev/null | sed -n '1s/[:,].*//p') || true
        [[ ! -e /usr/share/doc/$package/copyright ]] ||
            install -D --mode=644 "/usr/share/doc/$package/copyright" "$2/share/licences/$package"
    fi
}

# carry_python TREE: copies gpu-check and the model generator, which need only Python's standard library.
carry_python() {
    local file
    install -D --mode=755 --target-directory="$1/bench" "$ROOT"/bench/{gpu-check,make_model.py}
    for file in "$ROOT"/bench/tools_path.py "$ROOT"/tools/{__init__,logprob_error,paths,process,server}.py \
        "$ROOT"/tools/models/{__init__,make_model,recipes}.py "$ROOT"/tools/{models/families,gpu_check}/*.py; do
        install -D --mode=644 "$file" "$1/${file#"$ROOT"/}"
    done
    install -D --mode=644 --target-directory="$1/libexec/values" "$ROOT"/tests/reference/values/smollm2*.json
}

# Prints the newest version of glibc's symbols that anything in the tree asks for.
glibc_needed() {
    find "$1"/{bin,lib*} -type f -executable -exec readelf --wide --version-info {} + |
        sed -n 's/.* Name: GLIBC_\([0-9.]*\) .*/\1/p' | sort --version-sort | tail -n 1
}

# Names the sources for gpu-check's report. A copy without git's history is named by a digest of its contents.
source_version() {
    local commit
    if [[ -e $ROOT/.git ]] && commit=$(git -C "$ROOT" describe --always --abbrev=12 --dirty=" with changes" --exclude='*' 2>/dev/null); then
        echo "commit $commit"
    else
        echo "sources with the digest $(cd "$ROOT" && find common kernels worker -type f -print0 | LC_ALL=C sort -z |
            xargs -0 cat | sha256sum | cut -c1-12)"
    fi
}

# make_bundle BUILD_FOLDER TREE
make_bundle() {
    local build=$1 tree=$2 program size_mib targets=(plimsoll plimsoll-worker-cpu manual)
    if has_target plimsoll-worker-cuda "$build"; then targets+=(bundled-{plimsoll-worker-cuda,test_kernels_cuda}); fi
    compile "$build" "${targets[@]}"
    rm -rf "$tree"
    cmake --install "$build" --component main --prefix "$tree" >/dev/null
    for program in "$build"/bin/plimsoll{,-worker-cpu}; do carry "$program" "$tree/bin/${program##*/}" "$tree"; done
    if has_target plimsoll-worker-cuda "$build"; then
        carry "$build/bundled/plimsoll-worker-cuda" "$tree/bin/plimsoll-worker-cuda" "$tree"
        carry "$build/bundled/test_kernels_cuda" "$tree/libexec/test_kernels_cuda" "$tree"
        carry_cutlass "$build" "$tree"
    else
        say "this bundle is for CPUs alone, since the build has no CUDA worker"
    fi
    carry_python "$tree"
    source_version >"$tree/libexec/bundle-origin"

    size_mib=$(du --summarize --apparent-size --block-size=1M "$tree" | cut -f1)
    say "$tree holds $size_mib MiB, and needs glibc $(glibc_needed "$tree") or later"
}

# overwrite_string FILE TEXT NEW: replaces a string in a library, which must have it once, and have room for NEW.
overwrite_string() {
    local offset
    offset=$(LC_ALL=C grep --text --byte-offset --only-matching -F "$2" "$1" | cut -d: -f1) || true
    [[ $offset =~ ^[0-9]+$ ]] || die 1 "$1 should hold '$2' once; its package has changed, so amend scripts/bundle.sh"
    head --bytes="${#2}" /dev/zero | dd of="$1" bs=1 seek="$offset" conv=notrunc status=none
    printf '%s\0' "$3" | dd of="$1" bs=1 seek="$offset" conv=notrunc status=none
}

# use_system_terminfo TREE: libedit learns about the terminal through libtinfo. conda-forge's build of that looks only
# where it was installed, and for 78/xterm where systems have x/xterm. conda relocates it by overwriting the path,
# which has a field of over 255 bytes. This does likewise, so that the bundle knows the terminals that the machine does.
use_system_terminfo() {
    overwrite_string "$1/lib/libtinfo.so.6" "$(realpath "$TOOLS/portable")/share/terminfo" "$SYSTEM_TERMINFO"
    overwrite_string "$1/lib/libtinfo.so.6" %s/./%02x/%s %s/%c/%s
}

# make_portable_bundle TREE CARDS
make_portable_bundle() {
    local architectures=OFF
    [[ $(uname -m) == x86_64 ]] || die 2 "--portable is for x86-64; here, build on the oldest system that must run it"
    need_portable_tools || die 1 "--portable needs micromamba on PATH, and conda-forge within reach"
    [[ -z $2 ]] || architectures=$(architectures_for "$TOOLS/portable/bin/nvcc" "$2")
    need_cutlass "$2" "$TOOLS/portable/bin/nvcc"
    configure portable "-DCMAKE_CUDA_ARCHITECTURES=$architectures"
    make_bundle "$BUILD/portable" "$1"
    use_system_terminfo "$1"
    printf '%s\n' "$(glibc_needed "$1")" "$PORTABLE_GLIBC" | sort --version-sort --check=quiet ||
        die 1 "the bundle needs a glibc newer than $PORTABLE_GLIBC; readelf --version-info shows which file does"
}

dev_bundle() {
    local portable=false card_list='' folder='' tree=$ROOT/dist/plimsoll nvcc choice=()
    read_bundle_options bundle "$@"
    if [[ -n $folder ]]; then
        [[ ! -e $folder ]] || die 2 "'$folder' exists already; name a new folder"
        tree=$(realpath --canonicalize-missing -- "$folder")
    fi
    need_packages "${BUNDLE_PACKAGES[@]}"
    if $portable; then
        make_portable_bundle "$tree" "$card_list"
        return
    fi
    if [[ -n $card_list ]]; then
        nvcc=$(find_nvcc) || die 1 "$NO_TOOLKIT, or leave out --cards"
        choice=("-DCMAKE_CUDA_ARCHITECTURES=$(architectures_for "$nvcc" "$card_list")")
    fi
    need_cutlass "$card_list"
    configure release -DPLIMSOLL_TESTS=ON "${choice[@]}"
    make_bundle "$BUILD" "$tree"
}

dev_package() {
    [[ $# -eq 0 ]] || die 2 "package takes no arguments"
    need_packages dpkg-dev file
    dev_build
    cpack --config "$BUILD/CPackConfig.cmake" -B "$BUILD/packages" >&2
    install -D --mode=644 --verbose --target-directory="$ROOT/dist" "$BUILD"/packages/*.deb >&2
}
