"""Checks --instrument on real programs against callgrind, and `causal` against a program whose gains are known.

It needs Debian's sqlite3, cppcheck and valgrind, and two idle cores.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from harness import ROOT, WORKLOADS, Harness, Word, check_on_gpu, expect

QUERIES = """
create table t(a integer primary key, b text, c real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 5000)
  insert into t select i, printf('%x', i * 2654435761 % 1000003), i / 7.0 from n;
create index by_b on t(b);
select count(*), sum(c), max(b) from t where b like '%a%';
select x.a % 5, group_concat(distinct substr(y.b, 1, 1)) from t x join t y on y.a = x.a / 2 group by 1;
select json_extract(json_object('k', b), '$.k'), rank() over (order by c desc) from t limit 3;
"""
#: cppcheck throws an exception for each.
WRONG_SOURCES = ["int f() { if (1 { } }", "void g() { int a[2]; a[2] = 0; switch }", "struct { int x = ; };"]
GAINS = {"produce": 0.375, "consume": 0.375, "finish": 0.25, "decoy": 0.0}
MOST_ERROR, MOST_SECONDS = 0.08, 60


def runs_by_address(profile: str) -> Counter[tuple[str, int]]:
    """How often each instruction ran. callgrind's own count of calls misses tail calls in stripped code."""
    runs, library = Counter[tuple[str, int]](), ""
    for name, address, count in re.findall(r"^(?:ob=(.*)|calls=.*\n.*|(0x\w+) \S+ (\d+))", profile, re.MULTILINE):
        library = name or library
        runs[library, int(address or "0", 16)] += int(count or 0)
    return runs


class Checks(Harness):
    def beside_callgrind(self, command: list[Word], own: str, least_share: float) -> str:
        """Only its `own` modules are compared, as some of the system's code runs before lanescope is loaded."""
        bare, traced = self.run(command), self.record("traced", command, "-q", "--instrument=.")
        expect("status and output", [traced.status, traced.output], [bare.status, bare.output])
        report = self.report("traced")
        expect(f"lost, with {report['warnings']}", report["lost_records"], 0)
        flags = ["--callgrind-out-file=grind", "--dump-instr=yes", "--compress-pos=no", "--compress-strings=no"]
        self.run(["valgrind", "--tool=callgrind", "--skip-plt=no", *flags, *command])
        theirs = runs_by_address((self.scratch / "grind").read_text())
        patched = [row for row in report["instrumented"] if row["calls"] is not None]
        pairs = [
            (row, theirs[str(Path(row["module"]).resolve()), row["address"]]) for row in patched if own in row["module"]
        ]
        ran = [(row["name"], row["calls"], count) for row, count in pairs if row["calls"] or count]
        different = [row for row in ran if row[1] != row[2]]
        told = (
            f"{len(patched):,} of {len(report['instrumented']):,} functions patched; "
            f"{len(ran) - len(different):,} of the {len(ran):,} that ran have callgrind's count"
        )
        expect(f"{told}; not {different[:40]}", len(different) <= (1 - least_share) * len(ran), True)
        return f"{told}; not {different[:20]}"

    def sqlite(self) -> str:
        return self.beside_callgrind(["sqlite3", "-init", "/dev/null", ":memory:", QUERIES], "sqlite", 1)

    def cppcheck(self) -> str:
        sources: list[Word] = [ROOT / "workloads/cpu/calls.c"]
        for number, text in enumerate(WRONG_SOURCES):
            sources.append(f"{number}.cpp")
            (self.scratch / f"{number}.cpp").write_text(text)
        # It has trees that are ordered by address.
        told = self.beside_callgrind(["cppcheck", "--quiet", *sources], "cppcheck", 0.99)
        query = "select count(*) n from calls where status = 1"
        (left,) = json.loads(self.run([self.lanescope, "sql", "traced", query, "--json"]).checked().output)
        expect("exceptions left calls", left["n"] >= len(WRONG_SOURCES), True)
        return f"{left['n']} left by exceptions; {told}"

    def causal(self) -> str:
        self.run(["cc", "-O2", "-pthread", WORKLOADS / "cpu/pipeline.c", "-o", "pipeline"]).checked()
        run = self.run([self.lanescope, "causal", "--json", "./pipeline"]).checked()
        found = {row["name"]: row for row in json.loads(run.output[run.output.index("{") :])["functions"]}
        self.record("recording", ["./pipeline"], "-q").checked()
        whys = {name: self.why("recording", f"--speedup=^{name}$=2") for name in GAINS}
        predicted = {name: 2 * (1 - why["predicted_ns"] / why["unprofiled_ns"]) for name, why in whys.items()}
        told = f"{run.wall_s:.0f} s; " + "; ".join(
            f"{name} {row['gain']:.3f} ({row['low']:.3f} to {row['high']:.3f}), why {predicted[name]:.3f}"
            for name, row in found.items()
        )
        for name, truth in GAINS.items():
            gain, low, high = (found[name][key] for key in ["gain", "low", "high"])
            verdicts = [
                abs(gain - truth) <= MOST_ERROR,
                low <= truth <= high,
                abs(gain - predicted[name]) <= MOST_ERROR,
            ]
            expect(f"{name} is near, covered, and as `why` says, in {told}", verdicts, [True] * 3)
        expect(f"in time, in {told}", run.wall_s <= MOST_SECONDS, True)
        return told


if __name__ == "__main__":
    sys.exit(check_on_gpu(__doc__, Checks, [Checks.sqlite, Checks.cppcheck, Checks.causal], []))
