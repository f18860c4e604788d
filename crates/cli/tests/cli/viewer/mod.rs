//! `view` and `export --format html`.

mod browser;
mod guards;
mod pictures;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use lanescope_model::rows::{GpuFunction, Instruction, InstructionCount, PcSample, SourceLine};
use serde_json::Value;

use crate::call_tree::made::at;
use crate::harness::Lab;
use crate::why::machine::{Deed, Machine};

const HOSTILE: &str = "</script><img src=x onerror=window.harmed=1>\u{1b}[2J\u{1b}]0;title\u{7}<!--'\"";

/// A running `lanescope view`.
struct Viewer {
    child: Child,
    url: String,
}

impl Viewer {
    fn start(lab: &Lab, words: &str) -> Self {
        let mut child = lab
            .lanescope(&format!("view {words}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let url = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .expect("it prints its address")
            .unwrap();
        Self { child, url }
    }

    /// Its address, and its `token=…`.
    fn parts(&self) -> (&str, &str) {
        self.url.strip_prefix("http://").unwrap().split_once("/?").unwrap()
    }

    /// The status and the body.
    fn send(&self, request: &str) -> (u16, String) {
        let (mut stream, mut response) = (TcpStream::connect(self.parts().0).unwrap(), Vec::new());
        // It may refuse before it has read everything.
        let _ =
            stream.write_all(request.as_bytes()).and_then(|()| stream.shutdown(std::net::Shutdown::Write));
        let _ = stream.read_to_end(&mut response);
        let response = String::from_utf8(response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    fn get(&self, target: &str) -> (u16, String) {
        let ((host, token), mark) = (self.parts(), if target.contains('?') { '&' } else { '?' });
        self.send(&format!("GET {target}{mark}{token} HTTP/1.1\r\nHost: {host}\r\n\r\n"))
    }

    fn ask(&self, target: &str) -> Value {
        let (status, body) = self.get(target);
        assert_eq!(status, 200, "{target}: {body}");
        serde_json::from_str(&body).unwrap()
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The recording `out` of a loop whose kernel spends 90% of its time at line 7, with lanes 0 to 7 alone.
fn divergent_loop(name: &'static str, label: &str, source: &str) -> Lab {
    let mut machine = Machine::new();
    let (part, track) = (&mut machine.part, machine.streams[0]);
    let (function, kernel, file) = (part.id(), part.name(name), part.name("/proj/kernel.cu"));
    part.push(GpuFunction { id: function, name: kernel, lanes: Some(32), ..GpuFunction::default() });
    let lines =
        [(3, "int i = threadIdx.x;", "S2R R0, SR_TID.X", 10, 32), (7, source, "LDG.E R2, [R4]", 90, 8)];
    for (line, source, text, count, lanes) in lines {
        let (id, start_ns, [source, text, stall]) =
            (part.id(), at(0), [source, text, "long_scoreboard"].map(|it| part.name(it)));
        let place = Instruction { file, line: Some(line), text, ..Instruction::default() };
        part.push(Instruction { id, kernel, function, address: Some(16 * line), ..place });
        let masks = PcSample { mask_low: Some((1 << lanes) - 1), mask_high: Some(0), ..PcSample::default() };
        part.push(PcSample { track, start_ns, instruction: id, count, stall, ..masks });
        let runs = InstructionCount { track, start_ns, instruction: id, hits: 1, ..Default::default() };
        part.push(InstructionCount { active_lanes: Some(lanes), ..runs });
        let id = part.id();
        part.push(SourceLine { id, file, line, text: source });
    }
    machine
        .repeat(40, label, &[Deed::Run("prepare", 100), Deed::Launch(0, name, 4000), Deed::AwaitAll])
        .finish()
        .0
}
