name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.11", run: .ci/run && make test-install }
          - { os: ubuntu-24.04, python: "3.13", run: make test }
          - { os: macos-15, python: "3.12", run: make test test-install }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # test-install clones the checkout
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: ${{ matrix.run }}

  metal:
    name: Metal
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make compile-metal
      # A hosted runner's GPU is virtual, and may lack what the back end needs.
      - run: make check-gpu
        continue-on-error: true
      - uses: actions/upload-artifact@v4
        with:
          name: gpu-report
          path: gpu-report.md
