// Usage: crowd COUNT. That many processes make a CUDA context at the same moment, and keep it until
// the input closes. It prints the seconds until the last had one.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **args) {
    int go[2], done[2];
    char byte = 0;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
    if (count != 2 || !driver || pipe(go) || pipe(done)) return 2;
    int (*init)(unsigned) = dlsym(driver, "cuInit");
    int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");

    for (int i = 0; i < atoi(args[1]); i++) {
        if (fork() != 0) continue;
        close(go[1]);
        byte = read(go[0], &byte, 1) != 0 || init(0) || retain(&context, 0);
        return write(done[1], &byte, 1) != 1 || read(0, &byte, 1) < 0;
    }
    double began = now();
    close(go[1]);
    for (int i = 0; i < atoi(args[1]); i++) {
        if (read(done[0], &byte, 1) != 1 || byte != 0) return 1;
    }
    printf("%.3f\n", now() - began);
    fflush(stdout);
    return read(0, &byte, 1) < 0;
}
