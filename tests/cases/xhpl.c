/* Stands in for a site's xhpl, which no package has. It solves nothing: it reads HPL.dat, checks
   that the grid is its MPI job, and answers in HPL's words. The node in FAULTY gets it wrong. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, size, value[13], wrong;
    char line[256];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0) {
        FILE *input = fopen("HPL.dat", "r");
        for (int number = 1; number <= 12; number++)
            value[number] = atoi(fgets(line, sizeof line, input));
        if (value[11] * value[12] != size) MPI_Abort(MPI_COMM_WORLD, 1);
        wrong = !strcmp(getenv("PACKHORSE_NODE"), getenv("FAULTY"));
        printf("WR11C2R4 %d %d %d %d 0.01 %.4e\n", value[6], value[8], value[11], value[12],
               wrong ? 1000.0 : size);
        printf("||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)= 1 ...... %s\n",
               wrong ? "FAILED" : "PASSED");
    }
    MPI_Finalize();
}
