//! Strings that live for ever, and whose address stands for their content.

use std::ffi::{CStr, CString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

struct Node {
    text: CString,
    next: *mut Node,
}

/// Lists that only grow. With no lock, a fork cannot catch them half changed.
static BUCKETS: [AtomicPtr<Node>; 1024] = [const { AtomicPtr::new(null_mut()) }; 1024];

pub(crate) fn register(text: &CStr) -> &'static CStr {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let bucket = &BUCKETS[hasher.finish() as usize % BUCKETS.len()];
    // SAFETY: a node is complete before it is published, and is never changed or freed afterwards.
    let follow = |node: *mut Node| unsafe { node.as_ref::<'static>() };
    loop {
        let head = bucket.load(Acquire);
        let mut nodes = std::iter::successors(follow(head), |node| follow(node.next));
        if let Some(node) = nodes.find(|node| *node.text == *text) {
            return &node.text;
        }
        let node = Box::into_raw(Box::new(Node { text: text.into(), next: head }));
        if bucket.compare_exchange(head, node, AcqRel, Acquire).is_err() {
            // SAFETY: it was never published.
            drop(unsafe { Box::from_raw(node) });
        }
    }
}

/// # Safety
/// `text` is null or ends with a zero.
pub(crate) unsafe fn from_wide(text: *const libc::wchar_t) -> CString {
    if text.is_null() {
        return CString::default();
    }
    // SAFETY: as the caller promises.
    let units = unsafe { std::slice::from_raw_parts(text, libc::wcslen(text)) };
    let characters =
        units.iter().map(|&unit| char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER));
    CString::new(characters.collect::<String>()).unwrap_or_default()
}
