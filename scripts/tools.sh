# Sourced by the other scripts. Moves to the project's root, and defines how programs are installed.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

step() { printf '\n== %s\n' "$*" >&2; }

# need COMMAND DEBIAN_PACKAGE...: installs a missing program where that takes no password.
need() {
    command -v "$1" >/dev/null && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo -n)
    if command -v apt-get >/dev/null && "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${@:2}" >/dev/null; then
        return
    fi
    echo "$1 is missing: install it (on Debian, the package ${*:2})" >&2
    return 1
}

# conda_install FOLDER PACKAGE...
conda_install() {
    local installer
    if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "Installing ${*:2} from conda-forge needs micromamba, mamba or conda" >&2
        return 1
    fi
    step "Installing ${*:2} from conda-forge"
    "$installer" create --quiet --yes --prefix "$PWD/$1" --override-channels -c conda-forge "${@:2}"
}

# conda_tool NAME PACKAGE...: installs into build/tools/NAME, unless the same packages are there.
conda_tool() {
    local folder=build/tools/$1
    [ "$(cat "$folder/installed-from" 2>/dev/null)" = "${*:2}" ] && return
    rm -rf "$folder"
    conda_install "$folder" "${@:2}" || return
    echo "${*:2}" >"$folder/installed-from"
}

install_ollama() { conda_tool ollama 'ollama=0.24.0=cpu*'; }

# For tests/server/other_servers.py.
install_other_servers() {
    install_ollama
    conda_tool llama.cpp 'llama.cpp=9222=cpu*'
}

need_mingw() { need x86_64-w64-mingw32-g++-posix g++-mingw-w64-x86-64-posix; }

# Wine, MinGW, and CPython for Windows with Surefoot's dependencies, for tests/support/wine.py.
install_windows_python() {
    need wine wine wine64
    need_mingw
    conda_tool windows-python --platform=win-64 python=3.11
    local packages=build/tools/windows-python/Lib/site-packages
    cmp -s pyproject.toml "$packages/installed-from" && return
    step "Installing Surefoot's dependencies for Windows"
    # pip reads markers as for this system, so it would leave out colorama.
    sed -n '/^dependencies/,/^]/s/^ *"\(.*\)",.*/\1/p' pyproject.toml |
        pip install --quiet --upgrade --no-compile --target "$packages" --platform win_amd64 \
            --python-version 3.11 --only-binary=:all: --requirement /dev/stdin colorama pip
    cp pyproject.toml "$packages/installed-from"
}
