/* No MPI. It counts until `stop` is set. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    volatile int stop = argc > 1;
    static int big[100000] = {[99999] = 5};
    for (int n = 1; n < argc; n++)
        printf("<%s>\n", argv[n]);
    printf("%s in %s\n", getenv("GREETING"), getcwd(NULL, 0));
    for (int count = 0; !stop; count++)
        usleep(1000); /* counts */
    return big[99999]; /* returns */
}
