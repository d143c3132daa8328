/* `crash`, `abort` and `deadlock` as its argument make it go wrong. Tests find lines by their comments. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

struct point {
    int x, y;
};

static int twice(int value) {
    return 2 * value; /* twice */
}

int main(int argc, char **argv) {
    int rank, size, sum = 0;
    const char *fault = argc > 1 ? argv[1] : "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int mine = 10 * rank + 7;
    struct point corners[2] = {{rank, 1}, {2, size}};
    printf("hello from %d\n", rank);
    mine = twice(mine); /* first */
    if (!strcmp(fault, "crash") && rank == 1) /* second */
        *(volatile int *)0 = corners[0].x; /* crash */
    if (!strcmp(fault, "abort") && rank == 1)
        MPI_Abort(MPI_COMM_WORLD, 3); /* abort */
    if (!strcmp(fault, "deadlock") && rank == 0)
        MPI_Recv(&sum, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* low waits */
    if (!strcmp(fault, "deadlock") && rank == size - 1)
        MPI_Recv(&sum, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* high waits */
    MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* reduce */
    if (rank == 0)
        fprintf(stderr, "sum %d\n", sum); /* sum */
    MPI_Finalize();
    return 0;
}
