name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        command:
          - .ci/run
          - ./dev test --matrix 3.11 3.12 3.13 3.14 3.14t 3.15
          - ./dev test --asan
          - ./dev test --formats
          - ./dev test --oldest-peers
          - ./dev test --packages
          - ./dev test --ports
          - ./dev test --toolchains
          - ./dev stress
    container:
      image: debian:12
      options: --init
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates curl git python3
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # The tests build the last release.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
      - run: ${{ matrix.command }}

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist

  # Each is built and tested on its own platform, and on Windows with MSVC.
  wheels:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install cibuildwheel
      - run: python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse
