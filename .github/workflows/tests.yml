name: Tests

on:
  push:
    branches: ["**"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  linux:
    name: Lint and the quick suite
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Make room for PyTorch and CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Offer conda, which fetches nvcc and actionlint
        run: echo "$CONDA/condabin" >>"$GITHUB_PATH"
      - run: scripts/lint
      - run: scripts/test
        if: ${{ !cancelled() }}

  # The scripts are for Linux, so these build by hand.
  other:
    name: A build and a real model on ${{ matrix.system }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: Windows (MSVC), runner: windows-2022 }
          - { system: macOS, runner: macos-15 }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: The engine's own tests
        run: |
          cmake -S vendor/engine -B build/engine -DSUREFOOT_TESTS=ON -DSUREFOOT_CUDA=OFF
          cmake --build build/engine --config Release --parallel 3
          ctest --test-dir build/engine --build-config Release --output-on-failure
      - name: Install from source
        run: pip install .
      - name: Run a model
        run: python scripts/try_wheel.py
