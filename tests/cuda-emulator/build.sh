#!/usr/bin/env bash
# Builds a stand-in for NVIDIA's driver into the folder given. See driver.cpp.
set -euo pipefail
here=$(dirname "$0")
mkdir -p "$1"
# The kernels are full of fmaf, which is a slow call unless the processor is known to have it.
"${CXX:-c++}" -std=c++17 -O2 -march=native -fno-tree-vectorize -Wall -Werror -ffp-contract=off -fno-math-errno -fno-strict-aliasing -shared -fPIC \
    -fno-semantic-interposition -Wl,-Bsymbolic \
    "$here/driver.cpp" "$here/device.cpp" -o "$1/libcuda.so"
