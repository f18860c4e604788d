"""As exchanges.F90, and then with objects."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
received, total = array("i", [0] * 10), array("i", [0])
request = world.Irecv(received, MPI.ANY_SOURCE, 3)
world.Send(array("i", [world.rank] * 10), (world.rank + 1) % 3, 3)
request.Wait()
world.Allreduce(array("i", [world.rank]), total)
assert (total[0], received[9]) == (3, (world.rank + 2) % 3)
assert world.allgather("x" * world.rank) == ["", "x", "xx"]
