#!/usr/bin/env bash
# Builds a stand-in for NVIDIA's driver into the folder given. See driver.cpp.
set -euo pipefail
here=$(dirname "$0")
mkdir -p "$1"
# Fibres jump between stacks, which a fortified longjmp takes for corruption.
"${CXX:-c++}" -std=c++17 -O2 -Wall -Werror -ffp-contract=off -fno-math-errno -fno-strict-aliasing -U_FORTIFY_SOURCE -shared -fPIC \
    -fno-semantic-interposition -Wl,-Bsymbolic \
    "$here/driver.cpp" "$here/device.cpp" -o "$1/libcuda.so"
