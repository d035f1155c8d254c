# A PostgreSQL for this run alone, in a temporary folder and on a free loopback port.

# The folder of the newest server that is installed, or nothing.
postgres_bin() {
    { compgen -G '/usr/lib/postgresql/*/bin/initdb' || true; } | sort -V | tail -n 1 | sed 's|/initdb$||'
}

# PostgreSQL refuses to run as root.
as_postgres_owner() (
    cd "$postgres_dir"
    if ((EUID == 0)); then runuser -u postgres -- "$@"; else "$@"; fi
)

# Sets POSTGRES_URL.
start_postgres() {
    local port
    port=$("${PYTHON:-python3}" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    postgres_dir=$(mktemp -d /tmp/flows-ci.XXXXXX)
    ((EUID != 0)) || chown postgres "$postgres_dir"
    as_postgres_owner initdb -D data --username=postgres --auth=trust --encoding=UTF8 --locale=C.UTF-8 --no-sync >/dev/null
    as_postgres_owner pg_ctl start -D data --wait --silent --log=server.log \
        -o "-h 127.0.0.1 -p $port -k $postgres_dir -c max_connections=300" ||
        { cat "$postgres_dir/server.log" >&2; return 1; }
    POSTGRES_URL="postgres://postgres@127.0.0.1:$port/postgres"
}

stop_postgres() {
    [[ -n ${postgres_dir:-} ]] || return 0
    [[ ! -e $postgres_dir/data/postmaster.pid ]] || as_postgres_owner pg_ctl stop -D data --mode=immediate --silent
    rm -rf "$postgres_dir"
}
