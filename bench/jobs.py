"""Sets up and runs Debian's LAMMPS and GROMACS, for the benchmarks and the checks."""

import re

from harness import Harness, Word

LAUNCHERS: dict[str, list[Word]] = {
    "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo"],
    "mpich": ["mpirun.mpich", "-iface", "lo"],
}

#: The liquid fills three quarters of its box, so one rank has twice the atoms of the other.
LIQUID = """
units lj
processors 2 1 1
boundary f p p
lattice fcc 0.8442
region box block 0 24 0 12 0 12
region filled block 1 18 0 12 0 12
create_box 1 box
create_atoms 1 region filled
mass 1 1.0
velocity all create 1.0 1
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
neigh_modify every 20 delay 0 check no
fix walls all wall/reflect xlo EDGE xhi EDGE
fix move all nve
timer ${timer}
run 1000
"""
WATER = '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n[ system ]\nwater\n[ molecules ]\n'


def on_ranks(
    harness: Harness, ranks: int, command: list[Word], recording: str = "", mpi: str = "openmpi"
) -> list[Word]:
    binding = ["-bind-to", "none" if "-ntomp" in command and command[command.index("-ntomp") + 1] != "1" else "core"]
    recorder: list[Word] = [harness.lanescope, "record", "--force", "-qo", recording, "--"] if recording else []
    return [*LAUNCHERS[mpi], "-n", str(ranks), *binding, *recorder, *command]


def lammps(harness: Harness, timer: str = "nosync") -> list[Word]:
    (harness.scratch / "liquid.in").write_text(LIQUID)
    return ["lmp", "-var", "timer", timer, "-in", "liquid.in"]


def gromacs(harness: Harness, threads: int) -> list[Word]:
    """With threads it runs on LLVM's OpenMP, which is the one that has OMPT."""
    if not (harness.scratch / "topol.tpr").exists():
        (harness.scratch / "topol.top").write_text(WATER)
        (harness.scratch / "grompp.mdp").write_text("nsteps=1000\ndt=0.001\ncoulombtype=reaction-field\n")
        harness.run(["gmx", "solvate", "-cs", "spc216", "-box", "5", "-p", "topol.top", "-o", "conf.gro"]).checked()
        harness.run(["gmx", "grompp", "-maxwarn", "3"]).checked()
    runtime: list[Word] = ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD libomp.so.5" exec "$@"', "sh"] if threads > 1 else []
    return [*runtime, "gmx_mpi", "-nobackup", "mdrun", "-ntomp", str(threads), "-dlb", "no"]


def figure(text: str, pattern: str) -> float:
    """`#` stands for the number."""
    found = re.search(pattern.replace("#", r"([\d.]+)"), text)
    if not found:
        raise RuntimeError(f"no {pattern} in {text[-2000:]}")
    return float(found[1])
