// Launches kernels, and makes no query and records no event of its own.
//   launcher N        launches N kernels of 5 µs, and waits for them
//   launcher streams  creates a stream, launches 20 µs in it and destroys it, for ever
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

extern int cuInit(unsigned flags);
extern int cuDevicePrimaryCtxRetain(void **context, int device);
extern int cuCtxSetCurrent(void *context);
extern int cuCtxSynchronize(void);
extern int cuModuleLoadData(void **module, const void *image);
extern int cuModuleGetFunction(void **function, void *module, const char *name);
extern int cuStreamCreate(void **stream, unsigned flags);
extern int cuStreamDestroy_v2(void *stream);
extern int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned shared, void *stream, void **params, void **extra);

enum { NON_BLOCKING = 1 };

static int launch(void *burn, void *stream, uint64_t nanoseconds) {
    void *params[] = {&nanoseconds};
    return cuLaunchKernel(burn, 1, 1, 1, 1, 1, 1, 0, stream, params, NULL);
}

int main(int count, char **arguments) {
    void *context, *module, *burn, *stream;
    int failed = count != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
                 cuModuleLoadData(&module, getenv("PTX")) || cuModuleGetFunction(&burn, module, "burn");
    if (failed) return 1;

    if (strcmp(arguments[1], "streams") == 0) {
        while (!cuStreamCreate(&stream, NON_BLOCKING) && !launch(burn, stream, 20000) && !cuStreamDestroy_v2(stream)) {}
        return 1;
    }
    for (long left = atol(arguments[1]); left > 0; left--) {
        if (launch(burn, NULL, 5000)) return 1;
    }
    return cuCtxSynchronize() != 0;
}
