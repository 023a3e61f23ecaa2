# shellcheck shell=bash
# ./dev bundle: a tree that runs from anywhere. It takes glibc, the NVIDIA driver, NCCL and cuBLASLt from the
# machine, and carries every other library.

readonly BUNDLE_LIMIT_MIB=48
readonly GLIBC_LIBRARIES='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl))\.so'
readonly NVIDIA_LIBRARIES='^lib(cuda|nccl|cublasLt)\.so'

# The libraries that a file names itself, other than the machine's.
own_needs() {
    patchelf --print-needed "$1" | grep -Ev "$GLIBC_LIBRARIES|$NVIDIA_LIBRARIES" || true
}

# carry FILE DESTINATION TREE: copies a program or library, and all that it needs. Each gets a search path of
# the kind that outranks LD_LIBRARY_PATH, which on a cluster may hold other versions of anything.
carry() {
    local name path relative
    install -D --mode=755 --strip "$1" "$2"
    relative=$(realpath --canonicalize-missing --relative-to="$(dirname "$2")" "$3/lib")
    patchelf --force-rpath --set-rpath "\$ORIGIN/$relative" "$2"
    for name in $(own_needs "$1"); do
        [[ ! -e $3/lib/$name ]] || continue
        path=$(ldd "$1" | sed -n "s|^\t$name => \(/.*\) (0x.*|\1|p")
        [[ -n $path ]] || die 1 "$1 needs $name, which is not installed"
        carry "$path" "$3/lib/$name" "$3"
        carry_licence "$path" "$3"
    done
}

carry_licence() {
    local package
    have dpkg-query || return 0
    package=$(dpkg-query --search "*/$(basename "$(realpath "$1")")" 2>/dev/null | sed -n '1s/[:,].*//p') || true
    [[ ! -e /usr/share/doc/$package/copyright ]] ||
        install -D --mode=644 "/usr/share/doc/$package/copyright" "$2/share/licences/$package"
}

# make_bundle BUILD_FOLDER TREE
make_bundle() {
    local build=$1 tree=$2 program size_mib
    for program in "$build"/bin/plimsoll{,-worker-cpu}; do carry "$program" "$tree/bin/${program##*/}" "$tree"; done
    if [[ -e $build/bin/plimsoll-worker-cuda ]]; then
        carry "$build/bin/plimsoll-worker-cuda" "$tree/bin/plimsoll-worker-cuda" "$tree"
        carry "$build/tests/kernels/test_kernels_cuda" "$tree/libexec/test_kernels_cuda" "$tree"
    else
        say "this bundle is for CPUs alone, since the build has no CUDA worker"
    fi
    install -D --mode=755 --target-directory="$tree/bench" "$ROOT"/bench/{gpu-check,make_model.py}
    install -D --mode=644 --target-directory="$tree/bench" "$ROOT"/bench/{families,recipes}.py
    install -D --mode=644 --target-directory="$tree/bench/gpu_check" "$ROOT"/bench/gpu_check/*.py
    install -D --mode=644 --target-directory="$tree/share/plimsoll" "$ROOT"/proto/*.proto
    install -D --mode=644 --target-directory="$tree/docs" "$ROOT"/docs/*

    size_mib=$(du --summarize --apparent-size --block-size=1M "$tree" | cut -f1)
    [[ $size_mib -le $BUNDLE_LIMIT_MIB ]] ||
        die 1 "the bundle has grown to $size_mib MiB, past its limit of $BUNDLE_LIMIT_MIB; see du -a $tree"
    say "$tree holds $size_mib MiB, and needs $(getconf GNU_LIBC_VERSION) or later"
}

dev_bundle() {
    [[ $# -le 1 ]] || die 2 "bundle takes at most a folder to make"
    local tree=$ROOT/dist/plimsoll
    if [[ $# -eq 1 ]]; then
        [[ ! -e $1 ]] || die 2 "'$1' exists already; name a new folder"
        tree=$(realpath --canonicalize-missing -- "$1")
    fi
    need_packages "${BUNDLE_PACKAGES[@]}"
    configure release -DPLIMSOLL_TESTS=ON
    local targets=(plimsoll plimsoll-worker-cpu)
    if has_target plimsoll-worker-cuda; then targets+=(plimsoll-worker-cuda test_kernels_cuda); fi
    compile "$BUILD" "${targets[@]}"
    rm -rf "$tree"
    make_bundle "$BUILD" "$tree"
}
