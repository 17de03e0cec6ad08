name: Build
on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  source:
    name: The suite, built from source
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        node: [20, 24]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      - run: npm test

  tarball:
    name: The tarball with binaries
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: tools
          create-args: >-
            gxx_impl_linux-64=13 sysroot_linux-64=2.28
            cuda-version=13.0 cuda-nvcc-impl cuda-cudart-static cuda-driver-dev
      - run: pip install --target "$RUNNER_TEMP/zig" ziglang==0.17.1
      - run: npm ci --ignore-scripts
      - run: |
          export PATH="$PATH:$MAMBA_ROOT_PREFIX/envs/tools/bin:$RUNNER_TEMP/zig/ziglang"
          npm run pack:binaries -- "$RUNNER_TEMP/out"
      - uses: actions/upload-artifact@v4
        with:
          name: heed
          path: ${{ runner.temp }}/out/*.tgz

  binaries:
    name: The tarball, installed and tested
    needs: tarball
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - uses: actions/download-artifact@v4
        with:
          name: heed
      - run: npm ci --ignore-scripts
      - run: INSTALL="npm install --ignore-scripts" .ci/check-package "$PWD"/heed-*.tgz
      - name: The kernels, workers, locks and pretrained models
        run: |
          tar -xzf heed-*.tgz --strip-components=1 package/binaries package/dist
          npx tsx test/run.ts .simd. workers.test lock.test threads.test directory.test
