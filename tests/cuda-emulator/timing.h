// The model behind the timing mode: how long a card would take over a copy or a launch.
//
// A launch takes the longer of two times, that of its memory traffic and that of issuing its
// instructions, plus a fixed gap. Caches are taken to serve a voxel's neighbours, but not a tile's
// halo. Uploads, kernels and downloads overlap freely, and a copy takes none of the host's memory
// bandwidth. The figures are rounded from the makers' specifications; none was measured on a card.
#pragma once

#include <algorithm>

// What a launch asks of the card.
struct Work {
    double bytes = 0, instructions = 0;
};

struct CardModel {
    const char* name;
    // As an entry of CUDA_EMULATOR_CARDS.
    const char* card;
    int multiprocessors;
    double hertz;
    double memory_bytes_per_second;
    // In each direction.
    double bus_bytes_per_second;

    static constexpr double GAP_SECONDS = 3e-6;
    // Each multiprocessor issues four warps of 32 threads in a cycle.
    static constexpr double INSTRUCTIONS_PER_CYCLE = 128;

    double transfer_seconds(double bytes) const { return GAP_SECONDS + bytes / bus_bytes_per_second; }

    double seconds(Work work) const {
        double issuing = work.instructions / (INSTRUCTIONS_PER_CYCLE * multiprocessors * hertz);
        return GAP_SECONDS + std::max(work.bytes / memory_bytes_per_second, issuing);
    }
};

constexpr CardModel CARD_MODELS[] = {
    {"h100", "90:81000:80000:1", 132, 1.755e9, 3000e9, 50e9},
    {"rtx4060", "89:8000:7500:1", 24, 2.46e9, 272e9, 13e9},
};
