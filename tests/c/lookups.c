// Prints what a program can learn from the dynamic loader, with no driver and then with the library
// that its argument names. Built with -DOLD_DRIVER, it is a driver that has hardly any functions.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>

#ifdef OLD_DRIVER
int cuMemAlloc_v2(void) { return 123; }
int cuLaunchKernel(void) { return 124; }
#else
static void look(void *handle, const char *name) {
    void *found = dlsym(handle, name);
    printf("%s: found %d, error %d\n", name, found != NULL, dlerror() != NULL);
}

static int entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

int main(int count, char **arguments) {
    const char *names[] = {"puts", "cuInit", "cuMemAlloc_v2", "cuGraphLaunch", "cudnnCreate", "nvmlDeviceGetMemoryInfo"};
    void *program = dlopen(NULL, RTLD_NOW), *other = dlopen("libm.so.6", RTLD_NOW);
    printf("error at the start %d\n", dlerror() != NULL);
    for (int i = 0; i < 6; i++) {
        look(RTLD_DEFAULT, names[i]);
        look(program, names[i]);
        look(other, names[i]);
    }
    printf("driver loaded %d\n", dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != NULL);

    void *driver = dlopen(arguments[count - 1], RTLD_NOW | RTLD_GLOBAL);
    for (int i = 0; i < 6; i++) {
        look(driver, names[i]);
        look(RTLD_DEFAULT, names[i]);
    }
    long pointer;
    printf("%d\n", ((int (*)())dlsym(driver, "cuMemAlloc_v2"))(&pointer, 4096L));
    printf("%d\n", ((int (*)())dlsym(driver, "cuLaunchKernel"))(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    printf("threads %d, descriptors %d\n", entries("/proc/self/task"), entries("/proc/self/fd"));
    return 0;
}
#endif
