//! Who gets an answer, and what of.

use lanescope_testkit::succeed;

use super::{HOSTILE, Viewer, divergent_loop};
use crate::harness::{Lab, assert_fails};

fn lab() -> Lab {
    divergent_loop("gemm", "step", "x = y[i];")
}

#[test]
fn it_needs_the_token_and_a_name_of_loopback() {
    let lab = lab();
    let (viewer, other) = (Viewer::start(&lab, "out"), Viewer::start(&lab, "out"));
    let (address, token) = viewer.parts();
    assert!(address.starts_with("127.0.0.1:") && token != other.parts().1);
    let status = |path: &str, query: &str, headers: &str| {
        let (status, body) = viewer.send(&format!("GET {path}?side=0&{query} HTTP/1.1\r\n{headers}\r\n"));
        assert_eq!(body.contains("gemm"), status == 200 && path == "/summary");
        status
    };
    for path in ["/", "/summary"] {
        // A tunnel has a port of its own.
        for host in [address, "localhost:9999", "LOCALHOST", "[::1]:80"] {
            assert_eq!(status(path, token, &format!("Host: {host}\r\n")), 200, "{host}");
        }
        for host in [
            "example.com",
            "localhost.example.com",
            "127.0.0.1.example.com:80",
            "localhost:80@example.com",
            "",
        ] {
            assert_eq!(status(path, token, &format!("Host: {host}\r\n")), 403, "{host}");
        }
        for query in ["", "token=", &token[..token.len() - 1], &format!("{token}0"), other.parts().1] {
            assert_eq!(status(path, query, "Host: localhost\r\n"), 403, "{query}");
        }
        assert_eq!(
            [status(path, token, ""), status(path, token, "Host: localhost\r\nHost: example.com\r\n")],
            [400; 2]
        );
    }
    assert_eq!(viewer.send(&format!("POST /?{token} HTTP/1.1\r\nHost: localhost\r\n\r\n")).0, 400);
}

#[test]
fn no_request_reads_a_file_and_a_wrong_one_harms_nothing() {
    let lab = lab();
    lab.write("secret", "text");
    let (viewer, secret) = (Viewer::start(&lab, "out"), lab.path("secret").display().to_string());
    for path in
        ["/secret", "/../secret", "/%2e%2e/secret", "/out/manifest.json", &secret, &format!("/{secret}")]
    {
        assert_eq!(viewer.get(path).0, 404, "{path}");
    }
    let (least, most) = (i64::MIN, i64::MAX);
    for question in ["picture", "path", "flame", "statistics", "search", "event", "kernel", "changes"] {
        for (from, to, rest) in [
            (least, most, "0"),
            (most - 1, most, "0"),
            (5, 5, "0"),
            (0, 9, "99999"),
            (least, 0, "-1"),
            (0, 9, "x"),
        ] {
            let numbers = ["cells", "lanes", "rows", "row", "kind", "key", "length", "tag"]
                .map(|key| format!("&{key}={rest}"))
                .concat();
            let (status, body) =
                viewer.get(&format!("/{question}?side=0&from={from}&to={to}&start={to}{numbers}"));
            assert!(matches!(status, 200 | 400), "{question} {from} {to} {rest}: {body}");
        }
        assert_eq!(viewer.get(&format!("/{question}?side=1")).0, 400);
    }
    assert_eq!(viewer.ask("/summary?side=0")["kernels"]["rows"][0]["count"], 40);
}

/// A recording from elsewhere may name any file as its source.
#[test]
fn source_files_are_read_only_from_a_folder_that_the_user_names() {
    use lanescope_model::rows::{Instruction, PcSample};
    let lab = Lab::new();
    lab.write("private/kernel.cu", "a secret line\n");
    let mut part = crate::call_tree::made::Part::begin(&lab.path("out"));
    let (track, id) = (part.gpu(0).id, part.id());
    let [kernel, file] =
        ["gemm", lab.path("private/kernel.cu").to_str().unwrap()].map(|text| part.name(text));
    part.push(Instruction { id, kernel, file, line: Some(1), address: Some(0), ..Instruction::default() });
    part.push(PcSample { track, instruction: id, count: 1, ..PcSample::default() });
    part.finish();
    for (words, has_it) in
        [("out", false), ("out --source-dir out", false), ("out --source-dir private", true)]
    {
        let viewer = Viewer::start(&lab, words);
        let key = viewer.ask("/summary?side=0")["listed_kernels"]["rows"][0]["key"].clone();
        let listing = viewer.ask(&format!("/kernel?side=0&key={}", key.as_str().unwrap())).to_string();
        assert!(
            listing.contains("kernel.cu") && listing.contains("a secret line") == has_it,
            "{words}: {listing}"
        );
    }
    assert!(!succeed(&mut lab.lanescope("export out --format html -o -")).contains("a secret line"));
}

#[test]
fn escape_codes_in_names_do_not_reach_the_terminal() {
    let lab = divergent_loop(HOSTILE, HOSTILE, HOSTILE);
    for command in ["report out", "report out --tree", "why out", "annotate out", "diff out out"] {
        let text = succeed(lab.lanescope(command).env("COLUMNS", "200"));
        assert!(!text.contains(['\u{1b}', '\u{7}']), "{command}");
        assert!(command.starts_with("diff") || text.contains("onerror"), "{command}: {text}");
    }
}

#[test]
fn bad_input_is_named() {
    let lab = lab();
    let viewer = Viewer::start(&lab, "out");
    let taken = format!("view out --port {}", viewer.parts().0.split_once(':').unwrap().1);
    for (words, status, message) in [
        (&*taken, 1, "choose another with --port"),
        ("view nothing", 1, "nothing"),
        ("view out --source-dir nowhere", 1, "nowhere is not a folder"),
        ("export out --format html -o page.html --from 1ms", 2, "not for html"),
    ] {
        assert_fails(&lab.lanescope(words).output().unwrap(), status, message);
    }
}
