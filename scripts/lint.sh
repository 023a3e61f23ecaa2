# shellcheck shell=bash
# ./dev lint and ./dev format.

readonly LINTERS=(clang_format ruff_format ruff mypy shellcheck includes imports outside clang_tidy)
SOURCES=()

# Sets SOURCES to the files under these paths, or to all, with names relative to the repository's root.
choose_sources() {
    local path paths=()
    for path in "$@"; do
        [[ -e $path ]] || die 2 "there is no file or folder '$path'"
        paths+=("./$(realpath --relative-to="$ROOT" -- "$path")")
    done
    cd "$ROOT" || exit
    mapfile -d '' SOURCES < <(find "${paths[@]:-.}" \
        -type d \( -name build -o -name dist -o -name shared -o -name '.[!.]*' ! -name .ci \) -prune \
        -o -type f -print0 | sed -z 's|^\(\./\)*||' | sort -z)
}

# with_sources PATTERN COMMAND...: runs the command on the sources whose names match, if any do.
with_sources() {
    local file files=()
    for file in "${SOURCES[@]}"; do
        [[ ! $file =~ $1 ]] || files+=("$file")
    done
    [[ ${#files[@]} -eq 0 ]] || "${@:2}" "${files[@]}"
}

readonly C_FILES='\.(c|h|cu|cuh|cpp|hpp)$'
readonly PYTHON_FILES='\.py$|^bench/gpu-check$'
readonly TYPED_TOOLING='circles|imports|includes|outside|plant.*|tally'
readonly TYPED_PYTHON_FILES="^bench/gpu-check$|^(bench/.*|tools/.*|tests/tooling/($TYPED_TOOLING))\.py$"

lint_clang_format() {
    with_sources "$C_FILES" clang-format-19 --dry-run --Werror
}

lint_ruff_format() {
    with_sources "$PYTHON_FILES" ruff format --quiet --diff
}

lint_ruff() {
    with_sources "$PYTHON_FILES" ruff check --quiet
}

lint_mypy() {
    with_sources "$TYPED_PYTHON_FILES" mypy --scripts-are-modules --no-error-summary
}

# The scripts share variables, so they are checked together.
lint_shellcheck() {
    shellcheck --external-sources --check-sourced dev .ci/run &&
        with_sources '^(bench|deploy|tests|tools)/.*\.(sh|sbatch)$' shellcheck
}

lint_outside() {
    with_sources '^tests/.*(\.(py|c|cu|cpp|sh)|CMakeLists\.txt)$' python3 tests/tooling/outside.py
}

lint_includes() {
    with_sources "$C_FILES" python3 tests/tooling/includes.py
}

lint_imports() {
    with_sources "$PYTHON_FILES" python3 tests/tooling/imports.py
}

# The analyzer takes most of clang-tidy's time. It runs on every file, unless ANALYZED lists some, one a line.
is_analyzed() {
    [[ ! -v ANALYZED ]] || grep -qxF "$1" <<<"$ANALYZED"
}

# A file outside this build, such as the CUDA worker's without a toolkit, has no flags to be checked with.
# Headers are checked through the files that include them. The analyzer gets a third of its usual steps in each
# function, since it would otherwise take longer than the tests.
tidy() {
    local file
    for file in "$@"; do
        if ! grep -qF "\"file\": \"$ROOT/$file\"" "$BUILD/compile_commands.json"; then
            say "clang-tidy skips $file, which is not in this build"
        elif is_analyzed "$file"; then
            printf '%s\0' --checks= "$file"
        else
            printf '%s\0' '--checks=-clang-analyzer-*' "$file"
        fi
    done | xargs -0 --no-run-if-empty -n 2 -P "$JOBS" clang-tidy-19 -p "$BUILD" --quiet \
        --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics \
        --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=75000}
}

lint_clang_tidy() {
    with_sources '\.(c|cpp)$' tidy
}

dev_lint() {
    choose_sources "$@"
    need_packages "${TEST_PACKAGES[@]}"
    need_venv
    configure release -DPLIMSOLL_TESTS=ON
    compile "$BUILD" pl_proto >/dev/null 2>&1 # for its generated headers
    local linter failed=()
    for linter in "${LINTERS[@]}"; do
        "lint_$linter" || failed+=("${linter//_/-}")
    done
    [[ ${#failed[@]} -eq 0 ]] || die 1 "failed: ${failed[*]} (./dev format mends formatting)"
    say "the linters found nothing"
}

dev_format() {
    choose_sources "$@"
    need_packages "${FORMAT_PACKAGES[@]}"
    need_venv
    with_sources "$C_FILES" clang-format-19 -i
    with_sources "$PYTHON_FILES" ruff check --quiet --select I --fix-only
    with_sources "$PYTHON_FILES" ruff format --quiet
}
