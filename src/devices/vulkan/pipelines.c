/* Compiling kernels into pipelines, many at once. */
#include <stdlib.h>
#include <string.h>

#include "base/cancel.h"
#include "devices/common.h"
#include "devices/quirks.h"
#include "devices/vulkan/context.h"
#include "kir/loops.h"

/* ---- Layouts ---- */

static void destroy_layout(vk_device *d, vk_layout *layout)
{
    d->vk.DestroyPipelineLayout(d->handle, layout->pipeline, NULL);
    d->vk.DestroyDescriptorSetLayout(d->handle, layout->set, NULL);
    free(layout);
}

void vk_destroy_layouts(vk_device *d)
{
    while (d->layouts) {
        vk_layout *layout = d->layouts;
        d->layouts = layout->next;
        destroy_layout(d, layout);
    }
}

static ingot_status create_layout(vk_device *d, vk_layout *layout, ingot_error *error)
{
    VkDescriptorSetLayoutBinding *bindings = calloc(layout->binding_count + 1, sizeof *bindings);
    if (!bindings)
        return ig_out_of_memory(error);
    for (uint32_t i = 0; i <= layout->binding_count; i++)
        bindings[i] =
            (VkDescriptorSetLayoutBinding){.binding = i,
                                           .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                           .descriptorCount = 1,
                                           .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
                                           .pImmutableSamplers = NULL};
    bindings[layout->binding_count].descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER;
    VkDescriptorSetLayoutCreateInfo set = {
        VK_TYPE(DESCRIPTOR_SET_LAYOUT_CREATE_INFO),
        .bindingCount = layout->binding_count + layout->has_uniform, .pBindings = bindings};
    ingot_status status =
        VK_CREATE(d, DescriptorSetLayout, &set, &layout->set, "lay out a kernel's bindings", error);
    free(bindings);
    IG_TRY(status);

    VkPushConstantRange params = {VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * IG_SPIRV_PUSHED_PARAMS};
    VkPipelineLayoutCreateInfo info = {VK_TYPE(PIPELINE_LAYOUT_CREATE_INFO), .setLayoutCount = 1,
                                       .pSetLayouts = &layout->set, .pushConstantRangeCount = 1,
                                       .pPushConstantRanges = &params};
    return VK_CREATE(d, PipelineLayout, &info, &layout->pipeline, "lay out a pipeline", error);
}

/* The caller holds the layouts' lock. */
static ingot_status find_layout(vk_device *d, const kir_kernel *code, const vk_layout **found,
                                ingot_error *error)
{
    vk_layout wanted = {.next = d->layouts,
                        .binding_count = code->config.binding_count,
                        .has_uniform = ig_spirv_uniform_bytes(code->param_count) > 0};
    for (*found = d->layouts; *found; *found = (*found)->next) {
        if ((*found)->binding_count == wanted.binding_count &&
            (*found)->has_uniform == wanted.has_uniform)
            return INGOT_OK;
    }
    vk_layout *layout = malloc(sizeof *layout);
    if (!layout)
        return ig_out_of_memory(error);
    *layout = wanted;
    ingot_status status = create_layout(d, layout, error);
    if (status == INGOT_OK)
        *found = d->layouts = layout;
    else
        destroy_layout(d, layout);
    return status;
}

/* ---- Drivers that cut long loops short ---- */

static ingot_status keep_for_loop_checks(const kir_kernel *code, vk_kernel *kernel,
                                         ingot_error *error)
{
    size_t bytes = (code->inst_count + 1) * sizeof(kir_inst);
    kernel->insts = malloc(bytes);
    if (!kernel->insts)
        return ig_out_of_memory(error);
    memcpy(kernel->insts, code->insts, bytes);
    kernel->inst_count = code->inst_count;
    kernel->threads = code->config.threads;
    return INGOT_OK;
}

ingot_status vk_check_loops(const vk_device *d, const ig_step *step, ingot_error *error)
{
    const vk_kernel *kernel = (const vk_kernel *)step->kernel;
    const uint32_t limit = 65535; /* for one thread, over all its loops */
    if (!ig_has_quirk(&d->base.properties, IG_QUIRK_LAVAPIPE_LOOPS))
        return INGOT_OK;
    kir_dispatch dispatch = {.insts = kernel->insts,
                             .inst_count = kernel->inst_count,
                             .threads = kernel->threads,
                             .params = step->params,
                             .groups = step->groups};
    double iterations;
    IG_TRY(kir_count_iterations(&dispatch, &iterations, error));
    if (iterations <= limit)
        return INGOT_OK;
    return ig_fail(error, INGOT_LIMIT_EXCEEDED,
                   "a kernel loops up to %.0f times in one thread, and this driver (%s) stops "
                   "after %u; use the cpu device or a newer Mesa",
                   iterations, d->base.properties.driver, limit);
}

/* ---- One kernel ---- */

typedef struct translation {
    const vk_device *device;
    const kir_kernel *code;
    ig_arena arena;
    VkShaderModuleCreateInfo module;
} translation;

static void translate(void *context)
{
    translation *t = context;
    const kir_stored_code *stored = t->code->stored;
    if (stored) {
        t->module.pCode = ig_copy(&t->arena, stored->code.data, stored->code.size, 1);
        t->module.codeSize = stored->code.size;
        return;
    }
    ig_require_well_formed(&t->arena, t->code);
    ig_bytes module = ig_emit_code(&t->arena, t->device->base.properties.code, &t->code, 1);
    t->module.pCode = (const uint32_t *)module.data;
    t->module.codeSize = module.size;
}

/* Each kernel has a VkPipelineCache to itself, so that it can be an entry of its own on disk. Null
 * if there is no disk cache, or the driver will not make one. */
static VkPipelineCache open_cache(vk_device *d, ig_key key, bool *is_hit)
{
    VkPipelineCache cache = VK_NULL_HANDLE;
    VkPipelineCacheCreateInfo info = {VK_TYPE(PIPELINE_CACHE_CREATE_INFO)};
    void *entry = ig_store_get(ig_cache_store(d->cache), key, &info.initialDataSize);
    info.pInitialData = entry;
    *is_hit = ig_cache_store(d->cache) &&
              VK_CREATE(d, PipelineCache, &info, &cache, "read its cache", NULL) == INGOT_OK &&
              entry;
    free(entry);
    return cache;
}

static void save_cache(vk_device *d, ig_key key, VkPipelineCache cache)
{
    size_t size = 0;
    if (d->vk.GetPipelineCacheData(d->handle, cache, &size, NULL) != VK_SUCCESS || size == 0)
        return;
    void *entry = malloc(size);
    if (entry && d->vk.GetPipelineCacheData(d->handle, cache, &size, entry) == VK_SUCCESS)
        ig_store_put(ig_cache_store(d->cache), key, entry, size);
    free(entry);
}

static ingot_status compile_module(vk_device *d, const translation *t,
                                   VkComputePipelineCreateInfo info, vk_kernel *kernel,
                                   ingot_error *error)
{
    IG_TRY(VK_CREATE(d, ShaderModule, &t->module, &info.stage.module, "accept a kernel", error));
    ig_key code = ig_key_join(t->code->key, ig_key_of(t->module.pCode, t->module.codeSize));
    ig_key key = ig_key_join(d->base.properties.build, code);
    bool is_hit;
    VkPipelineCache cache = open_cache(d, key, &is_hit);
    if (d->profile.has_statistics)
        info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    uint64_t start = ig_thread_time_ns();
    VkResult result =
        d->vk.CreateComputePipelines(d->handle, cache, 1, &info, NULL, &kernel->pipeline);
    kernel->statistics.compile_ns = ig_thread_time_ns() - start;
    if (d->profile.has_statistics && result == VK_SUCCESS)
        vk_read_statistics(d, kernel);
    ig_cache_count(d->cache, is_hit);
    if (cache && !is_hit && result == VK_SUCCESS && !t->code->is_transient)
        save_cache(d, key, cache);
    d->vk.DestroyPipelineCache(d->handle, cache, NULL);
    d->vk.DestroyShaderModule(d->handle, info.stage.module, NULL);
    return vk_check(result, "compile a kernel", error);
}

static ingot_status create_pipeline(vk_device *d, const kir_kernel *code, vk_kernel *kernel,
                                    ingot_error *error)
{
    IG_TRY(ig_check_kernel(&d->base.properties.limits, code, error));
    if (ig_has_quirk(&d->base.properties, IG_QUIRK_LAVAPIPE_LOOPS))
        IG_TRY(keep_for_loop_checks(code, kernel, error));
    pthread_mutex_lock(&d->layouts_lock);
    ingot_status status = find_layout(d, code, &kernel->layout, error);
    pthread_mutex_unlock(&d->layouts_lock);
    IG_TRY(status);

    VkComputePipelineCreateInfo info = {
        VK_TYPE(COMPUTE_PIPELINE_CREATE_INFO), .layout = kernel->layout->pipeline,
        .stage = {VK_TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO), .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .pName = "main"}};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        VK_TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO),
        .requiredSubgroupSize = code->config.subgroup_size};
    if (code->config.subgroup_size) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
        info.stage.pNext = d->profile.can_require_subgroup_size ? &size : NULL;
    }
    translation t = {.device = d, .code = code, .module = {VK_TYPE(SHADER_MODULE_CREATE_INFO)}};
    status = ig_protect(&t.arena, translate, &t, error);
    if (status == INGOT_OK)
        status = compile_module(d, &t, info, kernel, error);
    ig_arena_free(&t.arena);
    return status;
}

void vk_kernel_destroy(ig_device *device, ig_kernel *kernel)
{
    vk_device *d = vk_device_of(device);
    if (!kernel)
        return;
    d->vk.DestroyPipeline(d->handle, ((vk_kernel *)kernel)->pipeline, NULL);
    free(((vk_kernel *)kernel)->insts);
    free(kernel);
}

/* ---- A batch ---- */

typedef struct batch {
    vk_device *device;
    const kir_kernel *const *code;
    ig_kernel **kernels;
    ig_cancel_scope *cancel;
    atomic_bool has_failed;
    ingot_error error; /* written by the task that fails first */
} batch;

static void compile_one(void *context, size_t task, size_t worker)
{
    (void)worker;
    batch *b = context;
    b->kernels[task] = NULL;
    if (atomic_load(&b->has_failed))
        return;
    ingot_error error;
    vk_kernel *kernel = calloc(1, sizeof *kernel);
    b->kernels[task] = (ig_kernel *)kernel;
    ingot_status status = kernel ? ig_check_scope(b->cancel, &error) : ig_out_of_memory(&error);
    if (status == INGOT_OK)
        status = create_pipeline(b->device, b->code[task], kernel, &error);
    if (status != INGOT_OK && !atomic_exchange(&b->has_failed, true))
        b->error = error;
    ig_progress_add(b->cancel, 1);
}

ingot_status vk_compile(ig_device *device, const kir_kernel *const *code, size_t count,
                        ig_kernel **kernels, ingot_error *error)
{
    batch b = {.device = vk_device_of(device),
               .code = code,
               .kernels = kernels,
               .cancel = ig_cancel_current()};
    ig_pool_run(b.device->pool, count, compile_one, &b);
    ig_cache_tidy(b.device->cache);
    if (!atomic_load(&b.has_failed))
        return INGOT_OK;
    for (size_t i = 0; i < count; i++) {
        vk_kernel_destroy(device, kernels[i]);
        kernels[i] = NULL;
    }
    return ig_fail(error, b.error.status, "%s", b.error.message);
}
