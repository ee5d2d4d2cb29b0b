// The emulated card: the real kernels, compiled for the host.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "timing.h"

struct Dim3 {
    unsigned x, y, z;
};

// A launch, with its own copy of the arguments: how to run it later, and what it would cost a card.
struct Launch {
    std::function<void()> run;
    Work work;
};

using Launcher = std::function<Launch(Dim3 grid, unsigned threads, void** arguments)>;

// Aborts the process unless the condition holds.
void require(bool condition, const char* rule);

// The bytes that each of the sweep's kernels has loaded from and stored to global memory.
std::map<std::string, size_t>& traffic();

// Null if there is no such kernel.
const Launcher* find_kernel(const std::string& name);
