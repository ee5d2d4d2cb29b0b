// A stand-in for libcuda, found through LD_LIBRARY_PATH. It tests stillvox's use of the driver API.
// It is not NVIDIA's driver, and it runs the .cu source, not the PTX.
//
// Streams run as late as they may: only when the host waits for them. At every other wait, copies
// first run as early as they may. A missing wait therefore gives a wrong result either way round.
// Misuse that a real driver might let pass aborts the process.
//
//   CUDA_EMULATOR_DRIVER  the version, as cuDriverGetVersion gives it; 12040 by default
//   CUDA_EMULATOR_CARDS   a comma-separated list of CAPABILITY:TOTAL_MIB:FREE_MIB:POOLS, such as 50:4096:3000:0
//   CUDA_EMULATOR_FAIL    N or CARD:N; the N-th call (on that card) fails. An allocation runs out of
//                         memory once, and any other call loses the card for good.
//   CUDA_EMULATOR_JIT_LOG if set, compiling the PTX fails with this log
//   CUDA_EMULATOR_REPORT  a file that gets a JSON account when the process ends
//   CUDA_EMULATOR_TIMING  h100 or rtx4060, for the timing mode
//
// In the timing mode no kernel and no copy runs, so results are zeros. Each only advances its stream's
// clock, by the model in timing.h, and the host sleeps until the time that it waits for. Pinned
// memory is real, so all that the host does takes its true time.
#include <sys/mman.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "device.h"

void require(bool condition, const char* rule) {
    if (condition) return;
    fprintf(stderr, "CUDA emulator: misuse: %s\n", rule);
    abort();
}

namespace {

enum Result { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, NO_BINARY = 209,
              INVALID_PTX = 218, UNSUPPORTED_PTX = 222, NOT_FOUND = 500, LAUNCH_FAILED = 719, NOT_SUPPORTED = 801 };

using Address = unsigned long long;
using Blocks = std::map<Address, size_t>;
constexpr size_t GUARD = 256;

using Clock = std::chrono::steady_clock;

struct Stream;

// The point at which a stream has done this many operations.
struct Point {
    std::shared_ptr<Stream> stream;
    size_t done = 0;
    Clock::time_point time;
};

struct Operation {
    std::function<void()> work;
    Point after;
    bool is_kernel = false;
};

struct Card;

struct Stream : std::enable_shared_from_this<Stream> {
    Card* card;
    std::deque<Operation> queue;
    size_t done = 0;

    // In the timing mode, when all that has been queued is over.
    Clock::time_point clock;

    Point end() { return {shared_from_this(), done + queue.size(), clock}; }

    void run_to(size_t count) {
        while (done < count) {
            Operation operation = std::move(queue.front());
            queue.pop_front();
            if (operation.after.stream) operation.after.stream->run_to(operation.after.done);
            if (operation.work) operation.work();
            done++;
        }
    }

    void run_ready_copies() {
        auto ready = [](Operation& next) { return !next.after.stream || next.after.stream->done >= next.after.done; };
        while (!queue.empty() && !queue.front().is_kernel && ready(queue.front())) run_to(done + 1);
    }
};

enum Engine { UPLOADS, KERNELS, DOWNLOADS };

struct Card {
    int capability = 90, pools = 1;
    size_t total = 0, free = 0;
    int references = 0, retains = 0, objects = 0;
    long calls = 0, launches = 0, pooled_allocations = 0, refusals = 0;
    // Since `emulatorTakeCounts` was last called.
    long bus_bytes = 0, allocations = 0, waits = 0;
    size_t pinned_bytes = 0, peak_pinned_bytes = 0;
    double busy_seconds[3] = {};
    bool lost = false, leaked = false;
    // A caller that could not enter the context may have had to leave something to its release.
    bool shut_out = false;
    Blocks device, pinned;
    std::vector<std::shared_ptr<Stream>> streams;
    Stream* legacy = nullptr;
};

std::string variable(const char* name, const char* otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

struct Driver {
    std::mutex lock;
    int version = std::stoi(variable("CUDA_EMULATOR_DRIVER", "12040"));
    std::deque<Card> cards;
    long calls = 0, waits = 0, failing_call = -1, failing_card = -1;
    // Null unless in the timing mode.
    const CardModel* model = nullptr;

    Driver() {
        std::string timing = variable("CUDA_EMULATOR_TIMING", "");
        for (const CardModel& known : CARD_MODELS) model = timing == known.name ? &known : model;
        require(model || timing.empty(), "CUDA_EMULATOR_TIMING must be h100 or rtx4060");
        std::istringstream list(variable("CUDA_EMULATOR_CARDS", model ? model->card : "90:16384:16384:1"));
        for (std::string entry; getline(list, entry, ',');) {
            Card& card = cards.emplace_back();
            require(sscanf(entry.c_str(), "%d:%zu:%zu:%d", &card.capability, &card.total, &card.free, &card.pools) == 4, "bad card");
            card.total <<= 20, card.free <<= 20;
        }
        if (sscanf(variable("CUDA_EMULATOR_FAIL", "-1").c_str(), "%ld:%ld", &failing_card, &failing_call) == 1) {
            std::swap(failing_card, failing_call);
        }
    }
};

// Never destroyed, because other threads may still call in while the process ends.
Driver& driver() {
    static Driver* instance = new Driver;
    return *instance;
}

thread_local std::vector<Card*> current;

[[gnu::destructor]] void report() {
    FILE* file = getenv("CUDA_EMULATOR_REPORT") ? fopen(getenv("CUDA_EMULATOR_REPORT"), "w") : nullptr;
    if (!file) return;
    fprintf(file, "{\"calls\": %ld, \"cards\": [", driver().calls);
    for (Card& card : driver().cards) {
        fprintf(file, "%s{\"retains\": %d, \"launches\": %ld, \"pooled_allocations\": %ld, \"refusals\": %ld, \"leaked\": %s, ",
                &card == &driver().cards[0] ? "" : ", ", card.retains, card.launches, card.pooled_allocations, card.refusals,
                card.leaked || card.references ? "true" : "false");
        fprintf(file, "\"modelled_seconds\": {\"uploads\": %g, \"kernels\": %g, \"downloads\": %g}}",
                card.busy_seconds[UPLOADS], card.busy_seconds[KERNELS], card.busy_seconds[DOWNLOADS]);
    }
    fputs("], \"traffic\": {", file);
    for (auto& [kernel, bytes] : traffic()) fprintf(file, "%s\"%s\": %zu", kernel == traffic().begin()->first ? "" : ", ", kernel.c_str(), bytes);
    fputs("}}", file);
    fclose(file);
}

// Letting go of things works on a lost card too, even when the call reports that it failed.
enum Kind { PLAIN, ALLOCATES, RELEASES, ENTERS };

// Does one call under the lock, unless it is the one to fail.
template <class Body>
int call(Kind kind, Card* card, Body body) {
    Driver& d = driver();
    std::lock_guard guard(d.lock);
    long overall = d.calls++, on_card = card ? card->calls++ : -1;
    bool fails = d.failing_card < 0 ? overall == d.failing_call : card == &d.cards[d.failing_card] && on_card == d.failing_call;
    if (fails && kind == ALLOCATES) return OUT_OF_MEMORY;
    if (fails && card) card->lost = true, card->shut_out |= kind == ENTERS;
    if (fails && kind == RELEASES) body();
    return fails || (card && card->lost && (kind == PLAIN || kind == ALLOCATES)) ? LAUNCH_FAILED : body();
}

Card& here() {
    require(!current.empty(), "no context is current");
    return *current.back();
}

Stream& own(Stream* stream) {
    // The legacy default stream, which is PyTorch's. Unlike the real one, it waits for no other.
    if (Address(stream) == 1) {
        if (!here().legacy) (here().legacy = here().streams.emplace_back(std::make_shared<Stream>()).get())->card = &here();
        return *here().legacy;
    }
    require(stream && stream->card == &here(), "the stream is not of the current context");
    return *stream;
}

void keep_busy(Stream& stream, Engine engine, double seconds) {
    stream.clock = std::max(stream.clock, Clock::now()) + std::chrono::nanoseconds(long(1e9 * seconds));
    stream.card->busy_seconds[engine] += seconds;
}

int wait_for(Point point) {
    here().waits++;
    if (driver().waits++ % 2) {
        for (auto& stream : here().streams) stream->run_ready_copies();
    }
    if (point.stream) point.stream->run_to(point.done);
    return OK;
}

// A lost card drops its work, and waiting for it says so.
int synchronize(Point point) {
    std::this_thread::sleep_until(point.time);
    int result = call(PLAIN, &here(), [&] { return wait_for(point); });
    if (result != OK) {
        std::lock_guard guard(driver().lock);
        for (auto& stream : here().streams) stream->done += stream->queue.size(), stream->queue.clear();
    }
    return result;
}

// Fresh memory reads as NaN, and has a guard at each end. In the timing mode pinned memory is zeros,
// and the card's memory is only a range of addresses.
Address allocate(Blocks& blocks, size_t bytes) {
    here().allocations++;
    if (driver().model) {
        bool pinned = &blocks == &here().pinned;
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | (pinned ? MAP_POPULATE : MAP_NORESERVE);
        void* memory = mmap(nullptr, bytes, pinned ? PROT_READ | PROT_WRITE : PROT_NONE, flags, -1, 0);
        require(memory != MAP_FAILED, "the host is out of memory");
        return blocks[Address(memory)] = bytes, Address(memory);
    }
    char* memory = (char*)aligned_alloc(GUARD, (bytes / GUARD + 3) * GUARD);
    memset(memory, 0xff, bytes + 2 * GUARD);
    blocks[Address(memory + GUARD)] = bytes;
    return Address(memory + GUARD);
}

size_t release(Blocks& blocks, Address address) {
    require(blocks.count(address), "freeing what was not allocated");
    size_t bytes = blocks.extract(address).mapped();
    if (driver().model) return munmap((void*)address, bytes), bytes;
    auto* memory = (unsigned char*)address - GUARD;
    for (size_t i = 0; i < GUARD; i++) require((memory[i] & memory[GUARD + bytes + i]) == 0xff, "a write out of bounds");
    free(memory);
    return bytes;
}

void* within(Blocks& blocks, Address address, size_t bytes) {
    auto after = blocks.upper_bound(address);
    require(after != blocks.begin() && (--after, address + bytes <= after->first + after->second), "memory that is freed, unpinned or too short");
    return (void*)address;
}

int allocate_on_card(Address* address, size_t bytes) {
    if (bytes == 0) return INVALID_VALUE;
    if (bytes > here().free) return here().refusals++, OUT_OF_MEMORY;
    here().free -= bytes;
    *address = allocate(here().device, bytes);
    return OK;
}

// The ranges are checked when the copy runs, by which time they must not have been freed.
int copy(Blocks& to_blocks, Address to, Blocks& from_blocks, Address from, size_t bytes, Stream* stream) {
    return call(PLAIN, &here(), [&] {
        here().bus_bytes += &to_blocks == &from_blocks ? 0 : bytes;
        if (const CardModel* model = driver().model) {
            within(to_blocks, to, bytes), within(from_blocks, from, bytes);
            Engine engine = &to_blocks == &from_blocks ? KERNELS : &to_blocks == &here().device ? UPLOADS : DOWNLOADS;
            return keep_busy(own(stream), engine, engine == KERNELS ? model->seconds({2.0 * bytes}) : model->transfer_seconds(bytes)), OK;
        }
        own(stream).queue.push_back({[=, &to_blocks, &from_blocks] {
            memcpy(within(to_blocks, to, bytes), within(from_blocks, from, bytes), bytes);
        }});
        return OK;
    });
}

template <class Body>
int on_card(int device, Body body) {
    if (size_t(device) >= driver().cards.size()) return INVALID_DEVICE;
    return call(PLAIN, nullptr, [&] { return body(driver().cards[device]), OK; });
}

}  // namespace

extern "C" {

// No part of NVIDIA's API. It gives the first card's modelled seconds of uploads, kernels and
// downloads, and the most bytes that were pinned at once, all since the last call.
void emulatorTakeFigures(double* figures) {
    std::lock_guard guard(driver().lock);
    Card& card = driver().cards[0];
    for (Engine engine : {UPLOADS, KERNELS, DOWNLOADS}) figures[engine] = std::exchange(card.busy_seconds[engine], 0);
    figures[3] = std::exchange(card.peak_pinned_bytes, card.pinned_bytes);
}

// Nor is this. It gives the bytes that crossed the first card's bus, its allocations, and the host's
// waits for it, all since the last call.
void emulatorTakeCounts(long* counts) {
    std::lock_guard guard(driver().lock);
    Card& card = driver().cards[0];
    for (long* count : {&card.bus_bytes, &card.allocations, &card.waits}) *counts++ = std::exchange(*count, 0);
}

int cuGetErrorName(int error, const char** name) {
    static const std::map<int, const char*> known = {{NO_BINARY, "CUDA_ERROR_NO_BINARY_FOR_GPU"}, {INVALID_PTX, "CUDA_ERROR_INVALID_PTX"},
                                                     {LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED"}};
    return *name = known.count(error) ? known.at(error) : nullptr, *name ? OK : INVALID_VALUE;
}

int cuDriverGetVersion(int* version) { return call(PLAIN, nullptr, [&] { return *version = driver().version, OK; }); }
int cuInit(unsigned) { return call(PLAIN, nullptr, [] { return driver().cards.empty() ? NO_DEVICE : OK; }); }
int cuDeviceGetCount(int* count) { return call(PLAIN, nullptr, [&] { return *count = driver().cards.size(), OK; }); }
int cuDeviceGet(int* device, int ordinal) { return on_card(ordinal, [&](Card&) { *device = ordinal; }); }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { return on_card(device, [&](Card& card) { *bytes = card.total; }); }

int cuDeviceGetName(char* name, int length, int device) {
    return on_card(device, [&](Card& card) {
        if (driver().model) snprintf(name, length, "Modelled %s", driver().model->name);
        else snprintf(name, length, "Emulated sm_%d", card.capability);
    });
}

int cuDeviceGetPCIBusId(char* id, int length, int device) {
    return on_card(device, [&](Card&) { snprintf(id, length, "0000:%02X:00.0", 0xA0 + device); });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    if (attribute == 115 && driver().version < 11020) return INVALID_VALUE;
    return on_card(device, [&](Card& card) {
        int multiprocessors = driver().model ? driver().model->multiprocessors : 132;
        std::map<int, int> known = {{1, 1024}, {8, 48 << 10}, {16, multiprocessors}, {18, 0}, {75, card.capability / 10}, {76, card.capability % 10}, {115, card.pools}};
        require(known.count(attribute), "an attribute that is not emulated");
        *value = known[attribute];
    });
}

int cuDevicePrimaryCtxRetain(Card** context, int device) {
    return on_card(device, [&](Card& card) { card.references++, card.retains++, *context = &card; });
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    return call(RELEASES, nullptr, [&] {
        Card& card = driver().cards[device];
        require(card.references-- > 0, "releasing a context that is not retained");
        card.leaked |= card.references == 0 && !card.shut_out && (card.objects || !card.device.empty() || !card.pinned.empty());
        return OK;
    });
}

int cuCtxPushCurrent_v2(Card* context) {
    return call(ENTERS, context, [&] { return require(context->references > 0, "a dead context"), current.push_back(context), OK; });
}

int cuCtxPopCurrent_v2(Card** context) { return call(RELEASES, &here(), [&] { return *context = &here(), current.pop_back(), OK; }); }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return call(PLAIN, &here(), [&] { return *free = here().free, *total = here().total, OK; }); }

int cuMemAlloc_v2(Address* address, size_t bytes) { return call(ALLOCATES, &here(), [&] { return allocate_on_card(address, bytes); }); }
int cuMemFree_v2(Address address) { return call(RELEASES, &here(), [&] { return here().free += release(here().device, address), OK; }); }

int cuMemAllocAsync(Address* address, size_t bytes, Stream* stream) {
    require(driver().version >= 11020, "this driver has no cuMemAllocAsync");
    if (!here().pools) return NOT_SUPPORTED;
    return call(ALLOCATES, &here(), [&] {
        int result = allocate_on_card(address, bytes);
        // The memory is only the caller's once the stream gets here.
        if (result == OK && !driver().model) own(stream).queue.push_back({[start = *address, bytes, &card = here()] { if (card.device.count(start)) memset((void*)start, 0xff, bytes); }, {}, true});
        here().pooled_allocations += result == OK;
        return result;
    });
}

int cuMemFreeAsync(Address address, Stream* stream) {
    require(driver().version >= 11020 && here().pools, "this card has no cuMemFreeAsync");
    return own(stream), cuMemFree_v2(address);
}

int cuMemHostAlloc(Address* address, size_t bytes, unsigned) {
    return call(ALLOCATES, &here(), [&] {
        here().peak_pinned_bytes = std::max(here().peak_pinned_bytes, here().pinned_bytes += bytes);
        return *address = allocate(here().pinned, bytes), OK;
    });
}

int cuMemFreeHost(Address address) { return call(RELEASES, &here(), [&] { return here().pinned_bytes -= release(here().pinned, address), OK; }); }

int cuMemcpyHtoDAsync_v2(Address to, Address from, size_t bytes, Stream* stream) { return copy(here().device, to, here().pinned, from, bytes, stream); }
int cuMemcpyDtoHAsync_v2(Address to, Address from, size_t bytes, Stream* stream) { return copy(here().pinned, to, here().device, from, bytes, stream); }
int cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, Stream* stream) { return copy(here().device, to, here().device, from, bytes, stream); }

int cuStreamCreate(Stream** stream, unsigned) {
    return call(PLAIN, &here(), [&] {
        *stream = here().streams.emplace_back(std::make_shared<Stream>()).get();
        return (*stream)->card = &here(), here().objects++, OK;
    });
}

int cuStreamDestroy_v2(Stream* stream) {
    return call(RELEASES, &here(), [&] {
        require(own(stream).queue.empty() || here().lost, "destroying a stream that nobody waited for");
        auto& streams = here().streams;
        for (size_t i = 0; i < streams.size(); i++) {
            if (streams[i].get() == stream) streams.erase(streams.begin() + i);
        }
        return here().objects--, OK;
    });
}

int cuStreamSynchronize(Stream* stream) {
    std::unique_lock guard(driver().lock);
    Point end = own(stream).end();
    guard.unlock();
    return synchronize(end);
}

int cuStreamWaitEvent(Stream* stream, Point* event, unsigned) {
    return call(PLAIN, &here(), [&] {
        if (driver().model) own(stream).clock = std::max(own(stream).clock, event->time);
        else own(stream).queue.push_back({nullptr, *event});
        return OK;
    });
}

int cuEventCreate(Point** event, unsigned) { return call(PLAIN, &here(), [&] { return *event = new Point, here().objects++, OK; }); }
int cuEventRecord(Point* event, Stream* stream) { return call(PLAIN, &here(), [&] { return *event = own(stream).end(), OK; }); }
int cuEventSynchronize(Point* event) { return synchronize(*event); }
int cuEventDestroy_v2(Point* event) { return call(RELEASES, &here(), [&] { return delete event, here().objects--, OK; }); }

int cuModuleLoadDataEx(std::string** module, const char* ptx, unsigned count, int* options, void** values) {
    constexpr int ERROR_LOG_BUFFER = 5, ERROR_LOG_BUFFER_SIZE_BYTES = 6;
    require(count == 2 && options[0] == ERROR_LOG_BUFFER && options[1] == ERROR_LOG_BUFFER_SIZE_BYTES, "options that are not emulated");
    return call(PLAIN, &here(), [&] {
        if (const char* log = getenv("CUDA_EMULATOR_JIT_LOG")) return snprintf((char*)values[0], size_t(values[1]), "%s", log), INVALID_PTX;
        int major = 0, minor = 0, target = 0;
        require(strstr(ptx, "\n.version") && sscanf(strstr(ptx, "\n.version"), " .version %d.%d .target sm_%d", &major, &minor, &target) == 3, "not PTX");
        // PTX 7.0 came with CUDA 11.0, and the two have gone up in step since.
        if ((major + 4) * 1000 + minor * 10 > driver().version) return UNSUPPORTED_PTX;
        if (target > here().capability) return NO_BINARY;
        return *module = new std::string(ptx), here().objects++, OK;
    });
}

int cuModuleUnload(std::string* module) { return call(RELEASES, &here(), [&] { return delete module, here().objects--, OK; }); }

int cuModuleGetFunction(const Launcher** function, std::string* module, const char* name) {
    return call(PLAIN, &here(), [&] {
        *function = find_kernel(name);
        return *function && module->find(std::string(".entry ") + name + "(") != std::string::npos ? OK : NOT_FOUND;
    });
}

int cuLaunchKernel(const Launcher* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y, unsigned threads_z,
                   unsigned, Stream* stream, void** arguments, void**) {
    if (!x || !y || !z || x >> 31 || y > 65535 || z > 65535 || !threads || threads > 1024) return INVALID_VALUE;
    require(threads_y == 1 && threads_z == 1, "blocks of several dimensions are not emulated");
    return call(PLAIN, &here(), [&] {
        Launch launch = (*function)({x, y, z}, threads, arguments);
        if (driver().model) keep_busy(own(stream), KERNELS, driver().model->seconds(launch.work));
        else own(stream).queue.push_back({launch.run, {}, true});
        return here().launches++, OK;
    });
}
}
