// Another preloaded library, as a profiler might be. It wraps a function of libc and one of the
// driver, and with -DDLSYM it hooks dlsym as well.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef void *(*Dlsym)(void *, const char *);

static Dlsym next_dlsym(void) {
#ifdef DLSYM
    Dlsym glibc = (Dlsym)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    return (Dlsym)glibc(RTLD_NEXT, "dlsym");
#else
    return dlsym;
#endif
}

// RTLD_NEXT must mean "after this library". If it meant "after the shim", this would call itself.
int fflush(FILE *file) { return ((int (*)(FILE *))next_dlsym()(RTLD_NEXT, "fflush"))(file); }

int cuMemAlloc_v2(uint64_t *pointer, size_t bytes) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *next = next_dlsym()(RTLD_NEXT, "cuMemAlloc_v2");
    if (!next) next = next_dlsym()(driver, "cuMemAlloc_v2");
    printf("interposed\n");
    return ((int (*)(uint64_t *, size_t))next)(pointer, bytes);
}

#ifdef DLSYM
void *dlsym(void *handle, const char *name) {
    static int (*const own)(uint64_t *, size_t) = cuMemAlloc_v2;
    return strcmp(name, "cuMemAlloc_v2") == 0 ? (void *)own : next_dlsym()(handle, name);
}
#endif
