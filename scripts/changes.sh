# shellcheck shell=bash
# Which files count as changed. ./dev test keeps its slowest checks for those, and --all runs them on everything.

# In a clone without changes of its own, as in CI, the analyzer gets this many of the files that were committed last.
readonly RECENT_FILES=4

# Prints the files that differ from the branch that this one tracks, or from DEV_BASE, committed or not.
own_changes() {
    local base=${DEV_BASE:-}
    [[ -n $base ]] || base=$(git merge-base HEAD '@{upstream}' || git merge-base HEAD origin/HEAD || echo HEAD)
    git diff --name-only "$base" -- && git ls-files --others --exclude-standard
} 2>/dev/null

# touches PATTERN: whether this clone's own work changes a file that matches.
touches() {
    [[ -v TEST_ALL ]] || grep -qE "$1" <<<"$(own_changes)"
}

# Prints the C files for the analyzer. A header stands for the file of the same name.
changed_c_files() {
    local files
    files=$(own_changes)
    if [[ -n $files ]]; then
        sed -nE 's/\.[ch]$/.c/p' <<<"$files"
    else
        git log --max-count=50 --format= --name-only -- '*.c' 2>/dev/null |
            awk -v most="$RECENT_FILES" 'NF && !seen[$0]++ && ++count <= most'
    fi
}

check_base() {
    [[ -z ${DEV_BASE:-} ]] || git rev-parse --quiet --verify "$DEV_BASE^{commit}" >/dev/null ||
        die 2 "DEV_BASE is '$DEV_BASE', which is not a commit; name one, or unset it"
}
