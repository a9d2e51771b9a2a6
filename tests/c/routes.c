// Finds the driver by the route that its argument names, prints the card's size and the answer to an
// allocation of 3 GiB, and then keeps the GPU busy for ever. Built with -DLINKED it links the driver.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int (*Function)();
static const char *route;
static void *library;

static int is(const char *name) { return strcmp(route, name) == 0; }

Function resolved(const char *name) {
    Function resolve = (Function)dlsym(library, is("resolver-v1") ? "cuGetProcAddress" : "cuGetProcAddress_v2");
    uint64_t flags = is("resolver-per-thread") ? 2 : 0;
    Function found = NULL;
    // As libcudart does, take the resolver from the resolver.
    if (is("resolver-again")) resolve("cuGetProcAddress", &resolve, 12000, flags, NULL);
    resolve(name, &found, is("resolver-v1") ? 11030 : 12000, flags, NULL);
    return found;
}

#ifdef LINKED
#define FIND(name, suffix) ({ extern int name##suffix(); (Function)name##suffix; })
#else
#define FIND(name, suffix) \
    (strncmp(route, "resolver", 8) == 0 ? resolved(#name) : (Function)dlsym(library, #name #suffix))
#endif

int drive(void) {
    void *context, *module, *burn;
    size_t free, total;
    uint64_t pointer, nanoseconds = 500000;
    void *params[] = {&nanoseconds};

    int failed = FIND(cuInit, )(0) || FIND(cuDevicePrimaryCtxRetain, )(&context, 0) ||
                 FIND(cuCtxSetCurrent, )(context) || FIND(cuModuleLoadData, )(&module, getenv("PTX")) ||
                 FIND(cuModuleGetFunction, )(&burn, module, "burn") || FIND(cuMemGetInfo, _v2)(&free, &total);
    if (failed) return 1;
    printf("%zu %d\n", total >> 20, FIND(cuMemAlloc, _v2)(&pointer, (size_t)3 << 30));
    fflush(stdout);

    Function launch = FIND(cuLaunchKernel, );
    while (launch(burn, 1, 1, 1, 1, 1, 1, 0, NULL, params, NULL) == 0) {}
    return 1;
}

int main(int count, char **arguments) {
    route = arguments[1];
    if (is("linked")) return drive();
    if (is("plugin") || is("deep-plugin")) {
        void *plugin = dlopen(arguments[count - 1], RTLD_NOW | (is("plugin") ? 0 : RTLD_DEEPBIND));
        return ((Function)dlsym(plugin, "drive"))();
    }
    const char *name = is("path") ? arguments[count - 1] : is("unversioned") ? "libcuda.so" : "libcuda.so.1";
    library = dlopen(name, RTLD_NOW | (is("default") || is("next") ? RTLD_GLOBAL : RTLD_LOCAL));
    if (is("default")) library = RTLD_DEFAULT;
    if (is("next")) library = RTLD_NEXT;
    return drive();
}
