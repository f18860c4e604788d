//! OpenMP's regions and waits, through OMPT, its interface for tools.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_model::rows::NoticeKind;
use lanescope_model::wire::{self, Record};
use lanescope_session::{Thread, Topics};
use lanescope_stacks::Origin;

use crate::{emit, interpose, is_on};

const SCOPE_BEGIN: c_int = 1;
const TASK_IMPLICIT: c_int = 2;
const TASKWAIT: c_int = 5;
const TASKGROUP: c_int = 6;

/// The word that the runtime keeps for us with each task: these flags, under the id of its team.
type Task = u64;
const IS_WAITING: Task = 1;
const IS_AT_BARRIER: Task = 2;
const IS_ODD_BARRIER: Task = 4;
const TEAM_SHIFT: u32 = 3;

type SetCallback = extern "C" fn(c_int, *const c_void) -> c_int;
type Lookup = extern "C" fn(*const c_char) -> Option<SetCallback>;

#[repr(C)]
struct Tool {
    initialize: extern "C" fn(Lookup, c_int, *mut u64) -> c_int,
    finalize: extern "C" fn(*mut u64),
    data: u64,
}

/// A runtime takes one tool, and the program's own comes first.
#[unsafe(no_mangle)]
extern "C" fn ompt_start_tool(version: c_uint, runtime: *const c_char) -> *mut Tool {
    extern "C" fn finalize(_: *mut u64) {}
    type Start = extern "C" fn(c_uint, *const c_char) -> *mut Tool;
    // LLVM's runtime has one too, which asks the libraries after it, and so perhaps us again.
    static IS_ASKING: AtomicBool = AtomicBool::new(false);
    if IS_ASKING.swap(true, Relaxed) {
        return std::ptr::null_mut();
    }
    // SAFETY: the standard gives every function of this name that signature.
    let next = interpose::definition(c"ompt_start_tool", 0)
        .map(|next| unsafe { std::mem::transmute::<usize, Start>(next) });
    let other = next.map_or(std::ptr::null_mut(), |start| start(version, runtime));
    IS_ASKING.store(false, Relaxed);
    if !is_on() {
        other
    } else if other.is_null() && std::env::var_os("OMP_TOOL_LIBRARIES").is_none_or(|list| list.is_empty()) {
        Box::into_raw(Box::new(Tool { initialize, finalize, data: 0 }))
    } else {
        let message = "OpenMP's regions and waits are not recorded, as another tool has its interface";
        Thread::with(|thread| thread.notice(NoticeKind::Warning, message, 1));
        other
    }
}

extern "C" fn initialize(lookup: Lookup, _device: c_int, _data: *mut u64) -> c_int {
    let callbacks: [(c_int, *const c_void); 5] = [
        (3, parallel_begin as _),
        (4, parallel_end as _),
        (6, task_schedule as _),
        (7, implicit_task as _),
        (16, sync_region_wait as _),
    ];
    let set = lookup(c"ompt_set_callback".as_ptr());
    set.map(|set| callbacks.map(|(event, callback)| set(event, callback))).is_some().into()
}

#[inline(always)]
fn emit_with_stack<R: Record>(mut record: impl FnMut(u32) -> R) {
    let origin = Origin::here();
    let quickly = |thread: &mut Thread| {
        let stack = thread.recall_call_stack(&origin)?;
        thread.emit_quickly(record(stack))
    };
    if Thread::quickly(Topics::RUNTIMES, quickly).is_none() {
        Thread::annotate(|thread| {
            let stack = thread.call_stack(&origin);
            thread.emit(Topics::RUNTIMES, record(stack));
        });
    }
}

extern "C" fn parallel_begin(_task: usize, _frame: usize, team: &mut u64) {
    let quickly = Thread::quickly(Topics::RUNTIMES, |thread| thread.new_id_quickly());
    *team = quickly.or_else(|| Thread::with(|thread| thread.new_id())).unwrap_or(0);
    emit_with_stack(|stack| wire::TeamBegan { stack, team: *team });
}

extern "C" fn parallel_end(team: &u64) {
    emit(wire::TeamEnded { unused: 0, team: *team });
}

extern "C" fn implicit_task(
    end: c_int,
    team: Option<&u64>,
    task: &mut Task,
    threads: c_uint,
    _index: c_uint,
    flags: c_int,
) {
    if let Some(&team) = team.filter(|_| end == SCOPE_BEGIN && flags & TASK_IMPLICIT != 0) {
        *task = 0;
        emit(wire::TeamJoined { threads, team });
    }
}

extern "C" fn sync_region_wait(kind: c_int, end: c_int, team: Option<&u64>, task: Option<&mut Task>) {
    let Some(task) = task else { return };
    if end != SCOPE_BEGIN {
        *task &= !IS_WAITING;
        return emit(wire::TeamWaitEnded { unused: 0 });
    }
    let (turn, team) = (*task & IS_ODD_BARRIER, team.copied().unwrap_or(0));
    let place =
        if matches!(kind, TASKWAIT | TASKGROUP) { turn } else { turn ^ IS_ODD_BARRIER | IS_AT_BARRIER };
    *task = team << TEAM_SHIFT | place | IS_WAITING;
    begin_wait(*task);
}

/// A thread that waits runs other tasks meanwhile.
extern "C" fn task_schedule(before: Option<&Task>, _status: c_int, after: Option<&Task>) {
    let is_waiting = |task: &&Task| **task & IS_WAITING != 0;
    if let Some(&task) = after.filter(is_waiting) {
        begin_wait(task);
    } else if after.is_some() && before.filter(is_waiting).is_some() {
        emit(wire::TeamWaitEnded { unused: 0 });
    }
}

fn begin_wait(task: Task) {
    let barrier = (task & IS_AT_BARRIER != 0).then_some(u64::from(task & IS_ODD_BARRIER != 0));
    emit_with_stack(|stack| wire::TeamWait { stack, team: task >> TEAM_SHIFT, barrier });
}
