//! The flags of `record` that choose functions to trace.

use std::ffi::OsStr;
use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lanescope_model::instrumentation::FunctionChoice;
use lanescope_recorder::Instrumentation;
use lanescope_symbols::{Candidate, Tracing};
use regex_lite::Regex;

use crate::tell;
use crate::text::{count, harmless};

#[derive(clap::Args)]
#[command(next_help_heading = "Exact calls of functions")]
#[group(id = "instrumentation")]
pub(super) struct Arguments {
    /// Trace every call of the native and Python functions whose names match
    #[arg(long, value_name = "REGEX", conflicts_with_all = ["no_preload", "parent"])]
    instrument: Vec<Regex>,
    /// Leave out those that match this
    #[arg(long, value_name = "REGEX", requires = "instrument")]
    exclude_function: Vec<Regex>,
    /// Only those in the libraries and Python files whose paths match
    #[arg(long, value_name = "REGEX", requires = "instrument")]
    module: Vec<Regex>,
    /// Leave out the libraries and Python files whose paths match
    #[arg(long, value_name = "REGEX", requires = "instrument")]
    exclude_module: Vec<Regex>,
    /// Leave out native functions with less code than this
    #[arg(long, value_name = "BYTES", requires = "instrument")]
    min_size: Option<u64>,
    /// Only count the calls that are shorter than this, such as 10us
    #[arg(long, value_name = "TIME", requires = "instrument", value_parser = super::steering::time)]
    min_duration: Option<Duration>,
    /// Run nothing, but list what would be patched in the program and the libraries that it starts with
    #[arg(long, requires = "instrument")]
    pub(super) list_functions: bool,
}

fn any_of(patterns: &[Regex]) -> Result<Option<Regex>> {
    let groups = Vec::from_iter(patterns.iter().map(|pattern| format!("(?:{pattern})")));
    let joined = (!groups.is_empty()).then(|| Regex::new(&groups.join("|")));
    joined.transpose().context("the patterns cannot be joined; give one")
}

impl Arguments {
    pub(super) fn instrumentation(&self) -> Result<Option<Instrumentation>> {
        let Some(name) = any_of(&self.instrument)? else { return Ok(None) };
        let (module, excluded_module) = (any_of(&self.module)?, any_of(&self.exclude_module)?);
        Ok(Some(Instrumentation {
            choice: FunctionChoice {
                name,
                excluded: any_of(&self.exclude_function)?,
                module,
                excluded_module,
            },
            least_bytes: self.min_size.unwrap_or(0),
            least_duration: self.min_duration.unwrap_or_default(),
        }))
    }

    pub(super) fn list(&self, program: &OsStr) -> Result<ExitCode> {
        let (instrumentation, program) =
            (self.instrumentation()?.context("give --instrument")?, find(program)?);
        let (mut out, mut counts) = (BufWriter::new(stdout().lock()), [0; 2]);
        for path in std::iter::once(program.clone()).chain(libraries(&program)) {
            let candidates = instrumentation.candidates(&path, None);
            for Candidate { name, bytes, tracing, .. } in candidates.ok().with_context(|| {
                format!("{} is no 64-bit ELF file that can be read; name a compiled program", path.display())
            })? {
                counts[usize::from(matches!(tracing, Tracing::Skipped(_)))] += 1;
                let how = match tracing {
                    Tracing::Patched(_) => "patched".into(),
                    Tracing::Hooked => "hooked".into(),
                    Tracing::Skipped(cause) => format!("skipped: {cause}"),
                };
                writeln!(out, "{}\t{}\t{bytes}\t{how}", harmless(&name), harmless(&path.to_string_lossy()))?;
            }
        }
        out.flush()?;
        let [traced, skipped] = counts.map(count);
        tell(format_args!(
            "to be traced: {traced}; skipped: {skipped}. Python's and later libraries' functions are found as it runs"
        ));
        Ok(ExitCode::SUCCESS)
    }
}

fn find(program: &OsStr) -> Result<PathBuf> {
    let listed = std::env::var_os("PATH").unwrap_or_default();
    let folders = match program.as_encoded_bytes().contains(&b'/') {
        true => vec![PathBuf::new()],
        false => std::env::split_paths(&listed).collect(),
    };
    match folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file()) {
        Some(path) => Ok(path.canonicalize()?),
        None => bail!("cannot find {program:?}; check the name"),
    }
}

fn libraries(program: &Path) -> Vec<PathBuf> {
    let output = Command::new("ldd").arg(program).output();
    let output = output.map_err(|error| {
        tell(format_args!("warning: its libraries are not listed, as ldd did not run: {error}"))
    });
    let path = |line: &str| Some(line.split_once(" => ")?.1.rsplit_once(" (0x")?.0.into());
    String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default())
        .lines()
        .filter_map(path)
        .collect()
}
