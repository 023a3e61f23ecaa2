# shellcheck shell=bash
# Installs what is missing: system packages through apt, and everything else under .tools/.

readonly TOOLS=$ROOT/.tools
readonly VENV=$TOOLS/venv

readonly BUILD_PACKAGES=(
    build-essential ca-certificates cmake ninja-build pkg-config
    libgrpc-dev libprotobuf-c-dev libprotobuf-dev protobuf-c-compiler protobuf-compiler
    libcurl4-openssl-dev libgnutls28-dev libhwloc-dev libjansson-dev libmicrohttpd-dev libpcre2-dev libutf8proc-dev
    libedit-dev libxxhash-dev libyaml-dev rapidjson-dev
)
readonly TEST_LIBRARIES=(libcmocka-dev liblz4-dev libzstd-dev)
readonly BUNDLE_PACKAGES=("${BUILD_PACKAGES[@]}" "${TEST_LIBRARIES[@]}" patchelf)
# Debian 12 and 13 both have LLVM 19.1.7, so they format and lint alike.
readonly FORMAT_PACKAGES=(ca-certificates clang-format-19 python3-venv)
readonly TEST_PACKAGES=(
    "${BUNDLE_PACKAGES[@]}" "${FORMAT_PACKAGES[@]}" ccache clang-tidy-19 libclang-rt-19-dev
    curl file git groff-base iproute2 openssl shellcheck
)

have() {
    command -v "$1" >/dev/null
}

# Prints those of the packages that are neither installed nor provided by an installed package.
missing_packages() {
    local installed package
    installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}, ${Provides},\n' |
        sed -n 's/ ([^)]*)//g; s/^installed//p')
    for package in "$@"; do
        [[ $installed == *" $package,"* ]] || echo "$package"
    done | sort -u
}

# Steps of ./dev test run side by side, and apt waits only for some of its own locks.
run_apt() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    [[ $EUID -eq 0 ]] || apt=(sudo "${apt[@]}")
    mkdir -p "$TOOLS"
    flock --close "$TOOLS/apt.lock" "${apt[@]}" "$@"
}

refresh_package_lists() {
    have apt-get || return
    run_apt update >&2 || say "some package lists could not be updated; trying with those at hand"
}

need_packages() {
    if ! have apt-get; then
        say "there is no apt here, so this assumes that your system's equivalents of these are installed: $*"
        return
    fi
    local missing
    mapfile -t missing < <(missing_packages "$@")
    [[ ${#missing[@]} -gt 0 ]] || return 0
    local remedy="as root, run: apt-get update && apt-get install ${missing[*]}"
    [[ $EUID -eq 0 ]] || have sudo || die 1 "packages are missing, and so is sudo; $remedy"
    say "installing ${missing[*]}"
    refresh_package_lists
    run_apt install --yes --no-install-recommends "${missing[@]}" >/dev/null ||
        die 1 "apt could not install the packages; $remedy"
}

# Lets the shell find what is installed under .tools, now or later. The system's own clients come first.
use_tools() {
    PATH=$VENV/bin:$PATH:$TOOLS/grpcurl/bin:$TOOLS/promtool/usr/bin:$TOOLS/helm/bin:$TOOLS/kube-apiserver/bin
    export PLAYWRIGHT_BROWSERS_PATH=$TOOLS/browsers
}

# python_environment NAME REQUIREMENTS: makes .tools/NAME. Its copy of the requirements is written last, so an
# install that was cut short starts again.
python_environment() {
    local folder=$TOOLS/$1 wanted=$ROOT/$2
    if ! cmp -s "$wanted" "$folder/requirements.txt" || ! "$folder/bin/pip" --version &>/dev/null; then
        say "installing $2 in .tools/$1"
        "$folder/bin/pip" --version &>/dev/null || python3 -m venv --clear "$folder"
        "$folder/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$wanted" ||
            die 1 "pip could not install $2; it needs Python 3.11 or later, and the network"
        cp "$wanted" "$folder/requirements.txt"
    fi
}

need_venv() {
    python_environment venv tests/requirements.txt
    use_tools
}

# They bring a hundred packages, whose versions are not to decide those of the other tests.
need_agent_frameworks() {
    python_environment frameworks tests/e2e/frameworks/requirements.txt
}

# conda_environment NAME PACKAGE...: makes .tools/NAME, unless it holds these already.
conda_environment() {
    local folder=$TOOLS/$1
    [[ $(cat "$folder/installed" 2>/dev/null) != "${*:2}" ]] || return 0
    have micromamba || return
    say "installing .tools/$1 from conda-forge"
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "${@:2}" >&2 &&
        echo "${*:2}" >"$folder/installed"
}

# need_from_conda PROGRAM PACKAGE...: installs the packages in .tools/PROGRAM, unless the program is on PATH.
need_from_conda() {
    have "$1" || conda_environment "$@" || say "$1 could not be installed with micromamba, so its tests will be skipped"
}

# unpack_packages NAME PACKAGE...: unpacks them into .tools/NAME, since installing them would start servers.
unpack_packages() {
    local folder=$TOOLS/$1 package
    [[ ! -e $folder/installed ]] || return 0
    say "installing .tools/$1"
    mkdir -p "$folder"
    (cd "$folder" && refresh_package_lists && apt-get -qq download "${@:2}" &>/dev/null) || return
    for package in "$folder"/*.deb; do dpkg-deb --extract "$package" "$folder" && rm "$package" || return; done
    touch "$folder/installed"
}

need_slurm() {
    unpack_packages slurm slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2 ||
        say "Slurm could not be installed, so its tests will be skipped"
}

# Neither Debian nor Ubuntu 24.04 packages grpcurl.
need_grpcurl() {
    if have grpcurl || conda_environment grpcurl grpcurl=1.9.3; then return; fi
    have go || need_packages golang-go
    # This is an older release, since Debian 12 has Go 1.19.
    GOBIN=$TOOLS/grpcurl/bin GOPATH=$TOOLS/go GOFLAGS=-modcacherw \
        go install github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.8.9 ||
        say "grpcurl could not be installed, so its tests will be skipped; put it on PATH to run them"
}

need_promtool() {
    have promtool || unpack_packages promtool promtool || unpack_packages promtool prometheus ||
        say "promtool could not be installed, so its tests will be skipped; put it on PATH to run them"
}

# Ubuntu has Chromium only as a snap, so there Playwright fetches its own.
need_chromium() {
    ! have chromium-headless-shell || return 0
    [[ ! -d $PLAYWRIGHT_BROWSERS_PATH ]] || return 0
    if refresh_package_lists && apt-cache show chromium-headless-shell &>/dev/null; then
        need_packages chromium-headless-shell fonts-dejavu-core
    else
        playwright install --with-deps chromium-headless-shell >&2 ||
            say "Chromium could not be installed, so the status page's tests will be skipped"
    fi
}

# cmocka is fetched with package lists of our own, so that the system does not gain an architecture.
need_arm_tools() {
    local folder=$TOOLS/arm
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State::Lists="$folder/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$folder/cache")
    have apt-get || return
    if [[ ! -d $folder/usr ]]; then
        mkdir -p "$folder/lists/partial" "$folder/cache"
        (cd "$folder" && { "${apt[@]}" update || true; } && "${apt[@]}" download libcmocka0 &&
            dpkg-deb --extract libcmocka0*.deb . && rm -r libcmocka0*.deb lists cache) &>/dev/null || return
    fi
    need_packages gcc-12-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
}

readonly CUDA_PACKAGES=(cuda-nvcc-impl cuda-nvcc-tools cuda-cudart-dev cuda-cudart-static libcublas-dev nccl)

# The worker must also build with CUDA 12, since many clusters' drivers are too old for CUDA 13.
need_cuda12() {
    conda_environment cuda12 cuda-version=12.4 "${CUDA_PACKAGES[@]}"
}

# CUDA 12.8 is the first that knows Blackwell. The pins of libcurl and libxml2 keep out 35 MiB of ICU.
need_portable_tools() {
    conda_environment portable gcc_linux-64=12 gxx_linux-64=12 sysroot_linux-64=2.28 libgrpc=1.73 \
        protobuf-c libmicrohttpd jansson rapidjson libhwloc gnutls libutf8proc pcre2 libedit xxhash yaml cmocka \
        'libcurl<8.17' libxml2-16=2.15.4=hbdfff7e_1 cuda-version=12.8 "${CUDA_PACKAGES[@]}"
}
