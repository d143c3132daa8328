#include <mpi.h>
#include <string>
#include <vector>

class Shape {
  public:
    std::string name;
    std::vector<int> sides;
};

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    Shape shape{"säge", {3, 4, 5 + rank}};
    MPI_Finalize(); /* made */
}
