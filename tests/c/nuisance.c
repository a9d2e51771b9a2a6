// A client that misbehaves on the socket that it is given, says "ready", and goes on until it is killed.
//   nuisance SOCKET hold COUNT      opens that many gRPC connections, and asks nothing
//   nuisance SOCKET ring UUID       joins a GPU, and asks for attention until it is cut off
//   nuisance SOCKET scribble UUID   joins a GPU, and writes noise over its page
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int dial(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0) exit(1);
    return fd;
}

// Gives the page's descriptor.
static int join(int fd, const char *uuid) {
    char hello[64] = "gpool\0\x2c\0\x08\x02\x12\x28", answer[512];
    memcpy(hello + 12, uuid, 40);
    send(fd, hello, 52, 0);
    struct {
        struct cmsghdr header;
        int page;
    } rights = {.page = -1};
    struct iovec data = {answer, sizeof answer};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    if (recvmsg(fd, &message, 0) <= 0 || rights.page < 0) exit(1);
    return rights.page;
}

static void say(const char *line) {
    puts(line);
    fflush(stdout);
}

int main(int count, char **args) {
    if (count != 4) return 2;
    if (strcmp(args[2], "hold") == 0) {
        struct rlimit files;
        getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
        const char preface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0";
        for (int i = 0; i < atoi(args[3]); i++) send(dial(args[1]), preface, sizeof preface, MSG_NOSIGNAL);
        say("ready");
        return pause();
    }
    int fd = dial(args[1]), file = join(fd, args[3]);
    say("ready");
    if (strcmp(args[2], "ring") == 0) {
        while (send(fd, "", 1, MSG_NOSIGNAL) == 1) {}
        say("cut off");
        return pause();
    }
    // The gate, the memory, and the first slots.
    const size_t words = 8192;
    volatile uint64_t *page = mmap(NULL, words * 8, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (uint64_t noise = 1;; usleep(5000)) {
        for (size_t i = 0; i < words; i++) {
            noise = noise * 6364136223846793005u + 1442695040888963407u;
            page[i] = noise;
        }
    }
}
