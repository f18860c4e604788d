! Each of three ranks passes ten integers on, and they sum one. MODERN chooses Fortran 2008's module.
program exchanges
#ifdef MODERN
  use mpi_f08
  type(MPI_Request) :: request
#else
  use mpi
  integer :: request
#endif
  integer :: rank, total, error, sent(10), received(10)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  sent = rank
  call MPI_Irecv(received, 10, MPI_INTEGER, MPI_ANY_SOURCE, 3, MPI_COMM_WORLD, request, error)
  call MPI_Send(sent, 10, MPI_INTEGER, mod(rank + 1, 3), 3, MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
  if (total /= 3 .or. received(10) /= mod(rank + 2, 3)) stop 1
end program
