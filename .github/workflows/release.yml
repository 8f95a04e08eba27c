# A tag such as v0.1.0 builds the sdist and every wheel, and attaches them to a draft release.
# cibuildwheel's settings are in pyproject.toml.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  source:
    name: The sdist and the CUDA kernels
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: scripts/build-wheels kernels
      - name: The tag names this version
        if: github.ref_type == 'tag'
        run: ls "dist/surefoot-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/
          if-no-files-found: error

  wheel:
    name: The wheel for ${{ matrix.platform }}
    needs: source
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-24.04 }
          - { platform: linux-aarch64, runner: ubuntu-24.04-arm }
          - { platform: windows, runner: windows-2022 }
          - { platform: macos-arm64, runner: macos-15 }
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v5
        with:
          name: source
          path: dist
      - name: Unpack the sdist
        run: tar --extract --strip-components=1 --file dist/surefoot-*.tar.gz
      - name: The engine's own tests
        run: |
          cmake -S vendor/engine -B build/engine -DSUREFOOT_TESTS=ON -DSUREFOOT_CUDA=OFF
          cmake --build build/engine --config Release --parallel 3
          ctest --test-dir build/engine --build-config Release --output-on-failure
      - name: Build the wheel
        run: |
          pip install 'cibuildwheel>=4,<5'
          cibuildwheel --output-dir wheelhouse
      - name: Check the wheel
        run: |
          pip install pefile 'auditwheel; sys_platform == "linux"'
          set -- wheelhouse/*.whl
          [ "$RUNNER_OS" = macOS ] || set -- "$@" --kernels dist/kernels.fatbin
          python scripts/check_wheel.py "$@"
      - name: Run a model with it
        run: |
          pip install wheelhouse/*.whl
          python scripts/try_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.platform }}
          path: wheelhouse/*.whl
          if-no-files-found: error

  release:
    name: The draft release
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag dist/*.tar.gz dist/*.whl
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
