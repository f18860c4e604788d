//! `lanescope doctor`.

use std::ffi::c_void;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::ptr::null_mut;

use anyhow::{Context, Result, bail};
use lanescope_channel::clock::TickSource;
use lanescope_cupti::{Cupti, Driver, Status, activity, locate};
use lanescope_model::Settings;
use lanescope_recorder::{AgentFile, PerfEvents, Plan};
use lanescope_symbols::gpu::{Disassembler, Vendor};
use lanescope_system::Counter;

use super::self_test;
use crate::AGENT;
use crate::chip;
use crate::text::{self, Style};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Try each of AMD's services on the GPU, and print what a bug report needs. AMD calls its PC sampling a beta
    #[arg(long)]
    self_test: bool,
    /// Be the program that the self-test records, with this HIP
    #[arg(long, hide = true)]
    exercise: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Ok,
    /// Something is recorded less well, or not at all.
    Missing,
    /// Nothing can be recorded.
    Failed,
}

pub(super) type Finding = (Verdict, &'static str, String);

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if let Some(hip) = &arguments.exercise {
        return self_test::exercise(hip).map(|()| ExitCode::SUCCESS);
    } else if arguments.self_test {
        return self_test::run();
    }
    // The trial run comes first, while the process has no other threads.
    let mut findings = vec![recording(), library(), folder(), clock(), sampler(), cpu_counters()];
    findings.extend(other_tools());
    findings.extend(nvidia());
    findings.extend(self_test::installation());
    findings.extend(disassemblers());
    print(&findings)
}

pub(super) fn print(findings: &[Finding]) -> Result<ExitCode> {
    let (style, mut page) = (Style::of(stdout(), 0), String::new());
    for (verdict, subject, detail) in findings {
        let word = match verdict {
            Verdict::Ok => "ok",
            Verdict::Missing => "missing",
            Verdict::Failed => "FAILED",
        };
        page += &style.hanging(&format!("{word:8} {subject:15} "), detail);
    }
    stdout().write_all(page.as_bytes())?;
    Ok(if findings.iter().any(|finding| finding.0 == Verdict::Failed) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn recording() -> Finding {
    let trial = || {
        let folder = tempfile::tempdir()
            .or_else(|_| tempfile::tempdir_in("."))
            .context("no folder is writable; set TMPDIR")?;
        lanescope_store::create(folder.path())?;
        let (program, arguments) = (&"/bin/sh".into(), &["-c".into(), ":".into()]);
        let (settings, buffer_bytes) = (Settings::default(), 64 << 20);
        let plan = Plan {
            task: None,
            runs: &[],
            metrics: &[],
            warnings: &[],
            poll_counters_every: None,
            choice: Default::default(),
            keeps_source: false,
            recording: folder.path(),
            program,
            arguments,
            agent: AGENT,
            settings,
            buffer_bytes,
            preload: true,
            cpu_counters: &[],
            steering: Default::default(),
            instrumentation: None,
            tell: |_| {},
            on_outrun: &|_| {},
        };
        let outcome = lanescope_recorder::record(&plan)?;
        super::report::summarize(folder.path())?;
        if !outcome.loaded_agent {
            bail!(
                "a shell did not load the injected library; lanescope needs glibc, and /proc to be mounted"
            );
        }
        Ok(())
    };
    match trial() {
        Ok(()) => (Verdict::Ok, "recording", "a trial run was recorded and read back".into()),
        Err(error) => (Verdict::Failed, "recording", format!("{error:#}")),
    }
}

fn library() -> Finding {
    let remedy = "set XDG_CACHE_HOME or TMPDIR to a writable folder that lets code run";
    let (verdict, detail) = match AgentFile::install(AGENT) {
        Ok(agent) if agent.outlives_recorder() => (Verdict::Ok, agent.path.display().to_string()),
        Ok(_) => (
            Verdict::Missing,
            format!(
                "it is kept in memory, so programs started after the recorder ends print a loader warning; {remedy}"
            ),
        ),
        Err(error) => (Verdict::Failed, format!("{error}; {remedy}")),
    };
    (verdict, "library", detail)
}

fn folder() -> Finding {
    match tempfile::tempfile_in(".") {
        Ok(_) => (Verdict::Ok, "this folder", "recordings can be written here".into()),
        Err(error) => {
            (Verdict::Missing, "this folder", format!("{error}; give `record` another place with -o"))
        }
    }
}

fn clock() -> Finding {
    match TickSource::detect() {
        TickSource::Counter => (Verdict::Ok, "clock", "the time-stamp counter".into()),
        TickSource::MonotonicRaw => {
            let detail = "the kernel does not use the time-stamp counter, so each event costs more; boot with \
                          clocksource=tsc if the hardware allows";
            (Verdict::Missing, "clock", detail.into())
        }
    }
}

fn sampler() -> Finding {
    match PerfEvents::try_them() {
        Ok(_) => (Verdict::Ok, "CPU samples", "by perf events".into()),
        Err(why) => {
            (Verdict::Missing, "CPU samples", format!("by POSIX timers, at most one a scheduler tick; {why}"))
        }
    }
}

fn cpu_counters() -> Finding {
    match lanescope_system::check_counters(Counter::DEFAULT) {
        Ok(()) => (Verdict::Ok, "CPU counters", "`record --cpu-counters` can read them".into()),
        Err(why) => (Verdict::Missing, "CPU counters", why),
    }
}

fn other_tools() -> impl Iterator<Item = Finding> {
    let set = lanescope_recorder::INJECTION_VARIABLES
        .into_iter()
        .filter(|name| std::env::var_os(name).is_some_and(|v| !v.is_empty()));
    set.map(|name| {
        (
            Verdict::Missing,
            "other tools",
            format!("{name} is set, and `record` replaces it; unset it, or run the tools apart"),
        )
    })
}

fn nvidia() -> Vec<Finding> {
    let driver = Driver::open().ok();
    let version = driver.as_ref().and_then(Driver::cuda_version);
    let mut findings = vec![match version {
        Some((major @ 12.., minor)) => (Verdict::Ok, "NVIDIA driver", format!("for CUDA {major}.{minor}")),
        Some((major, minor)) => (
            Verdict::Missing,
            "NVIDIA driver",
            format!("it is for CUDA {major}.{minor}; update it to version 525 or later"),
        ),
        None => {
            let detail = "libcuda.so.1 does not load; the host side is recorded without it. For a GPU, install \
                          the driver, or start the container with --gpus all";
            (Verdict::Missing, "NVIDIA driver", detail.into())
        }
    }];
    let devices = driver.as_ref().map(Driver::list_devices);
    match &devices {
        Some(Ok(devices)) => findings.extend(devices.iter().map(|gpu| {
            let memory = gpu.memory_bytes.map(|bytes| text::bytes(bytes as i64)).unwrap_or_default();
            (
                Verdict::Ok,
                "NVIDIA GPU",
                format!("{}: {}, {}, {memory}", gpu.ordinal, gpu.name, gpu.architecture),
            )
        })),
        Some(Err(status)) => {
            let detail =
                format!("the driver found none (status {status}); check nvidia-smi and CUDA_VISIBLE_DEVICES");
            findings.push((Verdict::Missing, "NVIDIA GPU", detail));
        }
        None => {}
    }
    if matches!(devices, Some(Ok(_))) {
        findings.push(match lanescope_system::check_nvml() {
            Ok(found) => (Verdict::Ok, "GPU metrics", found),
            Err(why) => (Verdict::Missing, "GPU metrics", why),
        });
    }
    let cupti = locate::load(version.map(|(major, _)| major)).and_then(|cupti| {
        let version = cupti.version().map(|version| format!(" (API version {version})"));
        let found = format!("{}{}", cupti.path().display(), version.unwrap_or_default());
        let tried = if matches!(devices, Some(Ok(_))) { try_tracing(&cupti) } else { Ok(()) };
        tried
            .map(|()| format!("{found}; a program's own copy comes first"))
            .map_err(|problem| format!("{found}: {problem}"))
    });
    findings.push(
        cupti.map_or_else(
            |problem| (Verdict::Missing, "CUPTI", problem),
            |found| (Verdict::Ok, "CUPTI", found),
        ),
    );
    if matches!(devices, Some(Ok(_))) {
        findings.push(match chip::find(None, 0, false) {
            Ok(chip) => (
                Verdict::Ok,
                "GPU counters",
                format!("`counters` lists the {}'s; reading them may need root", chip.model()),
            ),
            Err(why) => (Verdict::Missing, "GPU counters", format!("{why:#}")),
        });
    }
    findings.push(match locate::load_sanitizer() {
        Ok(_) => (Verdict::Ok, "thread trace", "NVIDIA's Sanitizer API loads".into()),
        Err(why) => (Verdict::Missing, "thread trace", why),
    });
    findings
}

fn disassemblers() -> [Finding; 2] {
    let disassembler = Disassembler::new(&[]);
    [(Vendor::Nvidia, "NVIDIA's code"), (Vendor::Amd, "AMD's code")].map(|(vendor, subject)| {
        match disassembler.first_tool(vendor) {
            Ok(path) if path.is_file() => {
                (Verdict::Ok, subject, format!("`annotate` lists it with {}", path.display()))
            }
            Ok(path) => (
                Verdict::Missing,
                subject,
                format!("{} is named as its disassembler, and is not there", path.display()),
            ),
            Err(why) => (Verdict::Missing, subject, why),
        }
    })
}

fn try_tracing(cupti: &Cupti) -> Result<(), String> {
    extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
    let mut subscriber = null_mut();
    // SAFETY: the pointer is valid, and the callback does nothing.
    let status = unsafe { (cupti.subscribe)(&mut subscriber, ignore, null_mut()) };
    let tried = cupti
        .check("cuptiSubscribe", status)
        .and_then(|()| cupti.collect(activity::KIND_CONCURRENT_KERNEL, true));
    tried.map_err(|error| match error.status {
        Status::INSUFFICIENT_PRIVILEGES => {
            format!("{error}; load the driver with NVreg_RestrictProfilingToAdminUsers=0")
        }
        _ => format!("{error}; set {} to a CUPTI that suits this driver and GPU", locate::VARIABLE),
    })
}
