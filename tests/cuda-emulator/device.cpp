// Runs the .cu source on the host, one thread at a time. The caller holds the driver's lock.
#include "device.h"

#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <vector>

static Dim3 threadIdx, blockIdx;
static void __syncthreads();

template <class To, class From>
static To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// A pointer to the card's memory, which counts the bytes that are loaded and stored through it.
static size_t bytes_moved;

template <class T>
struct Global {
    struct Cell {
        T& value;
        operator T() const { return bytes_moved += sizeof(T), value; }
        void operator=(T to) const { bytes_moved += sizeof(T), value = to; }
    };
    T* start;
    Cell operator[](unsigned index) const { return {start[index]}; }
};

// Counts up whenever a block's threads have all reached a barrier, and between blocks.
static unsigned phase = 1;

// A float in shared memory. Between two barriers, no thread may touch one that another writes.
struct SharedFloat {
    float value;
    unsigned written_in, read_in;
    unsigned short writer, reader;
    static constexpr unsigned short SEVERAL = 0xffff;

    operator float() {
        if (written_in == phase && writer != threadIdx.x) require(false, "a race in shared memory");
        reader = read_in == phase && reader != threadIdx.x ? SEVERAL : threadIdx.x;
        return read_in = phase, value;
    }

    void operator=(float to) {
        bool races = (written_in == phase && writer != threadIdx.x) || (read_in == phase && reader != threadIdx.x);
        if (races) require(false, "a race in shared memory");
        value = to, written_in = phase, writer = threadIdx.x;
    }
};

using std::max, std::min;
// As the card's, these return the other operand if the first is NaN. The C library's are calls.
#define fminf(a, b) [](float x, float y) { return x < y ? x : y; }(a, b)
#define fmaxf(a, b) [](float x, float y) { return x > y ? x : y; }(a, b)
#define inverse_sqrt(value) (1.0f / sqrtf(value))
#define __fmul_rn(a, b) ((a) * (b))
#define UNROLL
#define ROLLED
#define __float_as_uint same_bits<unsigned, float>
#define __uint_as_float same_bits<float, unsigned>
#define __global__
#define __device__
#define __forceinline__ [[gnu::always_inline]] inline
#define __launch_bounds__(...)
// One block runs at a time, so it can have the variable to itself.
#define __shared__ static
#include "../../shaders/cuda/kernels.cu"

namespace {

// For the compiler's own setjmp, which saves three words and so is far quicker than the library's.
using Jump = void* [5];

[[gnu::noipa]] void jump(Jump to) {
    __builtin_longjmp(to, 1);
}

// A thread of a block that has barriers. It runs the kernel again each time it is resumed at its end.
struct Fibre {
    Jump resume_at;
    bool finished = true;
    std::vector<char> stack = std::vector<char>((64 << 10) + 576 * (count++ % 64));
    // Stacks of one size would all start in the same cache sets.
    static inline unsigned count;
};

std::vector<std::unique_ptr<Fibre>> fibres;
Fibre* running;
Jump scheduler;
const std::function<void()>* fibre_body;

[[gnu::noipa]] void yield() {
    if (!__builtin_setjmp(running->resume_at)) jump(scheduler);
}

void fibre_main() {
    for (;;) {
        yield();
        (*fibre_body)();
        running->finished = true;
    }
}

// swapcontext makes a system call each time, so it is only used to get onto a new stack.
[[gnu::noipa]] void add_fibre() {
    running = fibres.emplace_back(new Fibre).get();
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {running->stack.data(), 0, running->stack.size()};
    makecontext(&context, fibre_main, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

[[gnu::noipa]] void resume(unsigned thread) {
    threadIdx = {thread, 0, 0};
    running = fibres[thread].get();
    if (!__builtin_setjmp(scheduler)) jump(running->resume_at);
}

void run_with_barriers(unsigned threads, bool backwards, const std::function<void()>& body) {
    while (fibres.size() < threads) add_fibre();
    fibre_body = &body;
    for (unsigned thread = 0; thread < threads; thread++) fibres[thread]->finished = false;
    for (bool busy = true; busy;) {
        busy = false, phase++;
        for (unsigned turn = 0; turn < threads; turn++) {
            unsigned thread = backwards ? threads - 1 - turn : turn;
            if (!fibres[thread]->finished) resume(thread);
            busy |= !fibres[thread]->finished;
        }
    }
}

// Components of p, and the other fields that make up the state.
double dual_fields(const Params& params) { return 2 + params.has_y; }
double primal_fields(const Params& params) { return params.pointwise.flags & NO_AHEAD ? 1 : 2; }

// For a kernel that moves this many floats for each voxel of its window. Its instructions are left out.
Work streaming(const Params& params, double floats) { return {4 * floats * window_voxels(params), 0}; }

double mailbox_floats(const Params& params) {
    double carried = params.carry >= DUAL ? dual_fields(params) : 0;
    return params.sample_bits / 32.0 + carried + (params.carry == STATE ? primal_fields(params) : 0);
}

Work work_of_load(const Params& params, Dim3, unsigned) {
    double state = params.pointwise.flags & OPENING ? 0 : dual_fields(params) + primal_fields(params);
    return streaming(params, mailbox_floats(params) + 1 + state);
}

Work work_of_dual(const Params& params, Dim3, unsigned) { return streaming(params, 1 + 2 * dual_fields(params)); }
Work work_of_primal(const Params& params, Dim3, unsigned) { return streaming(params, 2 + dual_fields(params) + primal_fields(params)); }
Work work_of_emit(const Params& params, Dim3, unsigned) { return streaming(params, 2 + dual_fields(params) + mailbox_floats(params)); }
// Each of its kernels is taken to move as much as one of the two that iterate.
Work work_of_tgv(const Params& params, Dim3, unsigned) { return streaming(params, params.has_y ? 22 : 14); }
Work work_of_unpack(const unpacking::Params& params, Dim3, unsigned) { return {8.0 * params.count, 0}; }
Work work_of_restride(const restriding::Params& params, Dim3, unsigned) { return {2.0 * params.sample_bytes * params.count, 0}; }

template <auto of_one>
Work work_of_coupled(const Params& params, Dim3 grid, unsigned threads) {
    auto [bytes, instructions] = of_one(params, grid, threads);
    return {params.channels * bytes, params.channels * instructions};
}

template <unsigned ROWS, unsigned PHASES>
Work work_of_blocked(const Params& params, Dim3 grid, unsigned threads) {
    // For each voxel and phase, as counted in the code for sm_90.
    constexpr double INSTRUCTIONS = 62;
    auto with_halos = [](double extent, unsigned tiles) { return extent + 2.0 * PHASES * (tiles - 1); };
    double slices = with_halos(params.extent.z, grid.z);
    double read = with_halos(params.extent.x, grid.x) * with_halos(params.extent.y, grid.y) * slices;
    Index3 from = params.kept_from, to = params.kept_to;
    double written = double(to.x - from.x) * (to.y - from.y) * (to.z - from.z);
    double floats = read * (params.pointwise.flags & OPENING ? 1 : 2 + dual_fields(params)) + written * (1 + dual_fields(params));
    return {4 * floats, INSTRUCTIONS * PHASES * ROWS * threads * grid.x * grid.y * slices};
}

template <auto kernel, bool barriers, class Buffers, class Parameters>
Launcher launcher_with(const char* name, void (*)(Buffers, Parameters), Work (*work_of)(const Parameters&, Dim3, unsigned)) {
    return [=](Dim3 grid, unsigned threads, void** arguments) {
        auto run = [=, buffers = *(Buffers*)arguments[0], parameters = *(Parameters*)arguments[1]] {
            // A card runs blocks, and threads between barriers, in any order. Here blocks go forwards,
            // backwards or scattered, and threads either way, so a kernel that depends on one is caught out.
            static unsigned launches;
            unsigned order = launches++ % 3;
            size_t blocks = size_t(grid.x) * grid.y * grid.z, stride = order == 0 ? 1 : order == 1 ? blocks - 1 : blocks * 5 / 8;
            while (std::gcd(stride, blocks) != 1) stride++;
            bytes_moved = 0;
            for (size_t turn = 0; turn < blocks; turn++) {
                size_t block = (turn * stride + (order ? stride : 0)) % blocks;
                blockIdx = {unsigned(block % grid.x), unsigned(block / grid.x % grid.y), unsigned(block / grid.x / grid.y)};
                if (barriers) {
                    run_with_barriers(threads, (launches + turn) % 2, [&] { kernel(buffers, parameters); });
                    continue;
                }
                for (unsigned thread = 0; thread < threads; thread++) {
                    threadIdx = {thread, 0, 0};
                    kernel(buffers, parameters);
                }
            }
            traffic()[name] += bytes_moved;
        };
        return Launch{run, work_of(*(Parameters*)arguments[1], grid, threads)};
    };
}

}  // namespace

static void __syncthreads() {
    yield();
}

std::map<std::string, size_t>& traffic() {
    static auto* bytes = new std::map<std::string, size_t>;
    return *bytes;
}

const Launcher* find_kernel(const std::string& name) {
    using restriding::restride, unpacking::unpack;
#define ENTRY(kernel, barriers, work_of) {#kernel, launcher_with<kernel, barriers>(#kernel, kernel, work_of)},
#define BLOCKED_ENTRY(invocations, rows, phases, suffix, flags) \
    ENTRY(blocked_##invocations##x##rows##x##phases##_##suffix, true, (work_of_blocked<rows, phases>))
    static const std::map<std::string, Launcher> kernels = {
        ENTRY(load, false, work_of_load)
        ENTRY(dual, false, work_of_dual)
        ENTRY(primal, false, work_of_primal)
        ENTRY(emit, true, work_of_emit)
        ENTRY(coupled_load, false, work_of_coupled<work_of_load>)
        ENTRY(coupled_dual, false, work_of_coupled<work_of_dual>)
        ENTRY(coupled_primal, false, work_of_coupled<work_of_primal>)
        ENTRY(coupled_emit, true, work_of_coupled<work_of_emit>)
        ENTRY(tgv_load, false, work_of_tgv)
        ENTRY(tgv_dual, false, work_of_tgv)
        ENTRY(tgv_primal, false, work_of_tgv)
        ENTRY(tgv_settle, false, work_of_tgv)
        ENTRY(tgv_emit, true, work_of_tgv)
        ENTRY(unpack, false, work_of_unpack)
        ENTRY(restride, false, work_of_restride)
        EVERY_BLOCKED(BLOCKED_ENTRY)
    };
    auto found = kernels.find(name);
    return found == kernels.end() ? nullptr : &found->second;
}
