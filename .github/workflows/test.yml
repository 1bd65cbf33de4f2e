name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 180
    env:
      # On Linux, PyPI's torch brings several GB of CUDA. Elsewhere it is a CPU build.
      PIP_EXTRA_INDEX_URL: ${{ matrix.os == 'ubuntu-latest' && 'https://download.pytorch.org/whl/cpu' || '' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ runner.os }}-${{ hashFiles('constraints.txt') }}
          restore-keys: models-${{ runner.os }}-
      - name: Keep the tests' processes on loopback, since a Mac runner may not find its own name
        if: ${{ runner.os == 'macOS' }}
        run: echo "GLOO_SOCKET_IFNAME=lo0" >> "$GITHUB_ENV"
      - name: Install
        run: |
          python -m pip install --no-compile --constraint constraints.txt torch
          python -m pip install --no-compile --constraint constraints.txt --editable ".[dev]"
      - name: Lint, with the types of this system's standard library
        run: |
          ruff check .
          ruff format --check .
          mypy
          lint-imports
      - name: Test
        if: ${{ !cancelled() }}
        timeout-minutes: 90
        run: pytest --numprocesses logical --durations 20
      - name: Run the demo from a wheel and from a git URL
        if: ${{ !cancelled() && (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch') }}
        run: pytest -m long tests/test_packaging.py

  directml-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test-directml-versions
