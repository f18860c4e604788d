//! What is recorded of MPI's calls: see `programs/exchanges.c`.

use lanescope_testkit::{compiler, has_program, succeed, tool, workspace};
use serde_json::json;

use super::{DELAYS, Mpi, column, why};
use crate::harness::{Lab, assert_whole, named, source, sum};

fn with_scenes() -> impl Iterator<Item = Mpi> {
    Mpi::each().inspect(|mpi| mpi.build("mpicc", &source("programs/exchanges.c"), &[]))
}

#[test]
fn the_ring_has_its_counts_and_its_straggler_whichever_command_is_outside() {
    for mpi in Mpi::each() {
        mpi.build("mpicc", &workspace().join("workloads/cpu/ring.c"), &[]);
        for words in
            ["$RUN -n 4 $LANESCOPE record -o out --force", "$LANESCOPE record -o out --force -- $RUN -n 4"]
        {
            let output = succeed(&mut mpi.shell(&format!("{words} ./program 30 2 2>&1")));
            assert_eq!(
                ["check=ok", "Over 4 ranks"].map(|part| output.matches(part).count()),
                [4, 1],
                "{output}"
            );
            let report = mpi.lab.report("out");
            assert_whole(&report);
            let calls = ["MPI_Sendrecv", "MPI_Allreduce"].map(|name| named(&report["calls"], name));
            assert_eq!(
                json!(calls.map(|it| [&it["count"], &it["bytes"]])),
                json!([[120, 120 * 8192], [124, 120 * 4 + 4 * 12]])
            );
            assert_eq!(column(&report["ranks"], "sent_bytes"), json!([245_760; 4].to_vec()));
            assert_eq!(column(&report["traffic"], "to"), json!([1, 2, 3, 0]));
            assert_eq!(named(&report["spread"], "compute")["max_rank"], 2);

            let why = why(&mpi.lab, "out");
            assert_eq!(sum(&why["critical_path"], "ns"), why["path_ns"]);
            assert_eq!([&why["straggler_rank"], &why["ranks"][0]["rank"]], [2, 2], "{why}");
        }
    }
}

#[test]
fn each_way_to_send_and_receive_has_its_peer_and_its_bytes() {
    for mpi in with_scenes() {
        mpi.record("./program pairs");
        let sides = |kind| {
            let query = format!(
                "select tag, bytes / 4, count(*), rank, peer from messages where kind = '{kind}' group by 1, 2, 4, 5"
            );
            mpi.lab.sql("out", &query)
        };
        let expected = |rank, peer| {
            json!(Vec::from_iter(
                (1..).zip([1, 1, 1, 1, 1, 1, 1, 1, 2, 12]).map(|(tag, count)| [tag, tag, count, rank, peer])
            ))
        };
        assert_eq!([sides("send"), sides("receive")], [expected(0, 2), expected(2, 0)], "{}", mpi.name);
        let delays = mpi.lab.sql("out", DELAYS);
        assert!(delays[0][0] == 22 && delays[0][1].as_i64() > Some(0), "{delays}");
        let query = "select distinct members, number from messages m join communicators c on c.id = communicator where tag in (7, 8)";
        assert_eq!(mpi.lab.sql("out", query), json!([["2,1,0", 0], ["2,1,0", 1]]));
        let query = "select count(*) filter (where name = 'MPI_Test'), count(*) filter (where status != 0) from calls";
        assert_eq!(mpi.lab.sql("out", query), json!([[1, 1]]));
        succeed(&mut mpi.lab.lanescope("export out --format perfetto -o trace.pftrace"));
    }
}

#[test]
fn collectives_and_files_have_each_ranks_own_bytes() {
    for mpi in with_scenes() {
        mpi.record("./program together");
        let query = "select substr(name, 5), group_concat(bytes / 4, '' order by rank), max(peer), count(distinct sequence) \
                     from messages where bytes >= 0 group by name order by min(start_ns)";
        let expected = json!([
            ["Barrier", "000000", null, 2],
            ["Bcast", "222", 1, 1],
            ["Reduce", "333", 2, 1],
            ["Iallreduce", "444", null, 1],
            ["Allgather", "555", null, 1],
            ["Alltoall", "666", null, 1],
            ["Alltoallv", "666", null, 1],
            ["Scatterv", "123", 0, 1],
            ["Gatherv", "123", 0, 1],
            ["File_write_at_all", "888", null, 0],
            ["File_read_at", "707070", null, 0]
        ]);
        assert_eq!(mpi.lab.sql("out", query), expected, "{}", mpi.name);
    }
}

fn assert_passes_ten_integers_on(mpi: &Mpi, file: &str) {
    let report = mpi.lab.report("out");
    assert_eq!(column(&report["traffic"], "bytes"), json!([40, 40, 40]), "{} {file}", mpi.name);
    assert_eq!(column(&report["ranks"], "received_bytes"), json!([40, 40, 40]));
    let calls = ["MPI_Send", "MPI_Wait", "MPI_Allreduce"].map(|name| &named(&report["calls"], name)["count"]);
    assert_eq!(calls, [3, 3, 3]);
    let waits = report["waits"].as_array().unwrap();
    assert!(
        waits
            .iter()
            .any(|it| it["kind"] == "MPI" && it["file"].as_str().is_some_and(|it| it.ends_with(file))),
        "{waits:?}"
    );
}

#[test]
fn fortran_with_either_module() {
    for mpi in Mpi::each().filter(|_| has_program("gfortran")) {
        for flag in ["-DOLD", "-DMODERN"] {
            mpi.build("mpif90", &source("programs/exchanges.F90"), &[flag]);
            mpi.record("./program");
            assert_passes_ten_integers_on(&mpi, "exchanges.F90");
        }
    }
}

#[test]
fn mpi4py() {
    let Some(site) = tool("mpi4py") else { return };
    for mpi in Mpi::each() {
        // Debian gives MPICH's library a name of its own.
        let real = succeed(compiler().arg("-print-file-name=libmpich.so.12"));
        std::os::unix::fs::symlink(real.trim(), mpi.lab.path("libmpi.so.12")).unwrap();
        let (site, script) = (site.display(), source("programs/exchanges.py"));
        let variables = format!("PYTHONPATH={site} LD_LIBRARY_PATH=. MPI4PY_MPIABI={}", mpi.name);
        mpi.record(&format!("env {variables} python3 {}", script.display()));
        assert_passes_ten_integers_on(&mpi, "exchanges.py");
        assert_eq!(named(&mpi.lab.report("out")["calls"], "MPI_Allgatherv")["count"], 3);
    }
}

#[test]
fn messages_after_one_ranks_pause_still_find_each_other() {
    for mpi in with_scenes().take(1) {
        mpi.record("./program paused");
        let delays = mpi.lab.sql("out", DELAYS);
        assert!(delays[0][0] == 400 && delays[0][1].as_i64() > Some(0), "{delays}");
    }
}

#[test]
fn when_one_rank_is_killed_all_keep_their_data() {
    for mpi in with_scenes() {
        assert!(
            !mpi.shell("$RUN -n 3 $LANESCOPE record -o out ./program killed")
                .output()
                .unwrap()
                .status
                .success()
        );
        crate::harness::wait_until(|| mpi.lab.report("out")["complete"] == true);
        let report = mpi.lab.report("out");
        assert_eq!(report["ranks"][1]["signal"], 9);
        assert_eq!(column(&report["traffic"], "count"), json!([100, 100, 100]));
        assert_eq!(named(&report["calls"], "MPI_Recv")["unfinished"], 2);
    }
}

#[test]
fn no_message_arrives_before_it_was_sent_on_hosts_whose_clocks_disagree() {
    for mpi in with_scenes() {
        let Some(_) = mpi.lab.in_namespaces(&["--uts", "--time"], "") else { return };
        let shim = "#include <sys/syscall.h>\n#include <time.h>\n#include <unistd.h>\nint clock_gettime(clockid_t id, struct timespec *at) {\n\
                    int status = syscall(SYS_clock_gettime, id, at); at->tv_sec -= 3 * (id == CLOCK_REALTIME); return status; }";
        mpi.lab.write("late.c", shim);
        succeed(mpi.lab.command("cc").args(["-shared", "-fPIC", "late.c", "-o", "late.so"]));
        // The program keeps the host's name, so that MPI goes on using shared memory.
        mpi.lab.write("elsewhere", "own=$(hostname); hostname other; LD_PRELOAD=./late.so exec $LANESCOPE record -qo out sh -c \"hostname $own; ./program chatter\"");
        let as_root = if succeed(mpi.lab.command("id").arg("-u")).trim() == "0" {
            ""
        } else {
            "--map-current-user --keep-caps"
        };
        let other = format!("unshare {as_root} --uts --time --monotonic 1000 --fork sh elsewhere");
        succeed(
            &mut mpi.shell(&format!("$RUN -n 2 $LANESCOPE record -qo out ./program chatter : -n 1 {other}")),
        );
        let (delays, clocks) = (mpi.lab.sql("out", DELAYS), &why(&mpi.lab, "out")["clocks"]);
        assert!(delays[0][0] == 300 && delays[0][1].as_i64() >= Some(0), "{delays}");
        let other = clocks.as_array().unwrap().iter().find(|it| it["host"] == "other").unwrap();
        // A long run on a busy machine may be given a drift that it does not have.
        let slack_ns = other["drift_ppm"].as_f64().unwrap().abs()
            * mpi.lab.report("out")["duration_ns"].as_f64().unwrap()
            / 1e6;
        let off_ns = (other["offset_ns"].as_f64().unwrap() + 1e12).abs();
        assert!(
            off_ns <= other["error_ns"].as_f64().unwrap() + slack_ns + 1_000.0 && off_ns < 1e8,
            "{clocks}"
        );
    }
}

#[test]
fn each_module_keeps_the_stub_that_it_was_linked_with() {
    let lab = Lab::new();
    lab.write("module.c", "int MPI_Barrier(int); int run(void) { return 1 + MPI_Barrier(0); }");
    for number in ["1", "2"] {
        lab.write("stub.c", format!("int MPI_Barrier(int unused) {{ return {number}0; }}"));
        let script = format!(
            "cc -shared -fPIC stub.c -o stub{number}.so; cc -shared -fPIC module.c ./stub{number}.so -o module{number}.so"
        );
        succeed(lab.command("sh").args(["-ec", &script]));
    }
    lab.write("both.py", "import ctypes\nprint([module.run() for module in map(ctypes.CDLL, ['./module1.so', './module2.so'])])");
    let (output, report) = lab.record("python3 both.py");
    assert_eq!((output.trim(), &report["calls"]), ("[11, 21]", &json!([])));
}
