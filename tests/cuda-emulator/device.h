// The emulated card: the real kernels, compiled for the host.
#pragma once

#include <functional>
#include <string>

struct Dim3 {
    unsigned x, y, z;
};

// Copies a launch's arguments, as the driver does, and returns the work to be done later.
using Launcher = std::function<std::function<void()>(Dim3 grid, unsigned threads, void** arguments)>;

// Null if there is no such kernel.
const Launcher* find_kernel(const std::string& name);
