/* Sums the ranks' numbers once the file `go` is there. `ranks HOW N` has rank N die instead. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum;
    char host[256];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    gethostname(host, sizeof host);
    FILE *ledger = fopen("started", "a");
    fprintf(ledger, "%s %s %d\n", host, getenv("PACKHORSE_NODE"), getuid());
    fclose(ledger);
    MPI_Barrier(MPI_COMM_WORLD);

    while (access("go", F_OK))
        usleep(20000);
    if (argc > 2 && rank == atoi(argv[2])) {
        if (!strcmp(argv[1], "kill"))
            raise(SIGKILL);
        exit(7);
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == size - 1) {
        printf("sum %d of %d\n", sum, size);
        fclose(fopen("summed", "w"));
    }
    MPI_Finalize();
    return 0;
}
