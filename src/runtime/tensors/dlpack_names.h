/* DLPack's header, with the names of version 1 where it is too old to have them. */
#ifndef IG_RUNTIME_TENSORS_DLPACK_NAMES_H
#define IG_RUNTIME_TENSORS_DLPACK_NAMES_H

#include <dlpack/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION
#define DLPACK_FLAG_BITMASK_READ_ONLY 1U

typedef struct DLPackVersion {
    uint32_t major, minor;
} DLPackVersion;

struct DLManagedTensorVersioned {
    DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
};
#endif

#ifndef DLPACK_FLAG_BITMASK_IS_COPIED
#define DLPACK_FLAG_BITMASK_IS_COPIED 2U
#endif

/* An enumerator since 0.8, which the preprocessor cannot see. */
enum { IG_DLPACK_BOOL = 6 };

#endif
