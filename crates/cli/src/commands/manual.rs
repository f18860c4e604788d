//! `lanescope completions` and `lanescope man`, which are made from the commands' own help.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

#[derive(clap::Args)]
pub(crate) struct Completions {
    shell: Shell,
}

#[derive(clap::Args)]
pub(crate) struct Pages {
    /// Write a page for each command here, such as ~/.local/share/man/man1 [default: print the main page]
    folder: Option<PathBuf>,
}

/// The generators would list the hidden ones too.
fn public(all: &Command) -> Command {
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let (about, closing) =
        (all.get_about().cloned().unwrap_or_default(), all.get_after_help().cloned().unwrap_or_default());
    Command::new("lanescope")
        .version(env!("CARGO_PKG_VERSION"))
        .about(about)
        .after_help(closing)
        .subcommands(shown)
        .subcommand_required(true)
}

pub(crate) fn completions(arguments: &Completions, all: &Command) -> Result<ExitCode> {
    // It panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut public(all), "lanescope", &mut script);
    stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn pages(arguments: &Pages, all: &Command) -> Result<ExitCode> {
    let command = public(all).disable_help_subcommand(true);
    match &arguments.folder {
        None => Man::new(command).render(&mut stdout().lock())?,
        Some(folder) => std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(command, folder))
            .with_context(|| format!("cannot write in {}; choose another folder", folder.display()))?,
    }
    Ok(ExitCode::SUCCESS)
}
