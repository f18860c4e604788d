//! Writes a job's files from its recording.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lanescope_export::rocprof::{Run, Set, path_of};
use lanescope_model::Table;
use lanescope_model::rows::Gpu;
use lanescope_store::Recording;

use super::job::{Format, Job};
use super::placeholders::Launch;
use crate::commands::annotate;
use crate::commands::export::{build_file, folder_of, replace_file};
use crate::commands::report::warn_of_gaps;
use crate::tell;

pub(super) fn write(job: &Job, launch: &Launch, path: &Path) -> Result<()> {
    let mut recording = Recording::open(path)?;
    if recording.row_count(Table::PcSamples) > 0 {
        // These say why the column of instructions is empty.
        annotate::disassemble(&mut recording).iter().for_each(|why| tell(format_args!("warning: {why}")));
    }
    let run = Run::new(&recording, &job.options);
    // Processes whose files would have one name share them, where rocprofv3 would keep only the last.
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for process in run.processes() {
        let expand = |template: &str| launch.expand(template, &process, &recording);
        let folder = Some(expand(&job.folder)).filter(|folder| !folder.is_empty()).unwrap_or(".".into());
        // `join` drops the folder before an absolute prefix, as rocprofv3 does.
        let prefix = Path::new(&folder).join(expand(&job.prefix)).into_os_string();
        sets.entry(prefix).or_default().push(process);
    }
    let mut has_written = false;
    for (prefix, processes) in &sets {
        let (set, prefix) = (run.set(processes), Path::new(prefix));
        if set.has_records() {
            let summary = launch.expand(&job.summary.destination, &processes[0], &recording);
            let paths = write_set(job, &set, prefix, &summary);
            let paths = paths.with_context(|| format!("cannot write {}", path_of(prefix, "*").display()))?;
            paths.iter().for_each(|path| tell(format_args!("wrote {}", path.display())));
            has_written = true;
        }
    }
    if !has_written && job.options.domains.as_ref().is_some_and(|domains| !domains.is_empty()) {
        tell("warning: no record fits the flags, filters and periods, so no file is written");
        if recording.catalog().all::<Gpu>().next().is_none() {
            tell("no GPU was seen in use; if the program uses one, `lanescope doctor` says what is missing");
        }
    }
    run.left_out().into_iter().for_each(tell);
    warn_of_gaps(&recording);
    Ok(())
}

fn write_set(job: &Job, set: &Set, prefix: &Path, summary: &str) -> io::Result<Vec<PathBuf>> {
    let (database, timeline) = (path_of(prefix, "results.db"), path_of(prefix, "results.pftrace"));
    fs::create_dir_all(folder_of(&database))?;
    let mut paths = Vec::new();
    for format in &job.formats {
        match format {
            Format::Csv => paths.extend(set.write_csv(prefix, job.stats)?),
            Format::Rocpd => {
                build_file(&database, |draft| set.write_rocpd(draft))?;
                paths.push(database.clone());
            }
            Format::Pftrace => {
                replace_file(&timeline, |out| set.write_perfetto(BufWriter::new(out)))?;
                paths.push(timeline.clone());
            }
        }
    }
    if job.summary.is_wanted() {
        let statistics = set.statistics();
        job.summary.warnings(&statistics).iter().for_each(|warning| tell(format_args!("warning: {warning}")));
        let text = job.summary.text(&statistics);
        let indented =
            || String::from_iter(text.lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n"));
        // A reader that has gone is no reason to fail.
        match &*summary.to_lowercase() {
            "stdout" => _ = io::stdout().write_all(indented().as_bytes()),
            "stderr" => _ = io::stderr().write_all(indented().as_bytes()),
            _ => {
                let path = path_of(prefix, &format!("{summary}.txt"));
                fs::create_dir_all(folder_of(&path))?;
                fs::write(&path, text)?;
                paths.push(path);
            }
        }
    }
    Ok(paths)
}
