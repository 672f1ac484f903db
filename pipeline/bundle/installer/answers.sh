#!/bin/sh
# Installs a jetship release, and makes it live only once it has passed its smoke test:
#
#     installer=$(tar -xOf BUNDLE.tar install.sh) && sh -c "$installer" sh BUNDLE.tar
#
# Each step checks its own status, since `set -e` is off wherever a caller tests a function.

# answer KEY VALUE: one line for a program to read.
answer() {
    [ -z "$porcelain" ] || printf '@ %s %s\n' "$1" "$2"
}

# say TEXT: one line for a person to read.
say() {
    [ -n "$porcelain" ] || printf '%s\n' "$1" >&2
}

# fail STATUS CODE MESSAGE [CURE]
fail() {
    answer error "$2"
    answer message "$(one_line "$3")"
    answer cure "${4-}"
    printf 'error [%s]: %s\n%s\n' "$2" "$3" "${4-}" >&2
    exit "$1"
}

one_line() {
    printf '%s' "$1" | tr '\t\r\n' '   '
}

# Sets `now` to the seconds since boot. The wall clock of a board may be anything, and may jump.
read_uptime() {
    read -r now _ </proc/uptime
    now=${now%.*}
}

# Opens a nameless file, 7 to write and 8 to read. It is in memory if possible, as the disk may be full.
open_capture() {
    capture=$(mktemp /dev/shm/jetship.XXXXXX 2>/dev/null || mktemp) || write_failed
    # shellcheck disable=SC2094
    exec 7>"$capture" 8<"$capture"
    rm -f "$capture"
}

# show_output TEXT: what a program printed.
show_output() {
    [ -n "$1" ] || return 0
    if [ -n "$porcelain" ]; then
        printf '%s\n' "$1" | sed 's/^/@ output /'
    else
        printf '%s\n' "$1" >&2
    fi
}
