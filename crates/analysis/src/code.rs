//! Functions, and places in them. They are known by their text, since each part has its own ids.

use std::borrow::Cow;
use std::sync::Arc;

use lanescope_model::rows::{Frame, FrameKind};
use lanescope_model::{Catalog, FrameId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

pub(crate) const UNNAMED_JIT: &str = "(JIT code)";

/// What the C and C++ libraries run before the first function of a program or a thread.
const START_UP_FUNCTIONS: [&str; 13] = [
    "_start",
    "__libc_start_main",
    "__libc_start_main_impl",
    "__libc_start_main_alias_2",
    "__libc_start_call_main",
    "main",
    "clone",
    "__clone",
    "clone3",
    "__clone3",
    "__GI___clone3",
    "start_thread",
    "execute_native_thread_routine",
];
/// Distributions strip the names of most of those functions from these.
const START_UP_LIBRARIES: [&str; 4] = ["libc.so", "libc-2.", "libpthread", "libstdc++"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CodeKind {
    Native,
    Python,
    Interpreter,
    Jit,
    /// An operator, a module or a call that another profiler traced.
    Traced,
    /// A remark in place of a frame, such as `(truncated)`.
    Marker,
    /// A function that waited, and that no sample has.
    Wait,
    Kernel,
    Copy,
    Memset,
    Graph,
    /// A source line of a kernel. Its time is an estimate from PC samples.
    #[serde(rename = "gpu_line")]
    GpuLine,
}

impl CodeKind {
    pub fn is_machine_code(self) -> bool {
        matches!(self, Self::Native | Self::Interpreter | Self::Jit)
    }

    pub fn is_gpu_work(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy | Self::Memset | Self::Graph | Self::GpuLine)
    }

    /// Only kernels and copies have recorded names.
    pub(crate) fn name_of_work(self, recorded: &str) -> &str {
        match self {
            Self::Memset => "memset",
            Self::Graph => "graph",
            _ => recorded,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId(pub usize);

/// Text that is not known is empty.
#[derive(Debug)]
pub struct Function<'a> {
    pub name: Cow<'a, str>,
    pub kind: CodeKind,
    pub file: &'a str,
    pub module: &'a str,
}

impl Function<'_> {
    pub(crate) fn is_in_start_up_library(&self) -> bool {
        START_UP_LIBRARIES.iter().any(|start| base_name(self.module).starts_with(start))
    }
}

/// A line of a function, or the whole function where lines are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site<'a> {
    pub function: FunctionId,
    pub file: &'a str,
    pub line: Option<i64>,
}

/// One function of a frame, which has several where code was inlined.
#[derive(Clone, Copy)]
pub(crate) struct Activation {
    pub(crate) site: SiteId,
    pub(crate) kind: FrameKind,
    pub(crate) is_start_up: bool,
}

pub(crate) struct Code<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) functions: Vec<Function<'a>>,
    /// By function.
    pub(crate) are_users: Vec<bool>,
    pub(crate) sites: Vec<Site<'a>>,
    /// By kind, name, and the file or module that tells it from its namesakes.
    function_ids: FxHashMap<(CodeKind, Cow<'a, str>, &'a str), FunctionId>,
    native_by_name: FxHashMap<&'a str, FunctionId>,
    site_ids: FxHashMap<Site<'a>, SiteId>,
    frames: FxHashMap<FrameId, Arc<[Activation]>>,
}

impl<'a> Code<'a> {
    pub(crate) fn new(catalog: &'a Catalog) -> Self {
        let (functions, are_users, sites, function_ids, native_by_name, site_ids, frames) =
            Default::default();
        Self { catalog, functions, are_users, sites, function_ids, native_by_name, site_ids, frames }
    }

    /// From the outermost inwards.
    pub(crate) fn activations(&mut self, id: FrameId) -> Arc<[Activation]> {
        if let Some(known) = self.frames.get(&id) {
            return known.clone();
        }
        let (catalog, mut seen) = (self.catalog, FxHashSet::default());
        let outer = |frame: &Frame| catalog.get(frame.inlined_into);
        let frames: Vec<_> = std::iter::successors(Some(catalog.get(id).unwrap_or_default()), outer)
            .take_while(|frame| seen.insert(frame.id))
            .collect();
        let activations: Arc<[_]> = frames.iter().rev().map(|frame| self.activation(frame)).collect();
        self.frames.insert(id, activations.clone());
        activations
    }

    /// The site of something that is no frame.
    pub(crate) fn named(&mut self, kind: CodeKind, name: Cow<'a, str>) -> SiteId {
        let function = self.function(Function { name, kind, file: "", module: "" });
        self.site(Site { function, file: "", line: None })
    }

    /// A wait has only its function's name. This joins it to a native function of that name seen so far.
    pub(crate) fn waiting_in(&mut self, name: &'a str) -> SiteId {
        match self.native_by_name.get(name) {
            Some(&function) => self.site(Site { function, file: "", line: None }),
            None => self.named(CodeKind::Wait, name.into()),
        }
    }

    fn activation(&mut self, frame: &Frame) -> Activation {
        let [symbol, file, module] =
            [frame.function, frame.file, frame.module].map(|id| self.catalog.name(id));
        let library = base_name(module);
        let name = match (symbol, frame.address) {
            ("", _) if frame.kind == FrameKind::Jit => UNNAMED_JIT.into(),
            ("", Some(address)) if !module.is_empty() => format!("{library}+{address:#x}").into(),
            ("", _) => "(unknown)".into(),
            _ => symbol.into(),
        };
        let kind = match frame.kind {
            FrameKind::Native => CodeKind::Native,
            FrameKind::Python => CodeKind::Python,
            FrameKind::Interpreter => CodeKind::Interpreter,
            FrameKind::Jit => CodeKind::Jit,
            FrameKind::Traced => CodeKind::Traced,
            FrameKind::Gpu => CodeKind::GpuLine,
            FrameKind::Truncated | FrameKind::OtherThread | FrameKind::Profiler => CodeKind::Marker,
        };
        let function = self.function(Function { name, kind, file, module });
        if matches!(kind, CodeKind::Native | CodeKind::Traced) && !symbol.is_empty() {
            self.native_by_name.entry(symbol).or_insert(function);
        }
        let is_unnamed = symbol.is_empty() || symbol.starts_with(library);
        let is_start_up = kind == CodeKind::Native
            && (START_UP_FUNCTIONS.contains(&symbol)
                || is_unnamed && START_UP_LIBRARIES.iter().any(|start| library.starts_with(start)));
        Activation {
            site: self.site(Site { function, file, line: frame.line }),
            // Python's own tracebacks leave the machinery of imports out too.
            kind: if file.starts_with("<frozen importlib.") { FrameKind::Interpreter } else { frame.kind },
            is_start_up,
        }
    }

    fn function(&mut self, mut function: Function<'a>) -> FunctionId {
        if function.name.is_empty() {
            function.name = "(unknown)".into();
        }
        let scope = if function.kind == CodeKind::Python { function.file } else { function.module };
        *self.function_ids.entry((function.kind, function.name.clone(), scope)).or_insert_with(|| {
            self.are_users.push(function.is_users());
            self.functions.push(function);
            FunctionId(self.functions.len() - 1)
        })
    }

    fn site(&mut self, site: Site<'a>) -> SiteId {
        *self.site_ids.entry(site).or_insert_with(|| {
            self.sites.push(site);
            SiteId(self.sites.len() - 1)
        })
    }
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// For JSON, where text that is not known is null.
pub(crate) fn known(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}
