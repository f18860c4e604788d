//! The rows made so far, and the tables of distinct things that they refer to.

use std::sync::Arc;

use lanescope_model::rows::{Gpu, Notice, NoticeKind, RangePath};
use lanescope_model::{Batch, CorrelationId, GpuId, IdSpace, NameId, PathId, ProcessId, TrackId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::amd_code::AmdCode;
use crate::gpu_code::GpuCode;
use crate::ledger::{Ledger, Retirement};
use crate::pipes::Pipes;
use crate::stacks::Stacks;
use crate::{Arrival, Functions, Matcher, Pid};

/// A consumer empties `batch` as it likes. Each name and entity is in it before, or with, the first
/// row that refers to it.
pub struct Output {
    pub batch: Batch,
    /// A recorder hands it on from one run of the program to the next.
    pub matcher: Matcher,
    pub functions: Functions,
    pub(crate) ids: IdSpace,
    pub(crate) has_recorded: bool,
    /// Absent where nobody asks for retirements, as it costs a look-up a range.
    ledger: Option<Ledger>,
    demangle: fn(&str) -> Option<String>,
    pub(crate) digest: Option<fn(&[u8]) -> String>,
    pub(crate) gpu_code: GpuCode,
    pub(crate) amd_code: AmdCode,
    /// The names that have only been labels or files' paths. Absent where nothing is forgotten.
    pub(crate) passing: Option<FxHashSet<NameId>>,
    /// Where things are forgotten: when each thread and process ended, by its id.
    pub(crate) ended: FxHashMap<i64, i64>,
    pub(crate) names: FxHashMap<Arc<str>, NameId>,
    pub(crate) texts: FxHashMap<NameId, Arc<str>>,
    demangled: FxHashMap<NameId, NameId>,
    pub(crate) paths: FxHashMap<(PathId, NameId, bool), PathId>,
    notices: FxHashMap<(ProcessId, NameId), Notice>,
    gpus: FxHashMap<NameId, GpuId>,
    pub(crate) stacks: Stacks,
    pub(crate) pipes: Pipes,
    pub(crate) arrivals: Vec<Arrival>,
    /// Of the last thread that began with each id.
    pub(crate) thread_tracks: FxHashMap<(Pid, u32), TrackId>,
}

impl Output {
    pub(crate) fn new(options: &crate::Options) -> Self {
        Self {
            batch: Batch::default(),
            matcher: Matcher::default(),
            functions: Functions::default(),
            ids: IdSpace::of_part(options.part),
            has_recorded: false,
            ledger: options.retire.then(Ledger::default),
            demangle: options.demangle,
            digest: options.digest,
            gpu_code: GpuCode::default(),
            amd_code: AmdCode::new(options.functions_in),
            passing: options.forgets.then(FxHashSet::default),
            ended: FxHashMap::default(),
            names: FxHashMap::default(),
            texts: FxHashMap::default(),
            demangled: FxHashMap::default(),
            paths: FxHashMap::default(),
            notices: FxHashMap::default(),
            gpus: FxHashMap::default(),
            stacks: Stacks::with_limit(options.max_stacks),
            pipes: Pipes::default(),
            arrivals: Vec::new(),
            thread_tracks: FxHashMap::default(),
        }
    }

    /// The ids retired since the last call. Their last rows are in `batch` or came before.
    pub fn take_retired(&mut self) -> Vec<Retirement> {
        self.ledger.as_mut().map(|ledger| std::mem::take(&mut ledger.retired)).unwrap_or_default()
    }

    /// Those that are still to be retired.
    pub fn open_ids(&self) -> impl Iterator<Item = CorrelationId> {
        self.ledger.iter().flat_map(Ledger::open_ids)
    }

    /// What has come since the last call.
    pub fn take_arrivals(&mut self) -> Vec<Arrival> {
        std::mem::take(&mut self.arrivals)
    }

    pub(crate) fn text(&self, name: NameId) -> Arc<str> {
        self.texts.get(&name).cloned().unwrap_or_default()
    }

    pub fn intern(&mut self, text: &str) -> NameId {
        let name = self.intern_in_passing(text);
        self.keep_for_good(name);
        name
    }

    pub(crate) fn keep_for_good(&mut self, name: NameId) {
        self.passing.as_mut().map(|passing| passing.remove(&name));
    }

    pub(crate) fn note_end(&mut self, id: i64, end_ns: i64) {
        if self.passing.is_some() {
            self.ended.insert(id, end_ns);
        }
    }

    /// The name may be forgotten once no slot, open range or launch has it.
    pub(crate) fn intern_in_passing(&mut self, text: &str) -> NameId {
        if text.is_empty() {
            return NameId::NONE;
        }
        if let Some(&id) = self.names.get(text) {
            return id;
        }
        let (id, text) = (self.ids.fresh(), Arc::<str>::from(text));
        self.names.insert(text.clone(), id);
        self.texts.insert(id, text.clone());
        self.passing.as_mut().map(|passing| passing.insert(id));
        self.batch.names.push((id, text));
        id
    }

    /// Adds `count` to the notice with this message.
    pub fn notice(&mut self, process: ProcessId, kind: NoticeKind, message: NameId, count: u64) {
        let fresh = || Notice { id: self.ids.fresh(), process, kind, message, count: 0 };
        let notice = self.notices.entry((process, message)).or_insert_with(fresh);
        notice.count = notice.count.saturating_add_unsigned(count);
        self.batch.push(*notice);
    }

    /// A notice about the whole part.
    pub fn note(&mut self, kind: NoticeKind, message: &str, count: u64) {
        let message = self.intern(message);
        self.notice(ProcessId::NONE, kind, message, count);
    }

    pub(crate) fn demangled(&mut self, symbol: NameId) -> NameId {
        if let Some(&name) = self.demangled.get(&symbol) {
            return name;
        }
        let readable = self.texts.get(&symbol).and_then(|text| (self.demangle)(text));
        let name = readable.map_or(symbol, |text| self.intern(&text));
        self.demangled.insert(symbol, name);
        name
    }

    pub(crate) fn path(&mut self, labels: impl Iterator<Item = NameId>, estimated: bool) -> PathId {
        labels.fold(PathId::NONE, |parent, name| {
            *self.paths.entry((parent, name, estimated)).or_insert_with(|| {
                let id = self.ids.fresh();
                self.batch.push(RangePath { id, parent, name, estimated });
                id
            })
        })
    }

    /// Processes that share a GPU number it differently, so it is known by its UUID.
    pub(crate) fn gpu(&mut self, gpu: Gpu) -> GpuId {
        if let Some(&id) = self.gpus.get(&gpu.uuid).filter(|_| !gpu.uuid.is_none()) {
            return id;
        }
        let id = self.ids.fresh();
        self.gpus.insert(gpu.uuid, id);
        self.batch.push(Gpu { id, ..gpu });
        self.arrivals.extend(self.texts.get(&gpu.uuid).map(|uuid| Arrival::Gpu { uuid: uuid.clone() }));
        id
    }

    pub(crate) fn gpu_with(&self, uuid: &str) -> Option<GpuId> {
        self.gpus.get(self.names.get(uuid)?).copied()
    }

    #[inline(always)]
    pub(crate) fn open(&mut self, id: CorrelationId, parent: CorrelationId) {
        if let Some(ledger) = &mut self.ledger {
            ledger.open(id, parent);
        }
    }

    pub(crate) fn hold(&mut self, id: CorrelationId) {
        if let Some(ledger) = &mut self.ledger {
            ledger.hold(id);
        }
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, id: CorrelationId, completed: bool) {
        if let Some(ledger) = &mut self.ledger {
            ledger.release(id, completed);
        }
    }
}
