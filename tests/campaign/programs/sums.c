/* The ranks add up their numbers over and over, for a second or two. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int round = 0; round < 10; round++) {
        MPI_Request request;
        MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
        /* MPI_Wait would spin, and take the CPUs that all the machines share. */
        for (int done = 0; !done; usleep(20000))
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        if (sum != size * (size - 1) / 2)
            MPI_Abort(MPI_COMM_WORLD, 1);
        usleep(50000);
    }
    MPI_Finalize();
    return 0;
}
