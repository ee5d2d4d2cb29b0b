# Builds what a release holds, as artifacts of the run. It publishes nothing.
# It uses no cache, so that nothing from another run can reach them.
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
  # Most of the dependencies' licences ask for their text to go with a binary.
  notices:
    name: Notices
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - name: Gather the licence of each crate in Cargo.lock
        run: |
          cargo metadata --locked --all-features --format-version 1 |
            jq -r '.packages[] | select(.source) | .manifest_path, "\(.name) \(.version) (\(.license)) \(.repository // "")"' |
            while read -r manifest && read -r title; do
              printf '\n==== %s\n\n' "$title"
              find "${manifest%/*}" -maxdepth 2 -type f \
                \( -iname 'licen[cs]e*' -o -iname 'copyright*' -o -iname 'notice*' \) -exec cat {} +
            done >THIRD-PARTY.txt
      - uses: actions/upload-artifact@v6
        with:
          name: notices
          path: THIRD-PARTY.txt
          if-no-files-found: error

  binary:
    name: Binary for ${{ matrix.name }}
    needs: notices
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          # AlmaLinux 8 has glibc 2.28, as the wheels do. A static binary could not load a GPU's driver.
          - { name: linux-x86_64, runner: ubuntu-24.04, container: "almalinux:8" }
          - { name: linux-arm64, runner: ubuntu-24.04-arm, container: "almalinux:8" }
          - { name: windows-x86_64, runner: windows-2025, suffix: .exe }
          - { name: macos-arm64, runner: macos-15 }
    env:
      BINARY: target/release/stillvox${{ matrix.suffix }}
      FOLDER: stillvox-${{ matrix.name }}
    steps:
      - if: matrix.container
        run: dnf install -y -q gcc git-core gzip tar
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - run: cargo build --locked --release
      - run: '"$BINARY" selftest --device cpu'
      - uses: actions/download-artifact@v8
        with:
          name: notices
          path: ${{ env.FOLDER }}
      # An artifact alone would lose the permission to execute.
      - name: Pack
        run: |
          cp "$BINARY" README.md LICENSE-APACHE LICENSE-MIT "$FOLDER"
          tar -czf "$FOLDER.tar.gz" "$FOLDER"
      - uses: actions/upload-artifact@v6
        with:
          name: binary-${{ matrix.name }}
          path: ${{ env.FOLDER }}.tar.gz
          if-no-files-found: error

  wheel:
    name: Wheel for ${{ matrix.name }}
    needs: notices
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: linux-x86_64, runner: ubuntu-24.04, target: x86_64 }
          - { name: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64 }
          - { name: windows-x86_64, runner: windows-2025, target: x64 }
          - { name: macos-arm64, runner: macos-15, target: aarch64 }
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # The wheel is abi3, so the oldest Python stands for all.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        with:
          name: notices
          path: python/stillvox
      - uses: PyO3/maturin-action@v1
        with:
          args: --locked --release --out dist
          target: ${{ matrix.target }}
          manylinux: "2_28"
          rust-toolchain: stable
      - name: Install it and check it
        run: |
          python -m pip install dist/*.whl
          python -m stillvox selftest --device cpu
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.name }}
          path: dist/*.whl
          if-no-files-found: error

  sdist:
    name: Source distribution
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: dtolnay/rust-toolchain@stable
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Install it and check it
        env:
          MATURIN_PEP517_ARGS: --locked
        run: |
          python -m pip install dist/*.tar.gz
          python -m stillvox selftest --device cpu
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error
