#include "base/pages.h"

#if defined(_WIN32)
#include <windows.h>

void *ig_pages_reserve(size_t size)
{
    return VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS);
}

void ig_pages_free(void *start, size_t size)
{
    (void)size;
    VirtualFree(start, 0, MEM_RELEASE);
}

bool ig_pages_commit(void *start, size_t size)
{
    return VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE) != NULL;
}

void ig_pages_decommit(void *start, size_t size)
{
    VirtualFree(start, size, MEM_DECOMMIT);
}

#else
#include <sys/mman.h>

void *ig_pages_reserve(size_t size)
{
    void *start = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

void ig_pages_free(void *start, size_t size)
{
    munmap(start, size);
}

bool ig_pages_commit(void *start, size_t size)
{
    if (mprotect(start, size, PROT_READ | PROT_WRITE) != 0)
        return false;
#if defined(MADV_HUGEPAGE)
    /* Huge pages make large ranges faster to fill. It is only advice. */
    if (size >= 4 << 20)
        madvise(start, size, MADV_HUGEPAGE);
#endif
    return true;
}

void ig_pages_decommit(void *start, size_t size)
{
    madvise(start, size, MADV_DONTNEED);
    mprotect(start, size, PROT_NONE);
}
#endif
