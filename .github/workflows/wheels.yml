name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [.github/workflows/wheels.yml, "native/**", pyproject.toml, setup.py]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: ${{ matrix.os }}, ${{ matrix.build }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, build: manylinux_x86_64 }
          - { os: ubuntu-24.04, build: musllinux_x86_64 }
          - { os: ubuntu-24.04-arm, build: manylinux_aarch64 }
          - { os: ubuntu-24.04-arm, build: musllinux_aarch64 }
          - { os: macos-15, build: macosx_arm64 }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pipx run cibuildwheel --output-dir dist
        env:
          CIBW_BUILD: "*-${{ matrix.build }}"
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.build }}
          path: dist/*.whl
