// The emulated card: the real kernels, compiled for the host.
#pragma once

#include <functional>
#include <map>
#include <string>

struct Dim3 {
    unsigned x, y, z;
};

// Copies a launch's arguments, as the driver does, and returns the work to be done later.
using Launcher = std::function<std::function<void()>(Dim3 grid, unsigned threads, void** arguments)>;

// The bytes that each of the sweep's kernels has loaded from and stored to global memory.
std::map<std::string, size_t>& traffic();

// Null if there is no such kernel.
const Launcher* find_kernel(const std::string& name);
