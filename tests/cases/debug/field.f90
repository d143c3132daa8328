program field
  use mpi
  implicit none
  integer :: rank, failure
  integer, allocatable :: cells(:)
  call MPI_Init(failure)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, failure)
  cells = [1, 2, 3 + rank]
  print '(a, i0)', 'cells ', sum(cells)
  call MPI_Finalize(failure) ! made
end program
