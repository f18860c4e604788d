//! Applies the records of one running program.

use lanescope_model::rows::{self, Collective, Gpu, Mark, Range, RangeKind, SampleKind};
use lanescope_model::wire::{self, Any, Bytes, Clock, Frames};
use lanescope_model::{Batch, CorrelationId, NameId, TrackId, Usage};
use rustc_hash::FxHashMap;

use crate::family::{Accounts, Expected, News};
use crate::gpu::GpuState;
use crate::messages::Messages;
use crate::pause::LastPause;
use crate::teams::Team;
use crate::thread::{OpenRange, Thread, cut_short, until_nul};
use crate::timebase::Timebase;
use crate::tracks::{Tracks, raise_counts};
use crate::waits::Objects;
use crate::{Output, Reaping};

pub(crate) struct Process {
    pub(crate) row: rows::Process,
    /// By stream. The thread whose records are being applied is out on loan.
    pub(crate) threads: FxHashMap<u64, Box<Thread>>,
    pub(crate) awaits_work: bool,
    pub(crate) pause: LastPause,
    pub(crate) gpu: GpuState,
    pub(crate) tracks: Tracks,
    /// By [`wire::Hello::thread`].
    pub(crate) streams: FxHashMap<u64, u64>,
    pub(crate) awaited: Objects,
    messages: Messages,
    pub(crate) teams: FxHashMap<u64, Team>,
    pub(crate) python_runtime: std::ops::Range<u64>,
    pub(crate) accounts: Accounts,
    pub(crate) expected: Option<Expected>,
    /// For the family to take, with the pid that each is about.
    pub(crate) news: Vec<(u32, News)>,
    pub(crate) free_ranges: FxHashMap<u64, Range>,
    /// The open start/stop ranges that label each thread's launches.
    pub(crate) free_labels: FxHashMap<TrackId, Vec<(u64, NameId)>>,
    loans: FxHashMap<u64, CorrelationId>,
}

impl Process {
    pub(crate) fn new(row: rows::Process, awaits_work: bool) -> Self {
        Self {
            row,
            threads: FxHashMap::default(),
            awaits_work,
            pause: LastPause::default(),
            gpu: GpuState::new(row.id),
            tracks: Tracks::new(row.id),
            streams: FxHashMap::default(),
            awaited: Objects::default(),
            messages: Messages::default(),
            teams: FxHashMap::default(),
            python_runtime: 0..0,
            accounts: Accounts::default(),
            expected: None,
            news: Vec::new(),
            free_ranges: FxHashMap::default(),
            free_labels: FxHashMap::default(),
            loans: FxHashMap::default(),
        }
    }

    /// The same process, as it begins to run another program.
    pub(crate) fn replaced(mut self, now_ns: i64, out: &mut Output) -> Self {
        self.close(now_ns, out);
        self.tracks.end(Some(self.row.pid as u32), now_ns, out);
        Self {
            pause: self.pause,
            tracks: self.tracks,
            accounts: self.accounts,
            ..Self::new(self.row, self.awaits_work)
        }
    }

    /// False if it is not a record that a writer makes.
    #[inline(always)]
    pub(crate) fn apply(
        &mut self,
        record: &[u64],
        thread: &mut Thread,
        time: &Timebase,
        out: &mut Output,
    ) -> bool {
        let now_ns = time.ns(record[1]);
        if let Some(push) = wire::Push::parse(record) {
            if !self.hides(thread) {
                let row = self.begin_range(push.label, push.id, RangeKind::Stacked, now_ns, thread, out);
                thread.ranges.push(OpenRange { key: push.id as u32, row, function: None });
                thread.path = None;
            }
        } else if let Some(pop) = wire::Pop::parse(record) {
            thread.pop(pop.id, now_ns, out);
        } else if let Some(enter) = wire::FunctionEnter::parse(record) {
            self.enter_function(enter, now_ns, thread, out);
        } else if let Some(leave) = wire::FunctionLeave::parse(record) {
            thread.leave_function(leave.id, 0, now_ns, out);
        } else if let Some(other) = Any::decode(record) {
            self.apply_other(other, now_ns, thread, time, out);
        } else if let Some(frames) = Frames::parse(record) {
            thread.stacks.add_frames(frames);
        } else if let Some(bytes) = Bytes::parse(record) {
            thread.code.extend(bytes.take(Bytes::MAX - thread.code.len()));
        } else {
            return false;
        }
        thread.last_seen_ns = now_ns;
        true
    }

    #[inline(never)]
    fn apply_other(
        &mut self,
        record: Any,
        now_ns: i64,
        thread: &mut Thread,
        time: &Timebase,
        out: &mut Output,
    ) {
        match record {
            Any::Push(_) | Any::Pop(_) | Any::FunctionEnter(_) | Any::FunctionLeave(_) => {
                unreachable!("`apply` takes these")
            }
            Any::FunctionUnwound(left) => thread.leave_function(left.id, 1, now_ns, out),
            Any::Start(_)
            | Any::Mark(_)
            | Any::Sample(_)
            | Any::Rest(_)
            | Any::WaitBegin(_)
            | Any::TeamBegan(_)
            | Any::TeamWait(_)
            | Any::Collective(_)
                if self.hides(thread) => {}
            Any::Kernel(wire::Kernel { work, .. })
            | Any::Dispatch(wire::Dispatch { work, .. })
            | Any::Transfer(wire::Transfer { work, .. })
            | Any::Memset(wire::Memset { work, .. })
            | Any::GraphRun(wire::GraphRun { work, .. })
                if self.leaves_out(&work, time, out) => {}
            Any::CounterSample(sample) if self.pause.covers(time.ns(sample.start)) => {}
            Any::Text(text) => thread.texts.define(text, out),
            Any::Hello(hello) => {
                thread.close(thread.last_seen_ns, &mut self.awaited, out);
                (thread.hello, thread.external_id, thread.stacks) = (hello, None, Default::default());
                (thread.code, thread.wave, thread.is_suppressed) = (Vec::new(), None, false);
                thread.sampled_path = None;
            }
            Any::Program(program) => {
                self.row.command = thread.texts.get(program.command, out);
                [self.row.rank, self.row.ranks] = [program.rank, program.ranks].map(|it| Some(it? as i64));
                out.batch.push(self.row);
                let since_ns = if self.pause.has_been() { now_ns } else { self.row.start_ns };
                self.set_paused(program.is_paused, since_ns, out);
            }
            Any::Exit(exit) => {
                (self.row.end_ns, self.row.exit_code) = (Some(now_ns), Some(exit.code.into()));
                out.batch.push(self.row);
            }
            Any::Stopped(_) => self.close(now_ns, out),
            Any::Paused(wire::Paused { is_paused }) => {
                if is_paused {
                    self.cut_short(thread, now_ns, out);
                }
                self.set_paused(is_paused, now_ns, out);
            }
            Any::Suppressed(scope) => thread.is_suppressed = scope.is_suppressed,
            Any::Notice(notice) => {
                let message = thread.texts.get(notice.message, out);
                out.notice(self.row.id, notice.kind, message, notice.count);
            }
            Any::ThreadName(naming) => {
                self.track(thread, out);
                self.tracks.name(naming.tid, thread.texts.get(naming.name, out), true, out);
            }
            Any::ThreadRenamed(naming) => self.rename(naming, thread, out),
            Any::ThreadBegan(began) => self.thread_began(began, time.ns(began.since), thread, out),
            Any::ThreadUsage(wire::ThreadUsage { has_ended, usage }) => {
                self.track(thread, out);
                if has_ended {
                    self.tracks.change(thread.hello.tid, out, |row| row.end_ns = Some(now_ns));
                }
                self.tracks.count(thread.hello.tid, &usage, out);
            }
            Any::ThreadCpu(wire::ThreadCpu { tid, cpu_ns }) => {
                self.tracks.change(tid, out, |row| row.cpu_ns = row.cpu_ns.max(Some(cpu_ns as i64)));
            }
            Any::ProcessUsage(wire::ProcessUsage { usage, rss_bytes, peak_rss_bytes, .. }) => {
                raise_counts!(self.row, usage);
                self.row.rss_bytes = rss_bytes.map(|bytes| bytes as i64);
                self.row.peak_rss_bytes =
                    self.row.peak_rss_bytes.max(peak_rss_bytes.map(|bytes| bytes as i64));
                self.accounts.is_final = true;
            }
            Any::Runs(wire::Runs { texts, pid, since, keeps_our_variables, keeps_its_user }) => {
                let (path, command) = thread.texts.pair(texts, out);
                let obstacle = match (keeps_our_variables, keeps_its_user) {
                    (false, _) => Some("it was started without lanescope's environment variables"),
                    (_, false) => Some("it was started as another user"),
                    _ => None,
                };
                let program = Expected { path, command, obstacle };
                self.news.push((pid, News::Runs { since_ns: time.ns(since), program }));
            }
            Any::RunFailed(failed) => self.news.push((failed.pid, News::RunFailed)),
            Any::Reaped(wire::Reaped { pid, status, usage, peak_rss_bytes }) => {
                let usage = Some(usage).filter(|&usage| usage != Usage::default());
                self.news.push((pid, News::Reaped(Reaping { at_ns: now_ns, status, usage, peak_rss_bytes })));
            }

            Any::Module(module) => {
                thread.stacks.define_module(module, thread.texts.pair(module.texts, out), out)
            }
            Any::PythonLine(line) => thread.stacks.define_line(line, thread.texts.pair(line.texts, out), out),
            Any::PythonRuntime(span) => self.python_runtime = span.start..span.end,
            Any::Stack(stack) => thread.stacks.define_stack(stack, self.row.pid, out),
            Any::Sampling(sampling) => self.sampling(sampling, now_ns, thread, out),
            Any::Sample(sample) => self.sample(sample, None, now_ns, thread, out),
            Any::Rest(wire::Rest { stack, weight_ns }) => {
                let sample = wire::Sample { stack, kind: SampleKind::Cpu, weight_ns };
                self.sample(sample, thread.sampled_path, now_ns, thread, out)
            }
            Any::Standing(standing) => thread.sighting = (now_ns, thread.stacks.get(standing.stack).id),
            Any::WaitBegin(begin) => self.begin_wait(begin, time.ns(begin.since), thread, out),
            Any::WaitEnd(end) => self.end_wait(end, now_ns, thread, out),
            Any::PipeUsed(used) => {
                let track = self.track(thread, out);
                out.pipes.note(used.pipe, track, now_ns)
            }
            Any::Wake(wake) => self.wake(wake, now_ns, thread, out),

            Any::AlreadyPushed(push) => {
                let row = Range { name: thread.texts.in_passing(push.label.name, out), ..Range::default() };
                thread.ranges.push(OpenRange { key: push.id as u32, row, function: None });
                thread.path = None;
            }
            Any::Start(start) => self.start(start, now_ns, thread, out),
            Any::Stop(stop) => self.stop(stop.id, now_ns, thread, out),
            Any::Mark(wire::Mark { label }) => {
                let (name, domain) =
                    (thread.texts.in_passing(label.name, out), thread.texts.get(label.domain, out));
                let track = self.track(thread, out);
                out.batch.push(Mark { track, start_ns: now_ns, name, domain, ..Mark::default() });
            }
            Any::External(external) => thread.external_id = external.id.map(|id| id as i64),
            Any::Lend(lend) => {
                let id = self.parent(thread);
                out.hold(id);
                thread.begun = thread.begun.wrapping_add(1);
                self.loans.insert(lend.loan, id);
            }
            Any::Repay(repay) => out.release(self.loans.remove(&repay.loan).unwrap_or_default(), true),
            Any::Enter(enter) => self.enter(enter, now_ns, thread, out),
            Any::Leave(leave) => self.leave(leave, now_ns, thread, out),

            // Another launcher's process that merely starts MPI is alone in its world.
            Any::Ranked(wire::Ranked { ranks: 1, .. }) if self.row.rank.is_some() => {}
            Any::Ranked(wire::Ranked { rank, ranks }) => {
                (self.row.rank, self.row.ranks) = (Some(rank.into()), Some(ranks.into()));
                out.batch.push(self.row);
            }
            Any::Communicator(made) => {
                self.messages.define(made, thread.texts.get(made.members, out), self.row.id, out)
            }
            Any::MpiEnter(wire::MpiEnter { name, id, role, stack }) => {
                let enter =
                    wire::Enter { names: (name, wire::Slot::NONE), id, role, stack, ..Default::default() };
                self.enter(enter, now_ns, thread, out)
            }
            Any::Message(posted) => {
                let within = thread.within(now_ns);
                self.messages.post(posted, &within, &mut out.batch);
                // One that is left out has no role, but nothing else can be open inside it.
                let open = thread.calls.last().filter(|call| call.row.role.is_mpi() || call.row.id.is_none());
                if let Some(id) = open.map(|call| call.key).filter(|_| posted.posting.ends_call) {
                    self.leave(wire::Leave { id, status: 0, node: 0 }, now_ns, thread, out);
                }
            }
            Any::RequestStarted(started) => self.messages.start(started.request, &thread.within(now_ns)),
            Any::RequestCompleted(done) => {
                self.messages.complete(done, &thread.within(now_ns), &mut out.batch)
            }
            Any::RequestFreed(freed) => self.messages.free(freed.request, &mut out.batch),
            Any::GpuCommunicator(made) => {
                self.row.rank = self.row.rank.or(made.rank.map(|rank| rank as i64));
                out.batch.push(self.row);
                self.gpu.collectives.define(made);
            }
            Any::Collective(call) => {
                let (track, (name, element_type)) =
                    (self.track(thread, out), thread.texts.pair(call.texts, out));
                let row = Collective { track, start_ns: now_ns, name, element_type, ..Collective::default() };
                self.gpu.collectives.announce(call, row, self.row.ranks, out);
            }
            Any::CollectiveReturned(call) => {
                self.gpu.collectives.returned(thread.track, call.has_failed, now_ns, out)
            }
            Any::TeamBegan(began) => self.begin_team(began, now_ns, thread, out),
            Any::TeamJoined(joined) => self.join_team(joined, now_ns, thread, out),
            Any::TeamWait(wait) => self.wait_in_team(wait, now_ns, thread, out),
            Any::TeamWaitEnded(_) => self.end_wait_in_team(now_ns, thread, out),
            Any::TeamEnded(ended) => self.end_team(ended.team, now_ns, out),

            Any::Device(device) => {
                let [name, uuid, architecture] =
                    [device.name, device.uuid, device.architecture].map(|slot| thread.texts.get(slot, out));
                let [processors, memory_bytes] =
                    [device.processors, device.memory_bytes].map(|n| Some(n? as i64));
                let ordinal = device.ordinal.into();
                let gpu =
                    Gpu { uuid, name, ordinal, architecture, processors, memory_bytes, ..Gpu::default() };
                self.gpu.describe(gpu, out);
            }
            Any::Kernel(kernel) => {
                let symbol = thread.texts.get(kernel.symbol, out);
                let row = self.gpu.place(kernel.work, time, out).kernel(&kernel, symbol, out);
                self.gpu.add_kernel(kernel.work.correlation, row, out);
            }
            Any::Dispatch(dispatch) => {
                let symbol = thread.texts.get(dispatch.symbol, out);
                let row = self.gpu.place(dispatch.work, time, out).dispatch(&dispatch, symbol, out);
                self.gpu.add_kernel(dispatch.work.correlation, row, out);
            }
            Any::Transfer(transfer) => self.gpu.place(transfer.work, time, out).transfer(&transfer, out),
            Any::Memset(memset) => self.gpu.place(memset.work, time, out).memset(memset.bytes, out),
            Any::GraphRun(run) => self.gpu.place(run.work, time, out).graph_run(out),
            Any::Allocated(allocated) => self.gpu.allocate(allocated, now_ns, out),
            Any::Held(held) => self.gpu.memory.hold(held),
            Any::Released(released) => self.gpu.memory.release(released.block, now_ns, &mut out.batch),
            Any::Unmapped(unmapped) => self.gpu.memory.unmap(unmapped, now_ns, &mut out.batch),
            Any::ContextDestroyed(gone) => {
                self.gpu.memory.destroy_context(gone.context, now_ns, &mut out.batch)
            }
            Any::NodeCloned(clone) => self.gpu.launches.node_cloned(clone.node, clone.original),
            Any::NodeDestroyed(gone) => self.gpu.launches.node_destroyed(gone.node, now_ns),
            Any::CodeObject(object) => self.gpu.code_object(object, std::mem::take(&mut thread.code), out),
            Any::GpuFunction(function) => {
                self.gpu.function(function, thread.texts.get(function.symbol, out), out)
            }
            Any::PcSampler(sampler) => self.gpu.pc_sampler(sampler, now_ns, out),
            Any::PcSamples(samples) => {
                self.gpu.pc_samples(samples, thread.texts.get(samples.stall, out), time.ns(samples.at), out)
            }
            Any::WaveSample(sample) => self.gpu.wave_sample(
                sample,
                thread.texts.pair(sample.texts, out),
                time.ns_of(Clock::Boottime, sample.at),
                out,
            ),
            Any::RawTrace(trace) => {
                let (texts, bytes) = (thread.texts.pair(trace.texts, out), std::mem::take(&mut thread.code));
                self.gpu.raw_trace(trace, texts, bytes, time.ns(trace.launched), out)
            }
            Any::Executions(executions) => self.gpu.executions(executions, now_ns, out),
            Any::Wave(wave) => thread.wave = Some(self.gpu.wave(wave, time.ns(wave.launched), out)),
            Any::WaveStep(step) => {
                let category = thread.texts.get(step.category, out);
                thread.wave.inspect(|&wave| self.gpu.wave_step(wave, step, category, out));
            }
            Any::Variant(variant) => {
                self.gpu.variant(variant, thread.texts.get(variant.symbol, out), self.row.rank, out)
            }
            Any::Launched(launch) => self.gpu.launched(launch, thread.texts.get(launch.skip_cause, out), out),
            Any::CounterValue(value) => self.gpu.counter(
                value,
                thread.texts.get(value.name, out),
                time.ns_of(value.clock, value.began),
                out,
            ),
            Any::CounterSample(sample) => self.gpu.counter_sample(
                sample,
                thread.texts.get(sample.name, out),
                |ticks| time.ns(ticks),
                out,
            ),
            Any::Enqueued(piece) => self.enqueued(piece, thread, out),
            Any::NothingEnqueued(launch) => {
                self.gpu.launches.cancel(launch.correlation, launch.should_have, out)
            }
            Any::Drained(_) => self.gpu.launches.drained(out),
            Any::Pending(span) => self.gpu.launches.pending.push(span),
            Any::Settled(mark) => {
                self.gpu.launches.settle(time.ns(mark.before), mark.pending_count, mark.observed, out);
            }
        }
    }

    /// Whether what the thread begins now is left out.
    #[inline(always)]
    pub(crate) fn hides(&self, thread: &Thread) -> bool {
        thread.is_suppressed || self.pause.is_on()
    }

    #[inline(always)]
    pub(crate) fn parent(&self, thread: &Thread) -> CorrelationId {
        match (thread.innermost(), thread.hello.loan) {
            (Some(id), _) => id,
            (None, 0) => CorrelationId::NONE,
            (None, loan) => self.loans.get(&loan).copied().unwrap_or_default(),
        }
    }

    #[inline(always)]
    pub(crate) fn track(&mut self, thread: &mut Thread, out: &mut Output) -> TrackId {
        if thread.track.is_none() {
            thread.track = self.tracks.of(&thread.hello, out);
        }
        thread.track
    }

    fn rename(
        &mut self,
        wire::ThreadRenamed { tid, name }: wire::ThreadRenamed,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        self.tracks.name(tid, out.intern(&String::from_utf8_lossy(until_nul(&name))), false, out);
        let mut threads = std::iter::once(thread).chain(self.threads.values_mut().map(|other| &mut **other));
        if let Some(named) = threads.find(|thread| thread.hello.tid == tid) {
            (named.hello.name, named.joint) = (name, None);
        }
    }

    pub(crate) fn open_count(&self) -> usize {
        self.free_ranges.len() + self.gpu.launches.len()
    }

    /// The rows that would be written if the process ended now.
    pub(crate) fn open_rows(&self, now_ns: i64, batch: &mut Batch) {
        for thread in self.threads.values() {
            thread.open_rows(now_ns, batch);
            thread.waits.open_row(now_ns).into_iter().for_each(|wait| batch.push(wait));
        }
        self.pause.row(now_ns).into_iter().for_each(|row| batch.push(row));
        self.free_ranges.values().for_each(|range| batch.push(cut_short(range, now_ns)));
        self.gpu.launches.unfinished().into_iter().for_each(|row| batch.push(row));
    }

    pub(crate) fn end_stream(&mut self, stream: u64, out: &mut Output) {
        if let Some(mut thread) = self.threads.remove(&stream) {
            thread.close(thread.last_seen_ns, &mut self.awaited, out);
            self.streams.remove(&thread.hello.thread);
        }
    }

    /// Gives up on all that is open.
    pub(crate) fn close(&mut self, now_ns: i64, out: &mut Output) {
        self.threads.values_mut().for_each(|thread| thread.close(now_ns, &mut self.awaited, out));
        self.close_free_ranges(now_ns, out);
        self.gpu.launches.close(out);
        self.messages.close(&mut out.batch);
        self.loans.drain().for_each(|(_, id)| out.release(id, false));
    }
}
