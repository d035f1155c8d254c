# The newest Django, in a virtual environment of its own. It needs Python 3.12 or later.

NEWEST_VENV=.venv-newest

suits_newest_django() { "$1" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; }

# Prints the path of such a Python: one that is installed, or else one from conda-forge, uv or Debian.
newest_python() {
    local python minor fetched=$PWD/.venv-python
    for python in python3.{14,13,12} python3 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.{14,13,12}.*/bin/python \
        "$fetched/bin/python"; do
        suits_newest_django "$python" && command -v "$python" && return
    done
    if has micromamba && micromamba create --quiet --yes --prefix "$fetched" --channel conda-forge python=3.13 >&2; then
        echo "$fetched/bin/python" && return
    fi
    has uv && uv python install 3.13 >&2 && uv python find 3.13 && return
    for minor in 13 12; do
        install_without_starting "python3.$minor-venv" >&2 && command -v "python3.$minor" && return
    done
    echo "The newest Django needs Python 3.12 or later. None is on PATH or under pyenv," \
        "and micromamba, uv and apt-get could not install one." >&2
    return 1
}

# on_newest_django COMMAND...: runs a make target there.
on_newest_django() {
    local python
    if ! suits_newest_django "$NEWEST_VENV/bin/python"; then
        python=$(newest_python) && "$python" -m venv --clear "$NEWEST_VENV" || return
    fi
    "$NEWEST_VENV/bin/python" -m pip install --quiet --disable-pip-version-check --upgrade 'django>=6,<7' &&
        VENV=$NEWEST_VENV "$@" &&
        "$NEWEST_VENV/bin/python" -c 'import django; print("That was Django", django.__version__); assert django.VERSION >= (6,)'
}
