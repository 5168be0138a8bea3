/* An application that has Metal objects of its own. It keeps them until it ends. */
#ifndef TESTS_UNIT_METAL_APP_H
#define TESTS_UNIT_METAL_APP_H

#include "devices/metal/framework.h"
#include "gpu.h"

typedef struct metal_app {
    ig_mtl_api mtl;
    void *pool;
    ig_objc gpu, queue, owned[16];
    size_t owned_count;
} metal_app;

static inline ig_objc app_keep(metal_app *app, ig_objc object)
{
    assert_non_null(object);
    return app->owned[app->owned_count++] = object;
}

static inline void app_start(metal_app *app)
{
    const ig_mtl_api *mtl = &app->mtl;
    *app = (metal_app){0};
    assert_int_equal(ig_mtl_load(&app->mtl, NULL), INGOT_OK);
    app->pool = mtl->push_pool();
    app->gpu = IG_SEND(mtl, app_keep(app, mtl->copy_all_devices()), object_at, 0);
    app->queue = app_keep(app, IG_SEND(mtl, app->gpu, new_queue));
}

static inline void app_end(metal_app *app)
{
    while (app->owned_count > 0)
        app->mtl.release(app->owned[--app->owned_count]);
    app->mtl.pop_pool(app->pool);
}

static inline ig_objc app_buffer(metal_app *app, uint64_t bytes, uint64_t options)
{
    return app_keep(app, IG_SEND(&app->mtl, app->gpu, new_buffer, bytes, options));
}

static inline ig_objc app_texture(metal_app *app, uint64_t format, uint64_t width, uint64_t height)
{
    const ig_mtl_api *mtl = &app->mtl;
    ig_objc descriptor =
        app_keep(app, IG_SEND(mtl, mtl->find_class("MTLTextureDescriptor"), create));
    IG_SEND(mtl, descriptor, set_texture_type, MTLTextureType2D);
    IG_SEND(mtl, descriptor, set_pixel_format, format);
    IG_SEND(mtl, descriptor, set_width, width);
    IG_SEND(mtl, descriptor, set_height, height);
    IG_SEND(mtl, descriptor, set_array_length, 1);
    IG_SEND(mtl, descriptor, set_storage_mode, MTLStorageModePrivate);
    return app_keep(app, IG_SEND(mtl, app->gpu, new_texture, descriptor));
}

static inline void assert_refusal(ingot_status status, const ingot_error *error, const char *reason)
{
    assert_int_not_equal(status, INGOT_OK);
    if (!strstr(error->message, reason))
        fail_msg("expected \"%s\" in \"%s\"", reason, error->message);
}

#endif
