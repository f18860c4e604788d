#include <Kokkos_Core.hpp>
#include <cstdio>

int main(int count, char **words) {
    Kokkos::ScopeGuard guard(count, words);
    Kokkos::View<double *> values("values", 1000);
    double sum = 0;
    Kokkos::Profiling::pushRegion("solve");
    for (int turn = 0; turn < 3; turn++) Kokkos::parallel_for("fill", 1000, KOKKOS_LAMBDA(int at) { values(at) += 1; });
    Kokkos::parallel_reduce("sum", 1000, KOKKOS_LAMBDA(int at, double &part) { part += values(at); }, sum);
    Kokkos::Profiling::popRegion();
    std::printf("sum=%.0f\n", sum);
}
