# shellcheck shell=bash
# Installs what a script needs on Debian or Ubuntu, and always says so first.

# need_packages PACKAGE...: installs those that are missing.
need_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu. Assuming that these are installed: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package; do
        if [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) != installed* ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)

    echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install --quiet --yes --no-install-recommends "${missing[@]}"
}

# need_lldb: sets LLDB to a debugger that decodes Intel PT, unless it names one already.
need_lldb() {
    export LLDB=${LLDB:-lldb-19}
    if [[ $LLDB == lldb-19 ]] && ! command -v "$LLDB" >/dev/null; then
        need_packages lldb-19
    fi
}
