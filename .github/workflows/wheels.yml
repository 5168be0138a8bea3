# Builds the sdist and the wheels, checks each wheel, and keeps them with the run. It publishes nothing.
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        # A wheel for 3.11 serves every later Python too, except on Windows.
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        python: ["3.10", "3.11"]
        include:
          - { os: windows-2025, python: "3.12" }
          - { os: windows-2025, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: DaveGamble/cJSON
          ref: v1.7.19
          path: build/sources/cjson
      - uses: actions/checkout@v4
        with:
          repository: nothings/stb
          path: build/sources/libstb
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2

      - name: Build
        run: scripts/release.sh

      - name: Run a model from the installed wheel, directly and through both plug-ins
        run: |
          python -m pip install build/dist/*.whl onnxruntime torch
          python scripts/check_wheel.py --all

      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}-${{ matrix.python }}
          path: build/dist
