/* Waits as on a dead file server, deaf to SIGSTOP, until the file `go` is there. */
#include <fcntl.h>
#include <unistd.h>

int main(void) {
    if (!vfork()) {
        creat("started", 0666);
        while (access("go", F_OK))
            usleep(20000);
        _exit(0);
    }
    return 0;
}
