# shellcheck shell=bash
# What shell tests share: `. "$srcdir/test/lib.sh"`, a `check` or `skip` for each case, then
# `finish`. $srcdir is the top of the sources, $builddir the top of the build, and $scratch an empty
# folder that goes away at the end.
set -uo pipefail

builddir=${builddir:-$PWD}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
passed=0
failed=0
# shellcheck disable=SC2034 # a reason to skip, for the tests
no_peers="WEFT_PEERS is not set; see test/clients/install-peers"

# check NAME COMMAND...: a case, which passes if the command succeeds. It runs in a subshell, and
# its output is shown only on failure. `set -e` holds there, so a function stops at its first error.
check() {
    local name=$1 status
    shift
    (
        set -e
        "$@"
    ) >"$scratch/case.log" 2>&1
    status=$?
    if ((status == 0)); then
        echo "PASS: $name"
        ((++passed))
    else
        echo "FAIL: $name"
        sed 's/^/    /' "$scratch/case.log"
        ((++failed))
    fi
}

# skip NAME WHY
skip() { echo "SKIP: $1 ($2)"; }

# Exits with 1 if a case failed, 77 if all were skipped, and else 0.
finish() { exit $((failed ? 1 : passed ? 0 : 77)); }

# contains TEXT PATTERN: whether a line of the text matches the extended regular expression.
contains() {
    grep -qE -- "$2" <<<"$1" && return
    printf 'expected a match of: %s\nin: %s\n' "$2" "$1"
    return 1
}

# lacks TEXT PATTERN: whether none does.
lacks() {
    grep -E -- "$2" <<<"$1" || return 0
    echo "expected no match of: $2"
    return 1
}

# same ACTUAL EXPECTED
same() { diff -u --label expected --label actual <(echo "$2") <(echo "$1"); }

# Whether this build needs a sanitizer's runtime to be loaded first.
sanitized() { readelf -d "$builddir/.libs/libweft.so" | grep -q 'lib[at]san'; }

# finds_gpu COMMAND...: a suite passes, and not because a driver that failed to load made it skip.
finds_gpu() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    echo "$output"
    same "$status" 0 && lacks "$output" '^no GPU'
}
