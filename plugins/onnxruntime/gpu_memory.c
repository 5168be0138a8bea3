#include "gpu_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "provider.h"

#if WITH_CUDA
#include <ingot/cuda.h>
#endif

enum { NVIDIA_VENDOR_ID = 0x10de };
enum { SMALLEST_BLOCK = 256, SPARE_IDLE_BYTES = 64 << 20 };

typedef struct block {
    char *address;
    size_t bytes;
    ingot_device_tensor *tensor;
    bool is_idle;
} block;

struct gpu_memory {
    OrtAllocator base;
    factory *factory;
    char name[32];
    bool is_cuda;
    OrtMemoryInfo *info;

    pthread_mutex_t mutex; /* guards all below */
    ingot_device *opened, *device;
    pid_t process; /* that opened it */
    block *blocks; /* by address */
    size_t count, capacity;
    size_t live_bytes, idle_bytes;
};

/* ---- With the mutex held ---- */

static void open_device(task *t, gpu_memory *m)
{
    if (m->device && m->process != getpid())
        task_fail(t, ORT_EP_FAIL, "%s was opened before the process forked", m->name);
    if (m->device)
        return;
    char folder[4096];
    ingot_device_options options = device_options(m->factory, folder, sizeof folder);
    m->process = getpid();
    if (!m->is_cuda) {
        INGOT(t, ingot_device_open, m->name, &options, &m->device);
        return;
    }
#if WITH_CUDA
    /* On the default stream, runs are in order with the work that PyTorch and others do there on
     * the memory that they bind. */
    struct CUctx_st *context = NULL;
    if (!m->opened)
        INGOT(t, ingot_device_open, m->name, &options, &m->opened);
    INGOT(t, ingot_cuda_stream_of, m->opened, &context, NULL);
    INGOT(t, ingot_cuda_wrap_stream, context, NULL, &options, &m->device);
#endif
}

/* How many blocks start at or before the address. */
static size_t count_up_to(const gpu_memory *m, const void *address)
{
    size_t low = 0, high = m->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)m->blocks[middle].address <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static block *block_at(const gpu_memory *m, const void *address)
{
    size_t count = count_up_to(m, address);
    block *b = count > 0 ? &m->blocks[count - 1] : NULL;
    return b && (uintptr_t)address - (uintptr_t)b->address < b->bytes ? b : NULL;
}

static void destroy_block(const gpu_memory *m, const block *b)
{
    ingot_device_tensor_release(b->tensor);
    if (!m->is_cuda)
        free(b->address);
}

static void free_idle(gpu_memory *m)
{
    if (m->process != getpid())
        return;
    size_t kept = 0;
    for (size_t i = 0; i < m->count; i++) {
        if (m->blocks[i].is_idle)
            destroy_block(m, &m->blocks[i]);
        else
            m->blocks[kept++] = m->blocks[i];
    }
    m->count = kept;
    m->idle_bytes = 0;
}

static void make_room_for_block(task *t, gpu_memory *m)
{
    if (m->count < m->capacity)
        return;
    size_t capacity = 2 * m->capacity + 16;
    block *blocks = task_check_memory(t, realloc(m->blocks, capacity * sizeof *blocks));
    if (blocks) {
        m->blocks = blocks;
        m->capacity = capacity;
    }
}

static char *address_for(task *t, const gpu_memory *m, const block *b)
{
    /* It is never touched, so it takes addresses and hardly any memory. */
    if (!m->is_cuda)
        return task_check_memory(t, malloc(b->bytes));
    void *address = NULL;
#if WITH_CUDA
    INGOT(t, ingot_cuda_pointer_of, b->tensor, &address);
#endif
    return address;
}

static void *add_block(task *t, gpu_memory *m, size_t bytes)
{
    /* Wide elements, since a tensor has a limit on their number. */
    int64_t count = (int64_t)(bytes / sizeof(int64_t));
    ingot_tensor like = {.type = INGOT_INT64, .rank = 1, .shape = &count};
    block b = {.bytes = bytes};
    make_room_for_block(t, m);
    INGOT(t, ingot_device_tensor_create, m->device, &like, &b.tensor);
    b.address = b.tensor ? address_for(t, m, &b) : NULL;
    if (!b.address) {
        ingot_device_tensor_release(b.tensor);
        return NULL;
    }
    size_t place = count_up_to(m, b.address);
    memmove(&m->blocks[place + 1], &m->blocks[place], (m->count++ - place) * sizeof b);
    m->blocks[place] = b;
    return b.address;
}

/* Takes the idle block with the lowest address, so that a steady loop gets the same few, and the
 * commands that were recorded for them stay valid. */
static void *reuse_block(gpu_memory *m, size_t bytes)
{
    for (size_t i = 0; i < m->count; i++) {
        block *b = &m->blocks[i];
        if (b->is_idle && b->bytes == bytes) {
            b->is_idle = false;
            m->idle_bytes -= bytes;
            return b->address;
        }
    }
    return NULL;
}

static void *allocate_anew(task *t, gpu_memory *m, size_t bytes)
{
    if (m->idle_bytes > m->live_bytes + SPARE_IDLE_BYTES)
        free_idle(m);
    task attempt = {.api = t->api};
    void *address = add_block(&attempt, m, bytes);
    if (task_end_quietly(&attempt))
        return address;
    free_idle(m);
    return add_block(t, m, bytes);
}

/* ---- The allocator ---- */

/* At most a quarter more, so that a growing tensor such as a KV cache finds blocks to reuse. */
static size_t block_size(size_t bytes)
{
    size_t step = SMALLEST_BLOCK;
    while (step <= bytes / 8)
        step *= 2;
    return (bytes + step - 1) / step * step;
}

static void *ORT_API_CALL allocate(OrtAllocator *self, size_t size)
{
    gpu_memory *m = (gpu_memory *)self;
    if (size == 0 || size > SIZE_MAX / 2)
        return NULL;
    task t = {.api = m->factory->api};
    size_t bytes = block_size(size);
    pthread_mutex_lock(&m->mutex);
    open_device(&t, m);
    void *address = t.status ? NULL : reuse_block(m, bytes);
    if (!address && !t.status)
        address = allocate_anew(&t, m, bytes);
    m->live_bytes += address ? bytes : 0;
    pthread_mutex_unlock(&m->mutex);
    if (t.status)
        log_message(t.api, m->factory->logger, ORT_LOGGING_LEVEL_ERROR, "%s",
                    t.api->GetErrorMessage(t.status));
    task_end_quietly(&t);
    return address;
}

static void ORT_API_CALL deallocate(OrtAllocator *self, void *address)
{
    gpu_memory *m = (gpu_memory *)self;
    pthread_mutex_lock(&m->mutex);
    block *b = block_at(m, address);
    if (b) {
        b->is_idle = true;
        m->live_bytes -= b->bytes;
        m->idle_bytes += b->bytes;
    }
    pthread_mutex_unlock(&m->mutex);
}

static const OrtMemoryInfo *ORT_API_CALL get_info(const OrtAllocator *self)
{
    return ((const gpu_memory *)self)->info;
}

/* ---- The provider's calls ---- */

gpu_memory *gpu_memory_create(task *t, factory *f, const char *device, int number)
{
    gpu_memory *m = task_check_memory(t, malloc(sizeof *m));
    if (!m)
        return NULL;
    *m = (gpu_memory){.base = {.version = API_VERSION,
                               .Alloc = allocate,
                               .Free = deallocate,
                               .Info = get_info,
                               .Reserve = allocate},
                      .factory = f,
                      .is_cuda = !strncmp(device, "cuda", strlen("cuda")),
                      .mutex = PTHREAD_MUTEX_INITIALIZER};
    snprintf(m->name, sizeof m->name, "%s", device);
    /* These vendors make it what ONNX Runtime's Python calls name "cuda" and "gpu". */
    ORT(t, CreateMemoryInfo_V2, "Ingot", OrtMemoryInfoDeviceType_GPU,
        m->is_cuda ? NVIDIA_VENDOR_ID : 0, number, OrtDeviceMemoryType_DEFAULT, 0,
        OrtDeviceAllocator, &m->info);
    if (!t->status)
        return m;
    free(m);
    return NULL;
}

void gpu_memory_release(gpu_memory *m)
{
    if (m->process == getpid()) {
        for (size_t i = 0; i < m->count; i++)
            destroy_block(m, &m->blocks[i]);
        ingot_device_release(m->device);
        ingot_device_release(m->opened);
    }
    m->factory->api->ReleaseMemoryInfo(m->info);
    pthread_mutex_destroy(&m->mutex);
    free(m->blocks);
    free(m);
}

const char *gpu_memory_device_name(const gpu_memory *m)
{
    return m->name;
}

const OrtMemoryInfo *gpu_memory_info(const gpu_memory *m)
{
    return m->info;
}

OrtAllocator *gpu_memory_allocator(gpu_memory *m)
{
    return &m->base;
}

ingot_device *gpu_memory_open(task *t, gpu_memory *m)
{
    pthread_mutex_lock(&m->mutex);
    open_device(t, m);
    ingot_device *device = m->device;
    pthread_mutex_unlock(&m->mutex);
    return device;
}

bool gpu_memory_is_open(gpu_memory *m)
{
    pthread_mutex_lock(&m->mutex);
    bool is_open = m->device;
    pthread_mutex_unlock(&m->mutex);
    return is_open;
}

void gpu_memory_trim(gpu_memory *m)
{
    pthread_mutex_lock(&m->mutex);
    free_idle(m);
    pthread_mutex_unlock(&m->mutex);
}

ingot_device_tensor *gpu_memory_view(task *t, gpu_memory *m, const ingot_tensor *tensor)
{
    ingot_device_tensor *view = NULL;
    pthread_mutex_lock(&m->mutex);
    open_device(t, m);
    const block *b = block_at(m, tensor->data);
    /* ONNX Runtime makes a tensor even if the allocator gives it nothing. */
    if (!tensor->data)
        task_fail(t, ORT_EP_FAIL, "%s has no memory for a tensor of %zu bytes", m->name,
                  tensor->bytes);
    else if (b)
        INGOT(t, ingot_device_tensor_view, b->tensor,
              (uint64_t)((const char *)tensor->data - b->address), tensor, &view);
#if WITH_CUDA
    else if (m->is_cuda)
        INGOT(t, ingot_cuda_wrap_pointer, m->device, (void *)tensor->data, tensor, &view);
#endif
    else
        task_fail(t, ORT_INVALID_ARGUMENT, "a tensor is not in the memory of %s", m->name);
    pthread_mutex_unlock(&m->mutex);
    return view;
}
