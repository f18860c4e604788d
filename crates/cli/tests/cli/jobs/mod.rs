//! Jobs of many ranks, under real launchers and runtimes.

pub(crate) mod large;
mod mpi;
mod recorders;
mod runtimes;

use std::path::Path;
use std::process::Command;

use lanescope_testkit::{has_program, succeed};
use serde_json::Value;

use crate::harness::Lab;

/// One of the MPIs, as Debian names its programs, and a folder to work in.
struct Mpi {
    name: &'static str,
    lab: Lab,
}

impl Mpi {
    fn each() -> impl Iterator<Item = Self> {
        let is_there =
            |name: &&str| has_program(&format!("mpirun.{name}")) && has_program(&format!("mpicc.{name}"));
        ["openmpi", "mpich"].into_iter().filter(is_there).map(|name| Self { name, lab: Lab::new() })
    }

    /// As `./program`.
    fn build(&self, compiler: &str, source: &Path, flags: &[&str]) {
        let mut command = self.lab.command(&format!("{compiler}.{}", self.name));
        succeed(command.args(["-O2", "-g", "-o", "program"]).args(flags).arg(source));
    }

    /// A shell's command line, in which `$RUN` is the launcher. The ranks use no network.
    fn shell(&self, script: &str) -> Command {
        let flags = match self.name {
            "openmpi" => {
                "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader"
            }
            _ => "-iface lo",
        };
        let mut command = self.lab.command("sh");
        command
            .env("RUN", format!("mpirun.{} {flags}", self.name))
            .env("UCX_TLS", "self,posix")
            .args(["-c", script]);
        command
    }

    /// Into `out`, with a recorder for each of three ranks.
    fn record(&self, words: &str) {
        succeed(&mut self.shell(&format!("$RUN -n 3 $LANESCOPE record -qo out --force {words}")));
    }
}

fn why(lab: &Lab, words: &str) -> Value {
    serde_json::from_str(&succeed(&mut lab.lanescope(&format!("why --json {words}")))).unwrap()
}

/// One key of each row of a list.
fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// The number of sends that have a receive, and the least time that one took.
const DELAYS: &str = "select count(*), min(r.end_ns - s.start_ns) from messages s join messages r on s.kind = 'send' and \
    r.kind = 'receive' and (s.rank, s.peer, s.tag, s.sequence) = (r.peer, r.rank, r.tag, r.sequence)";
