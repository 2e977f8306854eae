/* A stand-in for libcuda and libcublas, defined against NVIDIA's own headers, with two small GPUs.
 *
 * It is stricter than a GPU. Work runs only when something waits for it, new memory is full of NaN, and the
 * bytes around each allocation are watched.
 */
#include <cuda.h>
#include <dlfcn.h>

#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "emulator.h"
#include "kernel.h"

using Work = std::function<CUresult()>;
struct CUctx_st {
    std::vector<Work> queue;
    size_t used;
} contexts[2];
struct CUstream_st {
    CUcontext context;
    CUgraph capture;
};
struct CUevent_st {
    CUcontext recorded;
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
std::map<std::string, std::string> images;
std::map<std::string, long long> counts;
std::set<void *> alive;
std::set<CUdeviceptr> pinned;
thread_local std::vector<CUcontext> stack;
thread_local std::string complaint;
thread_local bool capturing;
bool started;
size_t capacity = 1 << 30;

CUresult refuse(CUresult code, const char *why) { return complaint = why, code; }
#define NEED(condition, code) \
    if (!(condition)) return refuse(CUDA_ERROR_##code, "the stand-in needs " #condition)
#define IN_CONTEXT NEED(!stack.empty(), INVALID_CONTEXT)
#define ON(stream) \
    IN_CONTEXT; \
    NEED(alive.count(stream) && stream->context == stack.back(), INVALID_HANDLE)
#define NOT_CAPTURING NEED(!capturing, STREAM_CAPTURE_UNSUPPORTED)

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

bool guards_intact(CUdeviceptr address) {
    auto [start, allocation] = *holder(address);
    for (size_t i = 0; i < GUARD; i++)
        if (((char *)start - GUARD)[i] != char(-1) || ((char *)start)[allocation.size + i] != char(-1)) return false;
    return true;
}

CUresult enqueue(CUstream stream, const char *kind, long long amount, Work work) {
    counts[kind] += amount;
    (stream->capture ? stream->capture->nodes : stream->context->queue).push_back(work);
    return CUDA_SUCCESS;
}

CUresult run(const std::vector<Work> &queue) {
    for (auto &work : queue)
        if (CUresult failure = work()) return failure;
    return CUDA_SUCCESS;
}
}  // namespace

extern "C" {
void standin_register(const char *image, size_t bytes, const char *library) { images[{image, bytes}] = library; }
long long standin_count(const char *kind) { return counts[kind]; }
void standin_leave_room(size_t bytes) { capacity = contexts[0].used + bytes; }
void standin_pin(CUdeviceptr address, int on) { on ? (void)pinned.insert(address) : (void)pinned.erase(address); }
}

CUresult cuInit(unsigned flags) {
    NEED(flags == 0, INVALID_VALUE);
    return started = true, CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int *version) { return *version = 13000, CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = complaint.c_str(), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) {
    NEED(started, NOT_INITIALIZED);
    return *count = 2, CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    NEED(started && 0 <= ordinal && ordinal < 2, INVALID_DEVICE);
    return *device = ordinal, CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    const bool major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    NEED(major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, INVALID_VALUE);
    return *value = major ? 8 : 0, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return *context = contexts + device, CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) { return stack.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) {
    IN_CONTEXT;
    return *context = stack.back(), stack.pop_back(), CUDA_SUCCESS;
}
CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    NOT_CAPTURING;
    counts["waits"]++;
    return run(std::vector<Work>(std::move(stack.back()->queue)));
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
    return event->recorded = stream->context, CUDA_SUCCESS;
}
/* Another library's stream is the test itself, which reads memory as soon as this returns. */
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    NEED(stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD || alive.count(stream), INVALID_HANDLE);
    NEED(!flags && event->recorded, INVALID_VALUE);
    return event->recorded = nullptr, cuCtxSynchronize();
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
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    NEED(attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && pinned.count(address), INVALID_VALUE);
    return *(unsigned *)value = CU_MEMORYTYPE_HOST, CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t bytes, CUstream stream) {
    ON(stream);
    NOT_CAPTURING;
    NEED(on_device(target, bytes) && !on_device((CUdeviceptr)source, 1), INVALID_VALUE);
    const bool is_pinned = pinned.count((CUdeviceptr)source);
    return enqueue(stream, "uploaded", bytes, [=, staged = std::string((const char *)source, bytes)] {
        NEED(on_device(target, bytes), ILLEGAL_ADDRESS);
        return memcpy((void *)target, is_pinned ? source : staged.data(), bytes), CUDA_SUCCESS;
    });
}
CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t bytes, CUstream stream) {
    ON(stream);
    NOT_CAPTURING;
    NEED(on_device(source, bytes) && !on_device((CUdeviceptr)target, 1), INVALID_VALUE);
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
    for (auto &[bytes, path] : images)
        if (std::equal(bytes.begin(), bytes.end(), (const char *)image, std::equal_to<char>())) {
            void *library = dlopen(path.c_str(), RTLD_NOW);
            NEED(library, INVALID_IMAGE);
            return counts["modules"]++, make(module, {stack.back(), library});
        }
    return refuse(CUDA_ERROR_INVALID_IMAGE, "the stand-in has not been given this image");
}
CUresult cuModuleUnload(CUmodule module) { return counts["unloads"]++, destroy(module); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    NEED(alive.count(module), INVALID_HANDLE);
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
    NEED(kernel.parameters * sizeof(CUdeviceptr) <= MOST_PARAMETER_BYTES, INVALID_VALUE);
    std::vector<CUdeviceptr> words;
    for (int i = 0; i < kernel.parameters; i++) words.push_back(*(CUdeviceptr *)arguments[i]);
    for (int i = 0; i < kernel.pointers; i++) NEED(on_device(words[i], 1), ILLEGAL_ADDRESS);
    return enqueue(stream, "launches", 1, [=] {
        NEED(alive.count(function->module), INVALID_HANDLE);
        for (int i = 0; i < kernel.pointers; i++) NEED(on_device(words[i], 1), ILLEGAL_ADDRESS);
        if (const char *why = emulator_run(blocks, threads, kernel.run, (void *)words.data()))
            return refuse(CUDA_ERROR_LAUNCH_FAILED, why);
        for (int i = 0; i < kernel.pointers; i++) NEED(guards_intact(words[i]), ILLEGAL_ADDRESS);
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    ON(stream);
    NOT_CAPTURING;
    return capturing = true, make(&stream->capture, {});
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ON(stream);
    NEED(stream->capture, ILLEGAL_STATE);
    return *graph = stream->capture, stream->capture = nullptr, capturing = false, CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
    NEED(alive.count(graph) && !flags, INVALID_VALUE);
    return make(ready, {*graph});
}
CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    ON(stream);
    NEED(alive.count(ready), INVALID_HANDLE);
    return enqueue(stream, "replays", 1, [=] { return run(ready->nodes); });
}
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec ready) { return destroy(ready); }

#include "blas.h"
