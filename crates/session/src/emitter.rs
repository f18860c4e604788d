//! Writes one thread's records to every buffer that takes them.

use std::ffi::{CStr, CString, c_char};

use lanescope_channel::Writer;
use lanescope_channel::clock::TickSource;
use lanescope_model::rows::NoticeKind;
use lanescope_model::wire::{self, Bytes, FrameWord, Frames, Hello, Label, Record, Slot, Text};

use crate::identity::{self, IdBlock};
use crate::names::{Names, Question};
use crate::pause;
use crate::routes::{self, Route, Routes, Topics, now};

const NO_EPOCH: u64 = u64::MAX;
const NOT_RECORDERS: u64 = u64::MAX;

pub(crate) struct OpenRange {
    pub(crate) id: u64,
    pub(crate) label: Label,
    pub(crate) domain: usize,
    /// Within its domain, from 0.
    pub(crate) depth: u32,
}

/// What a new stream must be told before its first record, and again after a loss.
#[derive(Default)]
pub(crate) struct Context {
    pub(crate) hello: Hello,
    pub(crate) ranges: Vec<OpenRange>,
    pub(crate) external_ids: Vec<u64>,
    /// The scopes that are open in which its records are left out.
    pub(crate) suppressions: u32,
}

/// This thread's stream on one route.
struct Lane {
    writer: Writer,
    topics: Topics,
    bit: u8,
    has_context: bool,
    activation: u64,
    /// The [`Routes::turn`] at which it was last not paused.
    turn: u64,
}

/// A program's threads reach theirs through [`crate::Thread`]. A thread of ours makes its own.
pub struct Emitter {
    epoch: u64,
    /// Equal to `epoch` while events may take the quick way.
    quick_epoch: u64,
    incarnation: u64,
    lanes: Vec<Lane>,
    names: Names,
    pub(crate) ids: IdBlock,
    pub(crate) context: Context,
    /// Set when a stream begins or loses a record, until the thread has forgotten its stacks.
    pub(crate) lacks_definitions: bool,
}

impl Default for Emitter {
    fn default() -> Self {
        let (lanes, names) = (Vec::new(), Names::new());
        Self {
            epoch: NO_EPOCH,
            quick_epoch: NO_EPOCH,
            incarnation: 0,
            lanes,
            names,
            ids: IdBlock::default(),
            context: Context::default(),
            lacks_definitions: false,
        }
    }
}

impl Emitter {
    /// Call it before each event. It follows sessions that start or stop, pauses, and forks. Slots from before
    /// the call are no longer valid.
    #[inline(always)]
    pub fn prepare(&mut self) {
        if pause::is_switched() {
            self.follow_switch();
        }
        if !self.is_current() {
            self.follow_routes();
        }
        if self.names.is_full() {
            let labels = self.context.ranges.iter_mut().map(|range| &mut range.label);
            self.names.restart(labels.flat_map(|label| [&mut label.name, &mut label.domain]));
        }
    }

    /// # Safety
    /// `text` is null or a C string.
    #[inline(always)]
    pub unsafe fn intern_raw(&mut self, text: *const c_char) -> Slot {
        // SAFETY: the caller's promise is the same.
        unsafe { self.names.intern_raw(text) }
    }

    pub fn intern(&mut self, text: &CStr) -> Slot {
        self.names.intern(text)
    }

    pub(crate) fn text(&self, slot: Slot) -> &CStr {
        &self.names.entries[usize::from(slot.0)].text
    }

    /// Asks `judge` only once for each text.
    pub(crate) fn verdict(
        &mut self,
        slot: Slot,
        question: Question,
        judge: impl FnOnce(&CStr) -> bool,
    ) -> bool {
        let entry = &mut self.names.entries[usize::from(slot.0)];
        *entry.verdicts[question as usize].get_or_insert_with(|| judge(&entry.text))
    }

    pub fn intern_str(&mut self, text: &str) -> Slot {
        self.intern(&CString::new(text.replace('\0', " ")).unwrap_or_default())
    }

    /// The ids and labels of the thread's open ranges, outermost first.
    pub fn ranges(&self) -> impl ExactSizeIterator<Item = (u64, &CStr)> {
        self.context.ranges.iter().map(|range| (range.id, self.text(range.label.name)))
    }

    #[inline(always)]
    pub fn new_id(&mut self) -> u64 {
        self.ids.next()
    }

    #[inline(always)]
    pub fn emit(&mut self, topic: Topics, record: impl Record) {
        self.emit_with(
            topic,
            #[inline(always)]
            |lane, names, time| lane.send(&record, names, time),
        );
    }

    pub(crate) fn emit_frames(&mut self, topic: Topics, frames: &[FrameWord]) {
        self.emit_with(topic, |lane, _, time| Frames::encode(frames, time, |words| lane.writer.write(words)));
    }

    pub fn emit_code(&mut self, key: u64, code: &[u8]) {
        self.emit_bytes(code, wire::CodeObject { unused: 0, key, length: code.len() as u64 });
    }

    /// `about` says what they are.
    pub fn emit_bytes(&mut self, bytes: &[u8], about: impl Record) {
        let topic = Topics::INSTRUCTIONS;
        self.emit_with(topic, |lane, _, time| Bytes::encode(bytes, time, |words| lane.writer.write(words)));
        self.emit(topic, about);
    }

    #[inline(always)]
    fn emit_with(&mut self, topic: Topics, send: impl Fn(&mut Lane, &mut Names, u64) -> bool) {
        let time = now();
        for lane in self.lanes.iter_mut().filter(|lane| lane.topics.overlaps(topic)) {
            lane.has_context = (lane.has_context || lane.send_context(&self.context, &mut self.names, time))
                && send(lane, &mut self.names, time);
            self.lacks_definitions |= !lane.has_context;
        }
    }

    /// Whether any buffer takes the topic.
    #[inline(always)]
    pub fn wants(&self, topic: Topics) -> bool {
        self.lanes.iter().any(|lane| lane.topics.overlaps(topic))
    }

    /// Call it before the thread blocks.
    pub fn make_room_for_others(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.writer.yield_if_crowded());
    }

    /// Decides, after each event that took the long way, whether the next may take the quick one: there
    /// is one buffer, it has the context and every text that a hint names, and the clock takes no call.
    #[inline(always)]
    pub(crate) fn choose_way(&mut self, may_be_quick: bool) {
        let sole_lane = match &self.lanes[..] {
            [lane]
                if may_be_quick
                    && lane.has_context
                    && lane.topics.overlaps(Topics::RANGES)
                    && routes::uses_counter() =>
            {
                Some(lane)
            }
            _ => None,
        };
        sole_lane.into_iter().for_each(|lane| self.names.drop_unsent_hints(lane.bit));
        self.quick_epoch = sole_lane.map_or(NO_EPOCH, |_| self.epoch);
    }

    #[inline(always)]
    pub(crate) fn is_quick(&self) -> bool {
        self.quick_epoch == routes::epoch()
    }

    #[inline(always)]
    pub(crate) fn takes(&self, topic: Topics) -> bool {
        self.lanes.first().is_some_and(|lane| lane.topics.overlaps(topic))
    }

    /// The slot of a short text, if the thread has lately sent it. Only for [`crate::Thread::quickly`].
    ///
    /// # Safety
    /// `text` is null or a C string.
    #[inline(always)]
    pub unsafe fn recall(&self, text: *const c_char) -> Option<Slot> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.names.recall(text) }
    }

    /// As [`Self::recall`], for a text of any length.
    ///
    /// # Safety
    /// `text` is null or a C string.
    #[inline(always)]
    pub unsafe fn recall_long(&self, text: *const c_char) -> Option<Slot> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.names.recall_long(text) }
    }

    #[inline(always)]
    pub fn new_id_quickly(&mut self) -> Option<u64> {
        self.ids.peek().inspect(|&id| self.ids.take(id))
    }

    /// Emits a record if its chunk has room. Only for [`crate::Thread::quickly`].
    #[inline(always)]
    pub fn emit_quickly(&mut self, record: impl Record) -> Option<()> {
        self.emit_quickly_at(TickSource::Counter.now(), record)
    }

    /// For several records that share one look at the clock.
    #[inline(always)]
    pub fn emit_quickly_at(&mut self, time: u64, record: impl Record) -> Option<()> {
        self.lanes.first_mut()?.writer.write_if_it_fits(record.encode(time).as_ref()).then_some(())
    }

    /// Tells the reader of the recording something. Notices with the same text add up their counts.
    pub fn notice(&mut self, kind: NoticeKind, message: &str, count: u64) {
        self.prepare();
        let message = self.intern_str(message);
        self.emit(Topics::CONTEXT, wire::Notice { message, kind, count });
    }

    #[inline(always)]
    pub(crate) fn is_current(&self) -> bool {
        self.epoch == routes::epoch()
    }

    /// Writes to one route alone, which need not be on the list.
    pub(crate) fn only_to(route: &Route) -> Self {
        let (mut emitter, (_, mut routes)) = (Self::default(), routes::snapshot());
        routes.list = vec![route.clone()];
        emitter.adopt(&routes);
        emitter
    }

    pub(crate) fn announce_program(&mut self, is_paused: bool) {
        let (command, place) = identity::program();
        let (rank, ranks) = (place.map(|it| it.rank.into()), place.and_then(|it| Some(it.ranks?.into())));
        let command = self.intern(command);
        self.emit(Topics::CONTEXT, wire::Program { command, rank, ranks, is_paused });
    }

    #[cold]
    fn follow_switch(&mut self) {
        pause::take_switch().into_iter().for_each(|is_paused| self.set_paused(is_paused));
    }

    /// Pauses or resumes the recorder's route, for all threads.
    pub(crate) fn set_paused(&mut self, is_paused: bool) {
        routes::set_paused(is_paused);
        self.follow_routes();
        let (record, time) = (wire::Paused { is_paused }, now());
        for lane in self.lanes.iter_mut().filter(|lane| lane.turn != NOT_RECORDERS) {
            lane.has_context = (lane.has_context || lane.send_context(&self.context, &mut self.names, time))
                && lane.send(&record, &mut self.names, time);
            self.lacks_definitions |= !lane.has_context;
        }
    }

    #[cold]
    fn follow_routes(&mut self) {
        let (epoch, routes) = routes::snapshot();
        self.adopt(&routes);
        self.epoch = epoch;
        if routes::take_announcement(&routes) {
            self.announce_program(routes.is_paused);
        }
    }

    /// Call it before the state of a thread is freed.
    pub(crate) fn bequeath_key(&self) {
        identity::bequeath_key(self.incarnation, self.context.hello.thread);
    }

    fn adopt(&mut self, routes: &Routes) {
        self.names.doubt_hints();
        if self.incarnation != routes.incarnation {
            self.lanes.drain(..).for_each(|lane| lane.writer.abandon());
            self.ids = IdBlock::default();
            let thread = identity::former_key(routes.incarnation).unwrap_or_else(|| self.ids.next());
            let (process, loan) = (routes.identity, self.context.hello.loan);
            let (pid, parent_pid, pid_namespace) = (process.pid, process.parent_pid, process.pid_namespace);
            self.context.hello = Hello { pid, parent_pid, pid_namespace, thread, loan, ..Hello::default() };
            self.incarnation = routes.incarnation;
        }
        self.lanes.retain(|lane| routes.list.iter().any(|route| route.activation == lane.activation));
        for route in &routes.list {
            if self.lanes.iter().all(|lane| lane.activation != route.activation) {
                let taken = self.lanes.iter().fold(0, |bits, lane| bits | lane.bit);
                let bit = 1 << taken.trailing_ones();
                self.names.unsend(bit);
                self.lacks_definitions = true;
                let writer = Writer::new(route.channel.clone(), route.owner);
                self.lanes.push(Lane {
                    writer,
                    topics: route.topics,
                    bit,
                    has_context: false,
                    activation: route.activation,
                    turn: if route.is_recorders { 0 } else { NOT_RECORDERS },
                });
            }
            let lane = self.lanes.iter_mut().find(|lane| lane.activation == route.activation);
            match lane.filter(|_| route.is_recorders) {
                Some(lane) if routes.is_paused => lane.topics = route.topics.while_paused(),
                // The reader gave up all that was open when the pause began.
                Some(lane) if lane.turn != routes.turn => {
                    (lane.topics, lane.turn, lane.has_context) = (route.topics, routes.turn, false);
                    self.lacks_definitions = true;
                }
                _ => {}
            }
        }
    }
}

impl Drop for Emitter {
    fn drop(&mut self) {
        // A thread that came through a fork, and wrote nothing since, still has its parent's chunks.
        if !self.is_current() && self.incarnation != routes::incarnation() {
            self.lanes.drain(..).for_each(|lane| lane.writer.abandon());
        }
    }
}

impl Lane {
    /// False if the record was dropped, which the channel has counted once.
    #[inline(always)]
    fn send(&mut self, record: &impl Record, names: &mut Names, time: u64) -> bool {
        let mut has_texts = true;
        record.slots(|slot| {
            let is_sent = names.entries[usize::from(slot.0)].sent & self.bit != 0;
            has_texts = has_texts && (is_sent || self.send_text(slot, names, time));
        });
        has_texts && self.writer.write(record.encode(time).as_ref())
    }

    #[cold]
    fn send_text(&mut self, slot: Slot, names: &mut Names, time: u64) -> bool {
        let entry = &mut names.entries[usize::from(slot.0)];
        let sent = Text::encode(slot, entry.text.to_bytes(), time, |words| self.writer.write(words));
        entry.sent |= if sent { self.bit } else { 0 };
        sent
    }

    #[cold]
    fn send_context(&mut self, context: &Context, names: &mut Names, time: u64) -> bool {
        // While the channel is jammed this runs for every record, so it must make no system call.
        if !self.writer.has_room() {
            self.writer.channel().count_dropped(1);
            return false;
        }
        let (tid, name) = identity::thread();
        let external = context.external_ids.last().map(|&id| wire::External { unused: 0, id: Some(id) });
        // The record that ended the pause may be among those that were lost.
        let has_resumed = ![0, NOT_RECORDERS].contains(&self.turn) && self.topics.overlaps(Topics::RANGES);
        self.send(&Hello { tid, name, ..context.hello }, names, time)
            && (!has_resumed || self.send(&wire::Paused { is_paused: false }, names, time))
            && external.is_none_or(|external| self.send(&external, names, time))
            && (context.suppressions == 0
                || self.send(&wire::Suppressed { is_suppressed: true }, names, time))
            && context.ranges.iter().all(|&OpenRange { id, label, .. }| {
                self.send(&wire::AlreadyPushed { label, id }, names, time)
            })
    }
}
