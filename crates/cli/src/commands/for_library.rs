//! The commands that the library in a program runs for itself. They are no part of the stable interface.

use std::io::{self, BufWriter, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use lanescope_recorder::AgentFile;
use lanescope_symbols::gpu::{CodeObject, Disassembler};

use crate::AGENT;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the path of a copy of the library
    Path,
    /// For a function of the code object on standard input, print what is missing, and then each instruction's
    /// offset, text, file and line. Each of those ends with a zero byte
    Disassemble { symbol: String },
    #[command(subcommand)]
    Share(super::shares::Step),
}

pub(crate) fn run(command: &Command) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    match command {
        Command::Share(step) => super::shares::run(step, io::stdin().lock(), &mut out)?,
        Command::Path => {
            let file = AgentFile::install(AGENT).ok().filter(AgentFile::outlives_recorder);
            let file = file.context(
                "found nowhere to put the library; set TMPDIR to a writable folder that lets code run",
            )?;
            out.write_all(file.path.as_os_str().as_encoded_bytes())?;
        }
        Command::Disassemble { symbol } => {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes)?;
            let object = CodeObject::parse(bytes)?;
            let index = object.functions().iter().position(|function| function.symbol == *symbol);
            let index = index.with_context(|| format!("the code object has no function {symbol}"))?;
            let listing = Disassembler::new(&[]).list(&object, &[index]);
            write!(out, "{}\0", listing.missing.unwrap_or_default())?;
            for instruction in listing.functions.into_iter().flatten() {
                let (file, line) =
                    instruction.sources.first().map_or(("", 0), |source| (&source.file, source.line));
                write!(
                    out,
                    "{}\0{}\0{file}\0{line}\0",
                    instruction.offset,
                    instruction.text.as_deref().unwrap_or("")
                )?;
            }
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
