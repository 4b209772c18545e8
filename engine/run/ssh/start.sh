#!/bin/sh
# Finds an echolock of the right version on a host, and runs it as the agent.
#
#     start.sh VERSION PLATFORM NAME BYTES [FOLDER]
#
# NAME and BYTES are those of the controller's binary, which runs on PLATFORM. With FOLDER this is a Slurm job, whose
# request and log are in FOLDER, and the binary one level up. Without FOLDER, sh reads this script from ssh's stdin, and
# the binary and the request follow it there. So the call of main must stay the last line.

send_message() {
    printf '\n@echolock "%s"\n' "$1"
}

fail() {
    echo "$1" >&2
    exit 4
}

receive_binary() {
    mkdir -p "$copies" || fail "cannot make $copies for a copy of echolock"
    find "$copies" -type f -name 'echolock-*' -mtime +7 -exec rm -f {} +
    draft=$(mktemp "$copy.XXXXXX") || fail "cannot write a copy of echolock in $copies"
    send_message send_binary
    head -c "$bytes" >"$draft"
    if [ "$(wc -c <"$draft")" -ne "$bytes" ]; then
        rm -f "$draft"
        fail "the copy of echolock in $copies was cut short"
    fi
    chmod 755 "$draft" && mv -f "$draft" "$copy"
}

main() {
    version=$1 platform=$2 bytes=$4 other=
    copies=${XDG_CACHE_HOME:-$HOME/.cache}/echolock
    if [ $# -gt 4 ]; then
        copies=$5/..
        exec <"$5/order.json" >>"$5/job.log" 2>&1
    fi
    copy=$copies/$3
    send_message reached

    # A shell that is not a login's often lacks these two in its PATH.
    for program in echolock "$HOME/.cargo/bin/echolock" "$HOME/.local/bin/echolock"; do
        found=$("$program" --version 2>/dev/null </dev/null)
        [ "$found" = "echolock $version" ] && exec "$program" __host
        other=${other:-$found}
    done

    here=$(uname -sm)
    remedy="install echolock $version there"
    [ "$here" = "$platform" ] || fail "it has ${other:-no echolock}, and is $here where this binary is $platform; $remedy"
    [ -x "$copy" ] || [ $# -gt 4 ] || receive_binary
    found=$("$copy" --version 2>&1 </dev/null) || fail "the copy of echolock does not start there ($found); $remedy"
    exec "$copy" __host
}

main "$@"
