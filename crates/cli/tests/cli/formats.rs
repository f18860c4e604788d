//! Recordings that earlier versions wrote open whole, and the format's document lists what there is.

use lanescope_model::Table;
use lanescope_store::FORMAT_VERSION;
use lanescope_testkit::workspace;
use serde_json::json;

use crate::harness::{Lab, assert_whole, named, source};

/// Each was recorded on an H100: `features` to its end, and `killed spin` with the recorder killed too.
#[test]
fn each_format_version_opens_as_tables_and_as_a_journal() {
    let lab = Lab::new();
    for version in 1..=FORMAT_VERSION {
        let report = lab.report(source(&format!("recordings/v{version}-tables.lanescope")));
        assert_whole(&report);
        let figures = ["kernel_count", "copy_count", "memset_count", "peak_memory_bytes"]
            .map(|key| &report["gpu"][key]);
        assert_eq!(json!(figures), json!([8, 4, 3, 60 << 20]));
        assert_eq!(
            named(&report["ranges"], "capture")["gpu_ns"],
            named(&report["kernels"], "captured()")["total_ns"]
        );

        let report = lab.report(source(&format!("recordings/v{version}-journal.lanescope")));
        let figures =
            [&report["complete"], &report["gpu"]["kernel_count"], &report["gpu"]["unfinished_launches"]];
        assert_eq!(json!(figures), json!([false, 1000, 11]));
        assert_eq!(named(&report["unfinished"], "spinner(unsigned int*)")["state"], "unfinished");
    }
}

#[test]
fn the_document_lists_every_table_and_column() {
    let document = std::fs::read_to_string(workspace().join("docs/format.md")).unwrap();
    for schema in Table::ALL.iter().map(|table| table.schema()) {
        let line = document
            .lines()
            .find(|line| line.starts_with(&format!("| `{}` |", schema.name)))
            .expect(schema.name);
        let is_listed = |name: &&str| {
            line.contains(&format!("`{name}`")) || ["id", "track", "start_ns", "duration_ns"].contains(name)
        };
        let unlisted: Vec<_> =
            schema.columns.iter().map(|column| column.name).filter(|name| !is_listed(name)).collect();
        assert_eq!(unlisted, [""; 0], "{}", schema.name);
    }
}
