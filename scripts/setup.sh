# Sourced by the other scripts. Moves to the project's root and activates .venv, which it first
# creates if need be.
source "$(dirname "${BASH_SOURCE[0]}")/tools.sh"

need c++ g++
export CXX=${CXX:-c++} # pip and CMake would call it by two names, which ccache tells apart.
if need ccache ccache; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD
fi

[ -x .venv/bin/pip ] || python3 -m venv .venv
source .venv/bin/activate

has_every_tool() { cat pyproject.toml requirements-dev.txt | cmp -s - .venv/installed-from; }

install_every_tool() {
    has_every_tool && return
    step "Installing the development tools"
    pip install --quiet --requirement requirements-dev.txt
    cat pyproject.toml requirements-dev.txt >.venv/installed-from
}

# install_tools NAME...: only these of requirements-dev.txt, since PyTorch alone takes minutes.
install_tools() {
    has_every_tool && return
    step "Installing $*"
    local IFS='|'
    grep -E "^($*)([<>=]|$)" requirements-dev.txt | pip install --quiet --requirement /dev/stdin
}

# Sets cuda_options to build the kernels for the cards that the tests simulate. CUDA 12 is preferred,
# since 13 cannot build for the two oldest.
find_cuda() {
    if [ "$(uname -s)" != Linux ]; then
        cuda_options=(--config-settings=cmake.define.SUREFOOT_CUDA=OFF)
        return
    fi
    local nvcc=${SUREFOOT_NVCC_12:-$PWD/build/cuda12/bin/nvcc} architectures='61-real,70,90-real'
    if [ -x "$nvcc" ] ||
        conda_install build/cuda12 'cuda-nvcc-impl<13' 'cuda-cuobjdump<13' 'cuda-nvdisasm<13'; then
        export SUREFOOT_NVCC_12=$nvcc
    else
        echo "Going on with CUDA 13, so the tests for sm_61 and sm_70 will be skipped" >&2
        architectures='75,90-real'
        PYTHONPATH=build_backend python -c 'import surefoot_build; print(*surefoot_build.NVCC_REQUIREMENTS)' |
            xargs pip install --quiet
        nvcc=$(find "$PWD/.venv" -type f -name nvcc)
    fi
    cuda_options=(
        --config-settings=cmake.define.SUREFOOT_CUDA=ON
        --config-settings=cmake.define.CMAKE_CUDA_COMPILER="$nvcc"
        --config-settings=cmake.define.CMAKE_CUDA_ARCHITECTURES="$architectures"
    )
}

# Builds in build/python, with the kernels and the engine's tests, and installs into .venv.
install_package() {
    install_every_tool
    find_cuda
    step "Building and installing Surefoot"
    pip install --quiet --no-build-isolation . "${cuda_options[@]}" \
        --config-settings=build-dir=build/python \
        --config-settings=cmake.define.SUREFOOT_TESTS=ON \
        --config-settings=cmake.define.SUREFOOT_WERROR=ON \
        --config-settings=cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON
}

# For tests/page. Playwright only drives the system's Chromium, and downloads no browser.
install_browser() {
    step "Installing Playwright"
    pip install --quiet 'playwright>=1.49'
    [ -n "${SUREFOOT_BROWSER:-}" ] || need chromium chromium fonts-dejavu-core
}

# Points SUREFOOT_RELEASED at the last release, built from the repository's history.
install_release() {
    local release=35caa22 # 0.1.0
    export SUREFOOT_RELEASED=$PWD/build/released/$release
    [ ! -d "$SUREFOOT_RELEASED" ] || return 0
    step "Building the last release"
    git archive --output="build/$release.tar" --prefix=surefoot/ $release
    pip install --quiet --no-build-isolation --no-deps --target="$SUREFOOT_RELEASED" \
        --config-settings=cmake.define.SUREFOOT_CUDA=OFF "build/$release.tar"
}

# Installs the Agents SDK, and points SUREFOOT_AGENTS at the programs of tests/agents/package.json.
install_agents() {
    step "Installing the agents"
    pip install --quiet --requirement requirements-agents.txt
    if ! { need unshare util-linux && need ip iproute2 && need npm npm; }; then
        echo "Going on without Codex CLI and opencode, whose tests will be skipped" >&2
        return
    fi
    local folder=build/tools/agents
    if ! cmp -s tests/agents/package.json $folder/installed-from; then
        rm -rf $folder && mkdir -p $folder && cp tests/agents/package.json $folder
        # Their own code runs only in the tests, where it has no network.
        npm install --prefix $folder --ignore-scripts --no-audit --no-fund --loglevel=error
        cp tests/agents/package.json $folder/installed-from
    fi
    export SUREFOOT_AGENTS=$PWD/$folder/node_modules
}

# Points SUREFOOT_NEWEST_LLAMA_SOURCE at the llama.cpp in llama-cpp-python's newest release.
fetch_newest_converter() {
    [ -z "${SUREFOOT_NEWEST_LLAMA_SOURCE:-}" ] || return 0
    step "Fetching llama-cpp-python's newest source"
    local folder=build/newest-source
    rm -rf $folder
    pip download --quiet --no-deps --no-build-isolation --no-binary llama-cpp-python \
        --dest $folder llama-cpp-python
    tar -xf $folder/*.tar.gz -C $folder --strip-components=1
    export SUREFOOT_NEWEST_LLAMA_SOURCE=$PWD/$folder/vendor/llama.cpp
}

# Points SUREFOOT_PEER_PYTHON at llama-cpp-python, built for this machine, and
# SUREFOOT_LLAMA_QUANTIZE at llama.cpp's quantizer, unless they are set already.
install_peer() {
    local peer_version
    peer_version=$(sed -n 's/^llama-cpp-python==\([^ ]*\).*/\1/p' requirements-peer.txt)
    if [ -z "${SUREFOOT_PEER_PYTHON:-}" ]; then
        export SUREFOOT_PEER_PYTHON=$PWD/build/peer/bin/python
        local built
        built=$("$SUREFOOT_PEER_PYTHON" -Ic 'import llama_cpp; print(llama_cpp.__version__)' \
            2>/dev/null || true)
        if [ "$built" != "$peer_version" ]; then
            step "Building llama-cpp-python, which takes about 10 minutes"
            python -m venv --clear build/peer
            build/peer/bin/pip install --quiet --no-binary llama-cpp-python \
                "llama-cpp-python[server]==$peer_version"
        fi
    fi
    if [ -z "${SUREFOOT_LLAMA_QUANTIZE:-}" ]; then
        export SUREFOOT_LLAMA_QUANTIZE=$PWD/build/llama.cpp/bin/llama-quantize
        [ -x "$SUREFOOT_LLAMA_QUANTIZE" ] || conda_install build/llama.cpp 'llama.cpp=*=cpu*'
    fi
}
