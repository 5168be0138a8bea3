/* The Metal framework and the Objective-C runtime, opened at run time. */
#ifndef IG_DEVICES_METAL_FRAMEWORK_H
#define IG_DEVICES_METAL_FRAMEWORK_H

#include "base/library.h"
#include "devices/metal/selectors.h"

#define IG_MTL_NUMBER(receiver, name, ...) IG_SEL_##name,
enum { IG_MTL_METHODS(IG_MTL_NUMBER) IG_SEL_COUNT };

#define IG_MTL_PROTOTYPE(receiver, name, selector, result, ...) \
    typedef result (*ig_method_##name)(ig_objc, ig_sel, ##__VA_ARGS__);
IG_MTL_METHODS(IG_MTL_PROTOTYPE)

typedef struct ig_mtl_api {
    ig_symbol send;
    ig_objc (*find_class)(const char *name);
    ig_objc (*retain)(ig_objc); /* both take null */
    void (*release)(ig_objc);
    /* Any call may leave objects in the thread's autorelease pool, and a C program's threads have
     * none. So each driver function that sends a message pushes a pool, and pops it before it
     * returns. */
    void *(*push_pool)(void);
    void (*pop_pool)(void *);
    ig_objc (*create_data)(const void *bytes, size_t size, void *queue, void *destructor);
    ig_objc (*create_default_device)(void);
    ig_objc (*copy_all_devices)(void); /* null before iOS 18 */
    ig_sel selectors[IG_SEL_COUNT];
} ig_mtl_api;

/* objc_msgSend only jumps to the method, so it must be called as the method would be. */
#define IG_SEND(mtl, receiver, name, ...) \
    ((ig_method_##name)(mtl)->send)(receiver, (mtl)->selectors[IG_SEL_##name], ##__VA_ARGS__)
#define IG_RESPONDS(mtl, receiver, name) \
    IG_SEND(mtl, receiver, responds_to, (mtl)->selectors[IG_SEL_##name])

IG_MUST_CHECK ingot_status ig_mtl_load(ig_mtl_api *mtl, ingot_error *error);

/* Releases an object, in a pool of its own. */
void ig_mtl_release_in_pool(const ig_mtl_api *mtl, ig_objc object);
/* The results of these two last as long as the pool. The string is null if the text is not UTF-8.
 */
ig_objc ig_mtl_string(const ig_mtl_api *mtl, const char *text);
const char *ig_mtl_text(const ig_mtl_api *mtl, ig_objc string);
/* Says that Metal could not `action`, and why. The NSError may be null. */
void ig_mtl_explain(const ig_mtl_api *mtl, ig_objc failure, ingot_status status, const char *action,
                    ingot_error *error);
#define ig_mtl_fail(mtl, failure, status, action, error) \
    (ig_mtl_explain(mtl, failure, status, action, error), (status))

#endif
