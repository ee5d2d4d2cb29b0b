name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  test:
    name: Tests on ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: "Linux (lavapipe, llvmpipe, emulated CUDA)", runner: ubuntu-24.04, devices: "vulkan,gl,cuda" }
          - { name: Windows (WARP), runner: windows-2025, devices: dx12 }
          - { name: macOS (Metal), runner: macos-15, devices: metal }
    env:
      DEVICES: ${{ matrix.devices }}
      WGPU_VALIDATION: 1
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - uses: Swatinem/rust-cache@v2
        with:
          cache-on-failure: true
      - name: Install the software adapters
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq mesa-vulkan-drivers libvulkan1 vulkan-validationlayers libegl1 libgl1-mesa-dri libgles2 \
            spirv-tools glslang-tools
          tests/cuda-emulator/build.sh "$RUNNER_TEMP/cuda-emulator"
          {
            echo "STILLVOX_TEST_CUDA_EMULATOR=$RUNNER_TEMP/cuda-emulator"
            echo "LD_LIBRARY_PATH=$RUNNER_TEMP/cuda-emulator"
            echo "XDG_RUNTIME_DIR=$RUNNER_TEMP"
          } >>"$GITHUB_ENV"
      - run: cargo test --locked --no-run
      # STILLVOX_TEST_STRICT would fail the tests that need data from outside the repository, and without
      # it a missing adapter is only a skip. Here it is an error.
      - name: Check that each adapter is there and right
        run: target/debug/stillvox selftest --device "$DEVICES"
      - run: cargo test --locked --no-fail-fast
      - name: The shared tests on SwiftShader, within WebGPU's default limits
        if: runner.os == 'Linux'
        run: |
          export VK_DRIVER_FILES=/opt/google/chrome/vk_swiftshader_icd.json STILLVOX_TEST_DEFAULT_LIMITS=1
          target/debug/stillvox selftest --device vulkan
          cargo test --locked --no-fail-fast --tests vulkan::

  oldest:
    name: The oldest Rust
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: "1.95" # `rust-version` in Cargo.toml
          components: clippy, rustfmt
      - uses: Swatinem/rust-cache@v2
      # The linters run here so that a new release of Rust cannot fail an old commit.
      - run: cargo fmt --all --check
      - run: cargo clippy --locked --workspace --all-targets -- -D warnings
      - name: Check each feature alone
        run: for features in "" files remote cli cuda; do cargo check --locked --no-default-features --features "$features"; done

  licences:
    name: Licences
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          arguments: --locked --workspace
          command: check licenses
          rust-version: "1.95"
