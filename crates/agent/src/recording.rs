//! The sessions that feed recorders: that of `lanescope record`, and those that the program starts itself.

use std::sync::Once;

use lanescope_model::{Choice, Counting, Settings};
use lanescope_session::{Buffer, Chooser, Collection, Error, Filter, ReplayMode, Session};

pub(crate) fn register_sources() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        lanescope_session::register(&lanescope_cuda::SOURCE);
        lanescope_session::register(&lanescope_rocm::SOURCE);
        lanescope_session::register(&lanescope_host::SOURCE);
    });
}

/// Says which kernels to look inside, to whichever vendor's runtime starts.
pub(crate) fn choose(choice: &Choice, minds_pauses: bool) -> Result<(), Error> {
    let chooser = || {
        let mut chooser = Chooser::new(choice.clone())?;
        chooser.minds_pauses = minds_pauses;
        chooser.follow_ranges();
        Ok(chooser)
    };
    lanescope_cuda::SOURCE.choose(chooser()?);
    lanescope_rocm::SOURCE.choose(chooser()?);
    Ok(())
}

/// The session that a recorder asks for, with its settings and its variables, and the kernels that it chooses.
pub(crate) fn session_for(
    buffer: &Buffer,
    settings: Settings,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<(Session, Choice), Error> {
    settings.sampling.into_iter().for_each(|sampling| lanescope_host::SOURCE.sample(sampling));
    let counting = variable(Counting::VARIABLE).and_then(|text| Counting::from_variable(&text));
    let has_timeline = settings.has_gpu_timeline() && !counting.as_ref().is_some_and(Counting::is_by_launch);
    let collections = [
        Some(Collection::Ranges),
        Some(Collection::ApiTrace(settings.api)),
        has_timeline.then_some(Collection::Timestamps(settings.graphs)),
        settings.call_stacks.then_some(Collection::CallStacks),
        (settings.waits && lanescope_host::SOURCE.is_preloaded()).then_some(Collection::Waits),
        (settings.runtimes && lanescope_host::SOURCE.is_preloaded()).then_some(Collection::Runtimes),
        settings.sampling.map(|_| Collection::CpuSamples),
        settings.inspection.map(Collection::InsideKernels),
        counting.map(Collection::Counters),
    ];
    let mut session = Session::new(ReplayMode::None);
    collections
        .into_iter()
        .flatten()
        .try_for_each(|collection| session.add_filter(Filter::new(collection, buffer)))?;
    Ok((session, Choice::from_variables(variable)))
}

/// Linked statically, ThreadSanitizer exports only what it intercepts, and nothing else has both of these.
pub(crate) fn is_sanitized() -> bool {
    lanescope_stacks::are_defined_together(&["__tls_get_addr", "pthread_spin_trylock"])
}

/// Whether `lanescope record` is recording this process. Whichever entry point comes first starts that. Failing to
/// must not trouble the program: it may simply have outlived the recorder.
#[cfg(feature = "preload")]
#[inline(always)]
pub(crate) fn started() -> bool {
    static STARTED: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    let start_quietly = || {
        // SAFETY: the location is this thread's `errno`, which C programs expect to begin as zero.
        let errno = unsafe { &mut *libc::__errno_location() };
        let saved = *errno;
        // The program's standard error is not ours to write to. A caught panic is counted as a loss.
        std::panic::set_hook(Box::new(|_| {}));
        let started = std::panic::catch_unwind(start).is_ok_and(|started| started.is_some());
        *errno = saved;
        started
    };
    *STARTED.get_or_init(start_quietly)
}

#[cfg(not(feature = "preload"))]
pub(crate) fn started() -> bool {
    false
}

#[cfg(feature = "preload")]
fn start() -> Option<()> {
    use lanescope_model::instrumentation::FunctionChoice;
    use lanescope_model::{Capture, experiment};
    use lanescope_session::{Thread, pause};

    let (variable, is_sanitized) = (|name: &str| std::env::var(name).ok(), is_sanitized());
    if is_sanitized {
        crate::ALLOCATOR.stop_reusing();
    }
    let channel = lanescope_channel::Channel::attach(&variable(Settings::CHANNEL_VARIABLE)?).ok()?;
    let asked = Settings::from_word(channel.config().settings);
    let settings = Settings {
        sampling: asked.sampling.filter(|_| !is_sanitized && lanescope_host::SOURCE.is_preloaded()),
        call_stacks: asked.call_stacks && !is_sanitized,
        waits: asked.waits && !is_sanitized,
        ..asked
    };
    if variable("LANESCOPE_STACK_CACHE").is_some_and(|value| value == "0") {
        lanescope_stacks::walk_every_time();
    }
    if settings.obeys_program {
        pause::obey_program();
    }
    variable(Capture::VARIABLE)
        .and_then(|text| Capture::from_variable(&text))
        .map(pause::capture)
        .transpose()
        .ok()?;
    if variable(experiment::VARIABLE).and_then(|path| lanescope_host::experiment::join(&path)).is_some() {
        let watch = |label: String| pause::watch(&label, lanescope_host::experiment::visit);
        variable(experiment::PROGRESS_VARIABLE).map(watch).transpose().ok()?;
    }
    let buffer = Buffer::for_recorder(channel);
    register_sources();
    let (mut session, choice) = session_for(&buffer, settings, variable).ok()?;
    if session.filters().iter().any(|filter| filter.collection.uses_counter_hardware()) {
        choose(&choice, true).ok()?;
        crate::table::reserve_hardware();
    }
    session.start().ok()?;
    // It runs until the process ends.
    std::mem::forget(session);
    crate::table::LISTENERS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    lanescope_host::processes::install();
    if settings.runtimes {
        lanescope_runtimes::turn_on();
    }
    if let Some(choice) = variable(FunctionChoice::VARIABLE).filter(|_| !is_sanitized) {
        lanescope_functions::turn_on(&choice);
    }
    Thread::with(|thread| {
        pause::release_hooks(thread);
        if is_sanitized {
            let message = "a program built with ThreadSanitizer has no samples, stacks, waits or traced functions; build it without";
            thread.notice(lanescope_model::rows::NoticeKind::Warning, message, 1);
        }
    });
    Some(())
}
