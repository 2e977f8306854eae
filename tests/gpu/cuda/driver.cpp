/* A stand-in for libcuda and libcublas, defined against NVIDIA's own headers, with two small GPUs.
 *
 * It is stricter than a GPU. Work runs only when something waits for it, new memory is full of NaN, and the
 * bytes around each allocation are watched. Where the documents say that a call may wait, it does.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "emulator.h"
#include "kernel.h"

using Work = std::function<CUresult()>;
struct CUctx_st {
    std::deque<Work> queue;
    size_t used, finished;
    /* The first fault of any work, which every later call returns. */
    CUresult fault;
    std::string reason;
} contexts[2];
struct CUstream_st {
    CUcontext context;
    CUgraph capture;
    bool spoiled;
};
struct CUevent_st {
    CUcontext recorded;
    /* How much of the context's work comes before it. */
    size_t position;
    bool queried;
};
struct CUgraph_st {
    std::vector<Work> nodes;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUmod_st {
    CUcontext context;
    void *library;
};
struct CUfunc_st {
    CUmodule module;
    const Kernel *kernel;
};

namespace {
constexpr size_t GUARD = 256, MOST_PARAMETER_BYTES = 32764, LAUNCH_BOUNDS = 256;
struct Allocation {
    size_t size;
    CUcontext context;
};
std::map<CUdeviceptr, Allocation> allocations;
struct Image {
    std::string library;
    int capability;
    bool is_ptx;
};
std::map<std::string, Image> images;
std::map<std::string, long long> counts;
std::set<void *> alive;
std::map<CUdeviceptr, size_t> pinned;
/* What tests can change. "... bytes" is the memory that the driver needs for one of those. With "idle", work is
 * dropped unchecked, which leaves only the host's own time. */
std::map<std::string, long long> settings{{"version", 13000}, {"capability 0", 80}, {"capability 1", 80}};
bool idle;
thread_local std::vector<CUcontext> stack;
thread_local std::string complaint;
thread_local CUstream capturing;
bool started, forked;
size_t capacity = 1 << 30;

CUresult refuse(CUresult code, const char *why) { return complaint = why, code; }
#define NEED(condition, code) \
    if (!(condition)) return refuse(CUDA_ERROR_##code, "the stand-in needs " #condition)
#define IN_CONTEXT \
    NEED(!forked, NOT_INITIALIZED); \
    NEED(!stack.empty(), INVALID_CONTEXT); \
    if (stack.back()->fault) return refuse(stack.back()->fault, stack.back()->reason.c_str())
#define ROOM_FOR(what) NEED(stack.back()->used + settings[what " bytes"] <= capacity, OUT_OF_MEMORY)
#define ON(stream) \
    IN_CONTEXT; \
    NEED(alive.count(stream) && stream->context == stack.back(), INVALID_HANDLE); \
    NEED(!stream->spoiled, STREAM_CAPTURE_INVALIDATED)
#define NOT_CAPTURING \
    if (capturing) capturing->spoiled = true; \
    NEED(!capturing, STREAM_CAPTURE_UNSUPPORTED)

template <class T> CUresult make(T **handle, T value) { return alive.insert(*handle = new T(value)), CUDA_SUCCESS; }

/* Handles are never deleted, so that a stale one is not mistaken for a new one. */
CUresult destroy(void *handle) {
    IN_CONTEXT;
    NEED(alive.erase(handle), INVALID_HANDLE);
    return CUDA_SUCCESS;
}

auto holder(CUdeviceptr address) {
    auto after = allocations.upper_bound(address);
    return after == allocations.begin() ? allocations.end() : --after;
}

bool on_device(CUdeviceptr address, size_t bytes) {
    auto found = holder(address);
    return found != allocations.end() && address + bytes <= found->first + found->second.size &&
           found->second.context == stack.back();
}

bool is_pinned(CUdeviceptr address, size_t bytes) {
    auto after = pinned.upper_bound(address);
    return after != pinned.begin() && (--after, address + bytes <= after->first + after->second);
}

int capability() { return settings[stack.back() == contexts ? "capability 0" : "capability 1"]; }

bool guards_intact(CUdeviceptr address) {
    auto [start, allocation] = *holder(address);
    for (size_t i = 0; i < GUARD; i++)
        if (((char *)start - GUARD)[i] != char(-1) || ((char *)start)[allocation.size + i] != char(-1)) return false;
    return true;
}

CUresult enqueue(CUstream stream, const char *kind, long long amount, Work work) {
    counts[kind] += amount;
    if (stream->capture) stream->capture->nodes.push_back(work);
    else if (!idle) stream->context->queue.push_back(work);
    return CUDA_SUCCESS;
}

CUresult run(const std::vector<Work> &queue) {
    for (auto &work : queue)
        if (CUresult failure = work()) return failure;
    return CUDA_SUCCESS;
}

/* Runs a context's work as far as `position`. */
CUresult advance(CUcontext context, size_t position = -1) {
    while (context->finished < position && !context->queue.empty()) {
        const Work work = std::move(context->queue.front());
        context->queue.pop_front(), context->finished++;
        if (!context->fault && (context->fault = work())) context->reason = complaint;
    }
    return context->fault ? refuse(context->fault, context->reason.c_str()) : CUDA_SUCCESS;
}
}  // namespace

extern "C" {
void standin_register(const char *image, size_t bytes, const char *library, int capability, int is_ptx) {
    images[{image, bytes}] = {library, capability, bool(is_ptx)};
}
long long standin_count(const char *kind) { return counts[kind]; }
void standin_leave_room(size_t bytes) { capacity = contexts[0].used + bytes; }
long long standin_set(const char *name, long long value) {
    return std::swap(settings[name], value), idle = settings["idle"], value;
}
void standin_recover() { contexts[0].fault = contexts[1].fault = CUDA_SUCCESS; }
}

CUresult cuInit(unsigned flags) {
    NEED(flags == 0, INVALID_VALUE);
    NEED(!forked, NOT_INITIALIZED);
    if (!started) pthread_atfork(nullptr, nullptr, [] { forked = true; });
    return started = true, CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int *version) { return *version = settings["version"], CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = complaint.c_str(), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) {
    NEED(started && !forked, NOT_INITIALIZED);
    return *count = 2, CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    NEED(started && 0 <= ordinal && ordinal < 2, INVALID_DEVICE);
    return *device = ordinal, CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    const bool major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    NEED(major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, INVALID_VALUE);
    const int capability = settings["capability " + std::to_string(device)];
    return *value = major ? capability / 10 : capability % 10, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return *context = contexts + device, CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) { return stack.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) {
    NEED(!stack.empty(), INVALID_CONTEXT);
    return *context = stack.back(), stack.pop_back(), CUDA_SUCCESS;
}
CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    NOT_CAPTURING;
    counts["waits"]++;
    return advance(stack.back());
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    NEED(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    return make(stream, {stack.back(), nullptr});
}
CUresult cuStreamSynchronize(CUstream stream) {
    ON(stream);
    return cuCtxSynchronize();
}
CUresult cuEventCreate(CUevent *event, unsigned) {
    IN_CONTEXT;
    return make(event, {});
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
    ON(stream);
    NOT_CAPTURING;
    return *event = {stream->context, stream->context->finished + stream->context->queue.size()}, CUDA_SUCCESS;
}
/* The GPU is always behind: it reaches an event only once it has been seen not to have. */
CUresult cuEventQuery(CUevent event) {
    IN_CONTEXT;
    NEED(alive.count(event) && event->recorded, INVALID_HANDLE);
    if (event->recorded->finished < event->position && (!event->queried || settings["stalled"]))
        return event->queried = true, CUDA_ERROR_NOT_READY;
    return advance(event->recorded, event->position);
}
CUresult cuEventSynchronize(CUevent event) {
    IN_CONTEXT;
    NEED(alive.count(event) && event->recorded, INVALID_HANDLE);
    return counts["waits"]++, advance(event->recorded, event->position);
}
/* Another library's stream is the test itself, which reads memory as soon as this returns. */
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    NEED(stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD || alive.count(stream), INVALID_HANDLE);
    NEED(!flags && event->recorded, INVALID_VALUE);
    return advance(event->recorded, event->position);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    IN_CONTEXT;
    NOT_CAPTURING;
    NEED(bytes > 0, INVALID_VALUE);
    NEED(stack.back()->used + bytes <= capacity, OUT_OF_MEMORY);
    const size_t whole = (bytes / GUARD + 3) * GUARD;
    *address = (CUdeviceptr)memset(aligned_alloc(GUARD, whole), -1, whole) + GUARD;
    allocations[*address] = {bytes, stack.back()}, stack.back()->used += bytes, counts["allocations"]++;
    return CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    NOT_CAPTURING;
    NEED(allocations.count(address), INVALID_VALUE);
    stack.back()->used -= allocations[address].size, allocations.erase(address);
    return free((char *)address - GUARD), CUDA_SUCCESS;
}
CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    NOT_CAPTURING;
    NEED(bytes > 0 && flags == CU_MEMHOSTALLOC_DEVICEMAP, INVALID_VALUE);
    NEED(!settings["no pinned memory"], OUT_OF_MEMORY);
    return *start = aligned_alloc(4096, bytes), pinned[(CUdeviceptr)*start] = bytes, CUDA_SUCCESS;
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *start, unsigned flags) {
    IN_CONTEXT;
    NEED(!flags && is_pinned((CUdeviceptr)start, 1), INVALID_VALUE);
    return *address = (CUdeviceptr)start, CUDA_SUCCESS;
}

/* Pinned memory is read when the copy's turn comes. For pageable memory, the host waits for that. */
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t bytes, CUstream stream) {
    ON(stream);
    NOT_CAPTURING;
    NEED(on_device(target, bytes) && !on_device((CUdeviceptr)source, 1), INVALID_VALUE);
    enqueue(stream, "uploaded", bytes, [=] {
        NEED(on_device(target, bytes), ILLEGAL_ADDRESS);
        return memcpy((void *)target, source, bytes), CUDA_SUCCESS;
    });
    return is_pinned((CUdeviceptr)source, bytes) ? CUDA_SUCCESS : cuCtxSynchronize();
}
CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t bytes, CUstream stream) {
    ON(stream);
    NOT_CAPTURING;
    NEED(on_device(source, bytes) && !on_device((CUdeviceptr)target, 1), INVALID_VALUE);
    if (idle) memset(target, -1, bytes);
    return enqueue(stream, "downloaded", bytes, [=] { return memcpy(target, (void *)source, bytes), CUDA_SUCCESS; });
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
    ON(stream);
    NEED(on_device(target, bytes) && on_device(source, bytes), INVALID_VALUE);
    NEED(target + bytes <= source || source + bytes <= target, INVALID_VALUE);
    return enqueue(stream, "copies", 1, [=] {
        NEED(on_device(target, bytes) && on_device(source, bytes), ILLEGAL_ADDRESS);
        return memcpy((void *)target, (void *)source, bytes), CUDA_SUCCESS;
    });
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    NOT_CAPTURING;
    ROOM_FOR("module");
    for (auto &[bytes, found] : images)
        if (std::equal(bytes.begin(), bytes.end(), (const char *)image, std::equal_to<char>())) {
            NEED(found.capability <= capability(), NO_BINARY_FOR_GPU);
            NEED(found.is_ptx || found.capability / 10 == capability() / 10, NO_BINARY_FOR_GPU);
            void *library = dlopen(found.library.c_str(), RTLD_NOW);
            NEED(library, INVALID_IMAGE);
            return counts["modules"]++, make(module, {stack.back(), library});
        }
    return refuse(CUDA_ERROR_INVALID_IMAGE, "the stand-in has not been given this image");
}
CUresult cuModuleUnload(CUmodule module) { return counts["unloads"]++, destroy(module); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    NEED(alive.count(module), INVALID_HANDLE);
    ROOM_FOR("function");
    auto kernel = (const Kernel *)dlsym(module->library, (std::string(name) + "_described").c_str());
    NEED(kernel, NOT_FOUND);
    return make(function, {module, kernel});
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
    ON(stream);
    NEED(alive.count(function) && function->module->context == stack.back(), INVALID_HANDLE);
    NEED(0 < blocks && blocks < 1u << 31 && 0 < threads && threads <= LAUNCH_BOUNDS, INVALID_VALUE);
    NEED(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && !shared && !extra, INVALID_VALUE);
    const Kernel kernel = *function->kernel;
    const int plain = kernel.parameters - bool(kernel.table);
    NEED((plain + kernel.table) * sizeof(CUdeviceptr) <= MOST_PARAMETER_BYTES, INVALID_VALUE);
    if (idle) { /* The last array, if it is pinned, is a report. No check has failed. */
        CUdeviceptr last = 0;
        for (int i = 0; i < kernel.table && ((CUdeviceptr *)arguments[plain])[i]; i++) last = ((CUdeviceptr *)arguments[plain])[i];
        if (is_pinned(last, 8)) *(long long *)last = -1;
        return CUDA_SUCCESS;
    }
    ROOM_FOR("launch");
    if (capturing && settings["spoiled captures"] > 0) capturing->spoiled = settings["spoiled captures"]--;
    std::vector<CUdeviceptr> words, pointers;
    for (int i = 0; i < plain; i++) words.push_back(*(CUdeviceptr *)arguments[i]);
    pointers.assign(words.begin(), words.begin() + kernel.pointers);
    for (int i = 0; i < kernel.table; i++) {
        const CUdeviceptr word = words.emplace_back(((CUdeviceptr *)arguments[plain])[i]);
        if (word && !is_pinned(word, 8)) pointers.push_back(word);
    }
    for (CUdeviceptr pointer : pointers) NEED(on_device(pointer, 1), ILLEGAL_ADDRESS);
    for (int i = 0; i < kernel.table; i++) NEED(words[plain + i] % 16 == 0, MISALIGNED_ADDRESS);
    return enqueue(stream, "launches", 1, [=] {
        NEED(alive.count(function->module), INVALID_HANDLE);
        for (CUdeviceptr pointer : pointers) NEED(on_device(pointer, 1), ILLEGAL_ADDRESS);
        if (const char *why = emulator_run(blocks, threads, kernel.run, (void *)words.data()))
            return refuse(CUDA_ERROR_LAUNCH_FAILED, why);
        for (CUdeviceptr pointer : pointers) NEED(guards_intact(pointer), ILLEGAL_ADDRESS);
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    ON(stream);
    NOT_CAPTURING;
    return capturing = stream, make(&stream->capture, {});
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    NEED(alive.count(stream) && stream->capture, ILLEGAL_STATE);
    const bool spoiled = stream->spoiled;
    *graph = spoiled ? nullptr : stream->capture, stream->capture = nullptr, stream->spoiled = false, capturing = nullptr;
    NEED(!spoiled, STREAM_CAPTURE_INVALIDATED);
    return CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
    IN_CONTEXT;
    NEED(alive.count(graph) && !flags, INVALID_VALUE);
    ROOM_FOR("graph");
    return make(ready, {*graph});
}
CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    ON(stream);
    NOT_CAPTURING;
    NEED(alive.count(ready), INVALID_HANDLE);
    return enqueue(stream, "replays", 1, [=] { return run(ready->nodes); });
}
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec ready) { return destroy(ready); }

#include "blas.h"
#include "fft.h"
#include "solver.h"
