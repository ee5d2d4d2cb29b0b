// Runs the .cu source on the host, one thread at a time. The caller holds the driver's lock.
#include "device.h"

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <map>
#include <memory>
#include <vector>

static Dim3 threadIdx, blockIdx;
static void __syncthreads();

template <class To, class From>
static To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

#define __float_as_uint same_bits<unsigned, float>
#define __uint_as_float same_bits<float, unsigned>
#define __global__
#define __device__
#define __forceinline__ static inline
#define __launch_bounds__(threads)
// One block runs at a time, so it can have the variable to itself.
#define __shared__ static
#include "../../shaders/cuda/kernels.cu"

namespace {

// A thread of a block that has barriers. It runs the kernel again each time it is resumed at its end.
struct Fibre {
    jmp_buf resume_at;
    bool finished = true;
    std::vector<char> stack = std::vector<char>(64 << 10);
};

std::vector<std::unique_ptr<Fibre>> fibres;
Fibre* running;
jmp_buf scheduler;
const std::function<void()>* fibre_body;

void yield() {
    if (!_setjmp(running->resume_at)) _longjmp(scheduler, 1);
}

void fibre_main() {
    for (;;) {
        yield();
        (*fibre_body)();
        running->finished = true;
    }
}

// swapcontext makes a system call each time, so it is only used to get onto a new stack.
[[gnu::noinline]] void add_fibre() {
    running = fibres.emplace_back(new Fibre).get();
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {running->stack.data(), 0, running->stack.size()};
    makecontext(&context, fibre_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned thread) {
    threadIdx = {thread, 0, 0};
    running = fibres[thread].get();
    if (!_setjmp(scheduler)) _longjmp(running->resume_at, 1);
}

void run_with_barriers(unsigned threads, const std::function<void()>& body) {
    while (fibres.size() < threads) add_fibre();
    fibre_body = &body;
    for (unsigned thread = 0; thread < threads; thread++) fibres[thread]->finished = false;
    for (bool busy = true; busy;) {
        busy = false;
        for (unsigned thread = 0; thread < threads; thread++) {
            if (!fibres[thread]->finished) resume(thread);
            busy |= !fibres[thread]->finished;
        }
    }
}

template <auto kernel, bool barriers, class Buffers, class Parameters>
Launcher launcher_with(void (*)(Buffers, Parameters)) {
    return [](Dim3 grid, unsigned threads, void** arguments) {
        return [=, buffers = *(Buffers*)arguments[0], parameters = *(Parameters*)arguments[1]] {
            // A card runs blocks in any order, so a kernel that depends on one is caught out.
            static unsigned launches;
            bool backwards = launches++ % 3 == 0;
            size_t blocks = size_t(grid.x) * grid.y * grid.z;
            for (size_t turn = 0; turn < blocks; turn++) {
                size_t block = backwards ? blocks - 1 - turn : turn;
                blockIdx = {unsigned(block % grid.x), unsigned(block / grid.x % grid.y), unsigned(block / grid.x / grid.y)};
                if (barriers) {
                    run_with_barriers(threads, [&] { kernel(buffers, parameters); });
                    continue;
                }
                for (unsigned thread = 0; thread < threads; thread++) {
                    threadIdx = {thread, 0, 0};
                    kernel(buffers, parameters);
                }
            }
        };
    };
}

}  // namespace

static void __syncthreads() {
    yield();
}

const Launcher* find_kernel(const std::string& name) {
    using unpacking::unpack;
#define ENTRY(kernel, barriers) {#kernel, launcher_with<kernel, barriers>(kernel)}
    static const std::map<std::string, Launcher> kernels = {
        ENTRY(load, false),
        ENTRY(dual, false),
        ENTRY(primal, false),
        ENTRY(emit, true),
        ENTRY(unpack, false),
    };
    auto found = kernels.find(name);
    return found == kernels.end() ? nullptr : &found->second;
}
