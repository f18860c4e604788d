//! Chosen Python functions: by `sys.monitoring`, in which the others cost nothing, or before 3.12 by a profile function.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use lanescope_model::instrumentation::Question;
use lanescope_model::rows::NoticeKind;
use lanescope_session::Thread;
use rustc_hash::FxHashMap;

use crate::asking::ask;
use crate::{SETTINGS, calls};

/// Takes the first free place among the tools, of those that Python gives no other use.
const WITH_MONITORING: &CStr = c"
from sys import monitoring as m
tool = next(tool for tool in (4, 3) if m.get_tool(tool) is None)
m.use_tool_id(tool, 'lanescope')
e = m.events
for event, callback in ((e.PY_START, begin), (e.PY_RESUME, begin), (e.PY_THROW, throw), (e.PY_RETURN, end), (e.PY_YIELD, end), (e.PY_UNWIND, unwind)):
    m.register_callback(tool, event, callback)
m.set_events(tool, e.PY_START | e.PY_RESUME | e.PY_THROW | e.PY_RETURN | e.PY_YIELD | e.PY_UNWIND)
DISABLE = m.DISABLE
";
const WITH_PROFILE: &CStr = c"
import threading
threading.setprofile(adopt)
";
const FILE_INPUT: c_int = 257;
const FAST_CALL: c_int = 0x80;
const TRACE_CALL: c_int = 0;
const TRACE_RETURN: c_int = 3;

type Object = *mut c_void;
type Callback = unsafe extern "C" fn(Object, *const Object, isize) -> Object;

#[repr(C)]
struct Method(*const c_char, Callback, c_int, *const c_char);

macro_rules! interpreter {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        struct Api {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            none: usize,
        }

        impl Api {
            fn find() -> Option<Self> {
                let find = |name| Some(lanescope_stacks::find_after_us(name)?.0);
                Some(Self {
                    // SAFETY: CPython 3.10 and later define it so.
                    $($name: unsafe {
                        std::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) $(-> $result)?>(find(stringify!($name))?)
                    },)*
                    none: find("Py_NewRef").and(find("_Py_NoneStruct"))?,
                })
            }
        }
    };
}

interpreter! {
    PySys_AddAuditHook(unsafe extern "C" fn(*const c_char) -> c_int, Object) -> c_int;
    PySys_GetObject(*const c_char) -> Object;
    Py_IsInitialized() -> c_int;
    Py_IncRef(Object);
    Py_DecRef(Object);
    PyErr_Clear();
    PyDict_New() -> Object;
    PyDict_GetItemString(Object, *const c_char) -> Object;
    PyDict_SetItemString(Object, *const c_char, Object) -> c_int;
    PyCFunction_NewEx(*const Method, Object, Object) -> Object;
    PyRun_StringFlags(*const c_char, c_int, Object, Object, Object) -> Object;
    PyObject_GetAttrString(Object, *const c_char) -> Object;
    PyUnicode_AsUTF8(Object) -> *const c_char;
    PyFrame_GetCode(Object) -> Object;
    PyEval_SetProfile(unsafe extern "C" fn(Object, Object, c_int, Object) -> c_int, Object);
}

static API: OnceLock<Api> = OnceLock::new();
static DISABLE: OnceLock<usize> = OnceLock::new();
/// The number of each code object that is chosen. All are kept alive, so that no other takes an address. The GIL
/// keeps a fork from finding it locked.
static CODE: Mutex<Option<FxHashMap<usize, Option<u32>>>> = Mutex::new(None);

pub(crate) fn await_interpreter() {
    if let Some(api) = Api::find() {
        // SAFETY: it may be called before the interpreter starts, and the hook is never unloaded.
        unsafe { (API.get_or_init(|| api).PySys_AddAuditHook)(on_audit, null_mut()) };
    }
}

/// Python tells of each thing that it is about to run.
unsafe extern "C" fn on_audit(event: *const c_char) -> c_int {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    let Some(api) = API.get().filter(|_| !HAS_BEGUN.load(Relaxed)) else { return 0 };
    // SAFETY: the event is a C string, and an interpreter that is running calls with the GIL and with no error set.
    unsafe {
        let event = CStr::from_ptr(event).to_bytes();
        let runs = event == b"exec" || event.starts_with(b"cpython.run_");
        if runs
            && (api.Py_IsInitialized)() != 0
            && !HAS_BEGUN.swap(true, Relaxed)
            && api.begin_tracing().is_none()
        {
            (api.PyErr_Clear)();
            let message = "Python's functions are not traced, as other tools have all of `sys.monitoring`";
            Thread::with(|thread| thread.notice(NoticeKind::Warning, message, 1));
        }
    }
    0
}

/// Each of these needs the GIL.
impl Api {
    unsafe fn begin_tracing(&self) -> Option<()> {
        let callbacks: [(&CStr, Callback); 5] =
            [(c"begin", begin), (c"throw", throw), (c"end", end), (c"unwind", unwind), (c"adopt", adopt)];
        // SAFETY: as the caller promises. Nothing here is ever freed.
        unsafe {
            let names = Some((self.PyDict_New)()).filter(|it| !it.is_null())?;
            for (name, callback) in callbacks {
                let method = Box::leak(Box::new(Method(name.as_ptr(), callback, FAST_CALL, null())));
                let function = (self.PyCFunction_NewEx)(method, null_mut(), null_mut());
                (!function.is_null() && (self.PyDict_SetItemString)(names, name.as_ptr(), function) == 0)
                    .then_some(())?;
            }
            let is_old = (self.PySys_GetObject)(c"monitoring".as_ptr()).is_null();
            let script = if is_old { WITH_PROFILE } else { WITH_MONITORING };
            (!(self.PyRun_StringFlags)(script.as_ptr(), FILE_INPUT, names, names, null_mut()).is_null())
                .then_some(())?;
            match is_old {
                true => (self.PyEval_SetProfile)(on_profile, null_mut()),
                false => _ = DISABLE.set((self.PyDict_GetItemString)(names, c"DISABLE".as_ptr()) as usize),
            }
        }
        Some(())
    }

    unsafe fn text(&self, code: Object, attribute: &CStr) -> Option<String> {
        // SAFETY: as the caller promises, and the text lasts as long as its object.
        unsafe {
            let value = (self.PyObject_GetAttrString)(code, attribute.as_ptr());
            let text = if value.is_null() { null() } else { (self.PyUnicode_AsUTF8)(value) };
            let text = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into());
            (self.Py_DecRef)(value);
            text.or_else(|| ((self.PyErr_Clear)(), None).1)
        }
    }

    /// With `learns`, no error may be set.
    unsafe fn number_of(&self, code: Object, learns: bool) -> Option<u32> {
        let known = CODE.lock().ok()?.get_or_insert_default().get(&(code as usize)).copied();
        if known.is_some() || !learns {
            return known?;
        }
        // SAFETY: as the caller promises.
        let (name, file) = unsafe {
            let name = self.text(code, c"co_qualname").or_else(|| self.text(code, c"co_name"));
            (name.unwrap_or_default(), self.text(code, c"co_filename").unwrap_or_default())
        };
        let choice = &SETTINGS.get()?.choice;
        let number = (choice.takes_name(&name) && choice.takes_module(&file)).then(|| {
            let question = Question::PythonFunction { file: file.into(), name: name.into() };
            Some(u32::from_le_bytes(Thread::with(|thread| ask(&question, thread))??.try_into().ok()?))
        });
        // Monitoring does not ask again about one that is not chosen.
        if number.is_some() || DISABLE.get().is_none() {
            // SAFETY: as the caller promises.
            unsafe { (self.Py_IncRef)(code) };
            CODE.lock().ok()?.get_or_insert_default().insert(code as usize, number.flatten());
        }
        number?
    }

    unsafe fn reference(&self, object: Option<&usize>) -> Object {
        let object = *object.unwrap_or(&self.none) as Object;
        // SAFETY: as the caller promises.
        unsafe { (self.Py_IncRef)(object) };
        object
    }
}

/// Defines a callback of `sys.monitoring`, whose first argument is the code.
macro_rules! monitor {
    ($($name:ident(learns: $learns:literal, may_disable: $may_disable:literal) => $tell:expr;)*) => {$(
        unsafe extern "C" fn $name(_: Object, arguments: *const Object, count: isize) -> Object {
            let Some(api) = API.get().filter(|_| count > 0) else { return null_mut() };
            // SAFETY: Python calls it with the GIL, that many arguments, and no error set.
            unsafe {
                let number = api.number_of(*arguments, $learns).inspect(|&number| $tell(number));
                api.reference(DISABLE.get().filter(|_| $may_disable && number.is_none()))
            }
        }
    )*};
}

fn start(number: u32) {
    calls::announce_start(number, usize::MAX);
}

monitor! {
    begin(learns: true, may_disable: true) => start;
    end(learns: true, may_disable: true) => |number| calls::announce_end(number, true);
    throw(learns: false, may_disable: false) => start;
    unwind(learns: false, may_disable: false) => |number| calls::announce_end(number, false);
}

unsafe extern "C" fn on_profile(_: Object, frame: Object, what: c_int, result: Object) -> c_int {
    let Some(api) = API.get().filter(|_| [TRACE_CALL, TRACE_RETURN].contains(&what)) else { return 0 };
    // SAFETY: Python calls it with the GIL and a frame, and with no error set as a function begins.
    unsafe {
        let code = (api.PyFrame_GetCode)(frame);
        match api.number_of(code, what == TRACE_CALL) {
            Some(number) if what == TRACE_CALL => start(number),
            Some(number) => calls::announce_end(number, !result.is_null()),
            None => {}
        }
        (api.Py_DecRef)(code);
    }
    0
}

/// `threading` makes it each new thread's profile function. At its first call it puts the quicker one in its place.
unsafe extern "C" fn adopt(_: Object, arguments: *const Object, count: isize) -> Object {
    let Some(api) = API.get().filter(|_| count > 0) else { return null_mut() };
    // SAFETY: Python calls it with the GIL, and with the frame of the thread's `run`.
    unsafe {
        (api.PyEval_SetProfile)(on_profile, null_mut());
        on_profile(null_mut(), *arguments, TRACE_CALL, null_mut());
        api.reference(None)
    }
}
