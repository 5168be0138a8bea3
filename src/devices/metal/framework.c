#include "devices/metal/framework.h"

#if defined(__APPLE__)
static const char framework_path[] = "/System/Library/Frameworks/Metal.framework/Metal";
#else
static const char framework_path[] = "libMetal.so";
#endif

ingot_status ig_mtl_load(ig_mtl_api *mtl, ingot_error *error)
{
    /* It is never closed, since Objective-C classes cannot be unloaded. A search in it also covers
     * the libraries that it links, which include the runtime and libdispatch. */
    void *library;
    IG_TRY(ig_library_open(framework_path, "Metal", &library, error));
    ig_sel (*register_name)(const char *);
    const char *missing = NULL;
#define LOAD(function, name)                                           \
    (function) = (__typeof__(function))ig_library_find(library, name); \
    missing = (function) ? missing : (name)
    LOAD(register_name, "sel_registerName");
    LOAD(mtl->send, "objc_msgSend");
    LOAD(mtl->find_class, "objc_getClass");
    LOAD(mtl->retain, "objc_retain");
    LOAD(mtl->release, "objc_release");
    LOAD(mtl->push_pool, "objc_autoreleasePoolPush");
    LOAD(mtl->pop_pool, "objc_autoreleasePoolPop");
    LOAD(mtl->create_data, "dispatch_data_create");
    LOAD(mtl->create_default_device, "MTLCreateSystemDefaultDevice");
#undef LOAD
    if (missing)
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "this system's Metal has no %s", missing);
    mtl->copy_all_devices = (ig_objc(*)(void))ig_library_find(library, "MTLCopyAllDevices");

#define SELECTOR(receiver, name, selector, ...) (selector),
    static const char *const names[] = {IG_MTL_METHODS(SELECTOR)};
#undef SELECTOR
    for (size_t i = 0; i < IG_SEL_COUNT; i++)
        mtl->selectors[i] = register_name(names[i]);
    return INGOT_OK;
}

void ig_mtl_release_in_pool(const ig_mtl_api *mtl, ig_objc object)
{
    void *pool = mtl->push_pool();
    mtl->release(object);
    mtl->pop_pool(pool);
}

ig_objc ig_mtl_string(const ig_mtl_api *mtl, const char *text)
{
    return IG_SEND(mtl, mtl->find_class("NSString"), string_with, text);
}

const char *ig_mtl_text(const ig_mtl_api *mtl, ig_objc string)
{
    const char *text = IG_SEND(mtl, string, characters);
    return text ? text : "";
}

void ig_mtl_explain(const ig_mtl_api *mtl, ig_objc failure, ingot_status status, const char *action,
                    ingot_error *error)
{
    const char *reason = ig_mtl_text(mtl, IG_SEND(mtl, failure, description));
    ig_set_error(error, status, "Metal could not %s: %s", action,
                 *reason ? reason : "it gave no reason");
}
