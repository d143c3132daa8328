/* Integrates 4 / (1 + x^2) over 0..1. Each rank takes every size-th strip.
 *
 *   mpicc -O2 -o pi pi.c
 *   hpc job submit --wait --numcores 8 mpiexec ./pi
 */
#include <mpi.h>
#include <stdio.h>

#define STRIPS 100000000L

int main(int argc, char **argv) {
    int rank, size;
    double share = 0, pi;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    for (long strip = rank; strip < STRIPS; strip += size) {
        double x = (strip + 0.5) / STRIPS;
        share += 4 / (1 + x * x) / STRIPS;
    }
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("pi = %.8f from %d ranks\n", pi, size);

    MPI_Finalize();
    return 0;
}
