/* Ranks 0 and 1 each wait to receive first. Rank 3 frees them once the file `go` is there. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static void mpi_swap(int rank) {
    int value;
    if (rank == 0)
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* first */
    else
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* second */
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    nice(19); /* Waiting ranks spin. */
    FILE *ledger = fopen("started", "a");
    fprintf(ledger, "%d\n", rank);
    fclose(ledger);
    if (rank < 2)
        mpi_swap(rank);
    if (rank == 3) {
        while (access("go", F_OK))
            usleep(100000);
        for (int peer = 0; peer < 2; peer++)
            MPI_Send(&rank, 1, MPI_INT, peer, peer, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD); /* third */
    MPI_Finalize();
    return 0;
}
