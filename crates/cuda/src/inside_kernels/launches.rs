//! Ties samples and counts to single launches.

use std::ffi::CStr;
use std::time::Instant;

use lanescope_cupti::callback::Handle;
use lanescope_model::Inspection;
use lanescope_model::rows::NoticeKind;
use lanescope_session::{Emitter, MAX_WAIT, nap};

use super::Inspector;

/// A launch is read as it returns, so few are waiting at once.
const REMEMBERED_LAUNCHES: usize = 256;

pub(crate) struct Launch<'a> {
    pub(crate) context: Handle,
    /// A graph has none.
    pub(crate) symbol: Option<&'a CStr>,
    pub(crate) correlation: u32,
}

impl Inspector {
    /// A read takes all that its context has, so launches that may be chosen take turns.
    pub(crate) fn before_launch(&self, launch: &Launch, emitter: &mut Emitter) {
        let began = Instant::now();
        loop {
            let Some(mut state) = self.state(emitter).filter(|state| state.chooser.choice.is_by_launch())
            else {
                return;
            };
            let may_be_chosen = launch.symbol.is_none_or(|symbol| state.chooser.takes_kernel(symbol));
            if !may_be_chosen
                && state.chooser.leaves_out_spared
                && launch.symbol.is_some_and(|symbol| state.chooser.spares(symbol))
            {
                let message = "communication kernels, such as NCCL's, have no counts of lanes unless --kernel names them";
                emitter.notice(NoticeKind::Warning, message, 1);
            }
            let Some(context) = state.find(launch.context).filter(|_| may_be_chosen) else { return };
            let is_late = began.elapsed() >= MAX_WAIT;
            if context.launching.is_none() || is_late {
                context.launching = Some(launch.correlation);
                let message =
                    "launches ran beside another thread's, so their samples or counts may be mixed up";
                is_late.then(|| emitter.notice(NoticeKind::Loss, message, 1));
                return;
            }
            drop(state);
            nap(50_000);
        }
    }

    /// There is no `stream` if the launch failed or was captured.
    ///
    /// # Safety
    /// `stream` is alive.
    pub(crate) unsafe fn after_launch(&self, launch: &Launch, stream: Option<Handle>, emitter: &mut Emitter) {
        let Some(mut state) = self.state(emitter) else { return };
        let Some(context) = state.find(launch.context) else { return };
        let has_turn = context.launching == Some(launch.correlation);
        if stream.is_some()
            && has_turn
            && state.chooser.takes_launch(launch.symbol.unwrap_or_default(), emitter)
        {
            state.chosen.truncate(REMEMBERED_LAUNCHES - 1);
            state.chosen.push_front(launch.correlation);
        }
        drop(state);
        let mut read = || self.read(Some((launch.context, launch.correlation)), true, emitter);
        match (stream, self.how) {
            // SAFETY: as the caller promises.
            (Some(stream), Inspection::Lanes) if has_turn => unsafe { self.waiting.for_stream(stream, read) },
            (Some(_), Inspection::PcSamples { .. }) => self.waiting.relaxed(&mut read),
            _ => {}
        }
        if let Some(mut state) = has_turn.then(|| self.state(emitter)).flatten()
            && let Some(context) = state.find(launch.context)
        {
            context.launching.take_if(|holder| *holder == launch.correlation);
        }
    }
}
