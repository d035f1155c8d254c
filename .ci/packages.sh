# The Debian packages that the tests need.

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

has() { PATH="$PATH:/usr/sbin" command -v "$1" >/dev/null; }

install_missing_packages() {
    local missing=()
    has git || missing+=(git)
    has make || missing+=(make)
    "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    [[ -n $(postgres_bin) ]] || missing+=(postgresql)
    has redis-server || missing+=(redis-server)
    has pgbouncer || missing+=(pgbouncer)
    has chromium || missing+=(chromium)
    has node || missing+=(nodejs)
    has npm || missing+=(npm)
    ((${#missing[@]} == 0)) || install_without_starting "${missing[@]}"
}

# Debian starts a server as it installs it, unless policy-rc.d says no. A machine's own policy is left as it is.
install_without_starting() (
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        trap 'as_root rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
        as_root chmod +x "$policy"
    fi
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@"
)
