//! How records are laid out in words.

use super::{Block, Clock, Envelope, GpuSite, Label, PipeEnd, Posting, Queue, Slot, Work};
use crate::rows::{Direction, MemoryKind, NoticeKind, Role, SampleKind, Sampler, WaitKind};
use crate::{Cell, Usage};

/// The first word of a record.
#[derive(Clone, Copy, Debug)]
pub struct Head(pub u64);

impl Head {
    /// The head and the time.
    pub const WORDS: usize = 2;

    #[inline(always)]
    pub(super) fn new(words: usize, kind: u8, first: u64) -> Self {
        Self(words as u64 | u64::from(kind) << 16 | first << 32)
    }

    #[inline(always)]
    pub fn words(self) -> usize {
        self.0 as u16 as usize
    }

    #[inline(always)]
    pub(super) fn kind(self) -> u8 {
        (self.0 >> 16) as u8
    }

    #[inline(always)]
    pub(super) fn first(self) -> u64 {
        self.0 >> 32
    }
}

/// A record of fixed length.
pub trait Record {
    type Words: AsRef<[u64]>;

    fn encode(&self, time: u64) -> Self::Words;
    /// The texts that must be in the stream before it.
    fn slots(&self, visit: impl FnMut(Slot));
}

/// A part of the text for a slot. The first part replaces what the slot held.
#[derive(Debug, PartialEq, Eq)]
pub struct Text {
    pub slot: Slot,
    pub continues: bool,
    pub bytes: Vec<u8>,
}

impl Text {
    pub(super) const KIND: u8 = u8::MAX;
    /// Longer text is cut. Mangled kernel names reach tens of kilobytes.
    pub const MAX_BYTES: usize = 1 << 20;
    const PART_BYTES: usize = 8192;

    /// Calls `write` with the records for `text` until one is refused.
    pub fn encode(slot: Slot, text: &[u8], time: u64, mut write: impl FnMut(&[u64]) -> bool) -> bool {
        let text = &text[..text.len().min(Self::MAX_BYTES)];
        let mut words = Vec::new();
        (0..text.len().max(1)).step_by(Self::PART_BYTES).all(|offset| {
            let part = &text[offset..text.len().min(offset + Self::PART_BYTES)];
            let first = u64::from(slot.0) | (part.len() as u64) << 16 | u64::from(offset > 0) << 31;
            words.clear();
            words.extend([Head::new(Head::WORDS + part.len().div_ceil(8), Self::KIND, first).0, time]);
            words.extend(as_words(part));
            write(&words)
        })
    }

    pub(super) fn decode(head: Head, body: &[u64]) -> Self {
        let length = (head.first() >> 16 & 0x7fff) as usize;
        let bytes = body.iter().flat_map(|word| word.to_le_bytes()).take(length).collect();
        Self { slot: Slot(head.first() as u16), continues: head.first() >> 31 == 1, bytes }
    }
}

/// The last is padded with zeros.
pub(super) fn as_words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(8).map(|bytes| {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        u64::from_le_bytes(word)
    })
}

/// A field of a record. A record's first field must fit 32 bits.
pub(super) trait Packed: Sized {
    const WORDS: usize;

    /// `words` has exactly [`Self::WORDS`] words, as in `unpack`.
    fn pack(&self, words: &mut [u64]);
    fn unpack(words: &[u64]) -> Self;
    fn slots(&self, _visit: &mut impl FnMut(Slot)) {}
}

macro_rules! packed {
    ($($type:ty: |$value:ident| [$($word:expr),*], |[$($name:ident),*]| $unpack:expr $(, slots [$($slot:expr),*])?;)*) => {$(
        impl Packed for $type {
            const WORDS: usize = [$(stringify!($name)),*].len();

            #[inline(always)]
            fn pack(&self, words: &mut [u64]) {
                let $value = *self;
                words.copy_from_slice(&[$($word),*]);
            }

            #[inline(always)]
            fn unpack(words: &[u64]) -> Self {
                let &[$($name),*] = words else { unreachable!() };
                $unpack
            }

            $(
                #[inline(always)]
                fn slots(&self, visit: &mut impl FnMut(Slot)) {
                    let $value = *self;
                    $(visit($slot);)*
                }
            )?
        }
    )*};
}

#[inline(always)]
fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline(always)]
fn slot_pair(low: Slot, high: Slot) -> u64 {
    u64::from(low.0) | u64::from(high.0) << 16
}

fn queue(word: u64) -> Queue {
    Queue { device: word as u32, stream: (word >> 32) as u32 }
}

packed! {
    u64: |v| [v], |[w]| w;
    PipeEnd: |v| [v.0], |[w]| PipeEnd(w);
    u32: |v| [v.into()], |[w]| w as u32;
    bool: |v| [v.into()], |[w]| w != 0;
    Option<u64>: |v| [v.is_some().into(), v.unwrap_or(0)], |[some, w]| (some != 0).then_some(w);
    [u32; 3]: |v| [pair(v[0], v[1]), v[2].into()], |[a, b]| [a as u32, (a >> 32) as u32, b as u32];
    [u8; 16]: |v| [u128::from_le_bytes(v) as u64, (u128::from_le_bytes(v) >> 64) as u64],
        |[low, high]| (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
    Slot: |v| [v.0.into()], |[w]| Slot(w as u16), slots [v];
    (Slot, Slot): |v| [slot_pair(v.0, v.1)], |[w]| (Slot(w as u16), Slot((w >> 16) as u16)), slots [v.0, v.1];
    Label: |v| [slot_pair(v.name, v.domain)],
        |[w]| Label { name: Slot(w as u16), domain: Slot((w >> 16) as u16) }, slots [v.name, v.domain];
    Block: |v| [matches!(v, Block::Handle(_)).into(), match v { Block::At(key) | Block::Handle(key) => key }],
        |[is_handle, key]| if is_handle != 0 { Block::Handle(key) } else { Block::At(key) };
    Queue: |v| [pair(v.device, v.stream)], |[w]| queue(w);
    Work: |v| [v.start, v.end, v.clock as u64, pair(v.queue.device, v.queue.stream), v.correlation, v.graph, v.node],
        |[start, end, clock, w, correlation, graph, node]|
        Work { start, end, clock: Cell::from_cell(clock as i64), queue: queue(w), correlation, graph, node };
    GpuSite: |v| [pair(v.device, v.function), v.offset, v.correlation],
        |[w, offset, correlation]| GpuSite { device: w as u32, function: (w >> 32) as u32, offset, correlation };
    Clock: |v| [v as u64], |[w]| Cell::from_cell(w as i64);
    Direction: |v| [v as u64], |[w]| Cell::from_cell(w as i64);
    MemoryKind: |v| [v as u64], |[w]| Cell::from_cell(w as i64);
    Posting: |v| [(v.kind as u64) << 2 | u64::from(v.awaits_start) << 1 | u64::from(v.ends_call)],
        |[w]| Posting { kind: Cell::from_cell(w as i64 >> 2), awaits_start: w & 2 != 0, ends_call: w & 1 != 0 };
    Envelope: |v| [pair(v.peer as u32, v.tag as u32)], |[w]| Envelope { peer: w as i32, tag: (w >> 32) as i32 };
    NoticeKind: |v| [v as u64], |[w]| Cell::from_cell(w as i64);
    SampleKind: |v| [v as u64], |[w]| Cell::from_cell(w as i64);
    Sampler: |v| [v as u64], |[w]| Cell::from_cell(w as i64);
    WaitKind: |v| [v as u64], |[w]| Cell::from_cell(w as i64);
    Usage: |v| [v.cpu_ns, v.minor_faults, v.major_faults, v.voluntary_switches, v.involuntary_switches],
        |[cpu_ns, minor_faults, major_faults, voluntary_switches, involuntary_switches]|
        Usage { cpu_ns, minor_faults, major_faults, voluntary_switches, involuntary_switches };
    Role: |v| [v as u64], |[w]| Cell::from_cell(w as i64);
}

/// Declares a struct for each record, and `Any`, which decodes them.
macro_rules! records {
    ($(
        $(#[$doc:meta])*
        $name:ident {
            $(#[$first_doc:meta])* $first:ident: $first_type:ty;
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        }
    )*) => {
        enum Kind {
            $($name,)*
        }

        #[derive(Debug, PartialEq, Eq)]
        pub enum Any {
            Text(Text),
            $($name($name),)*
        }

        impl Any {
            /// `record` is as long as its head says. Gives `None` for one that no writer makes.
            #[inline(always)]
            pub fn decode(record: &[u64]) -> Option<Self> {
                let [head, _time, body @ ..] = record else { return None };
                let head = Head(*head);
                match head.kind() {
                    $(kind if kind == Kind::$name as u8 => $name::decode(head, body).map(Self::$name),)*
                    Text::KIND => Some(Self::Text(Text::decode(head, body))),
                    _ => None,
                }
            }
        }

        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name {
                $(#[$first_doc])* pub $first: $first_type,
                $($(#[$field_doc])* pub $field: $type,)*
            }

            impl $name {
                const BODY_WORDS: usize = 0 $(+ <$type>::WORDS)*;

                /// `None` if `record` is of another kind. For a frequent record it is quicker than `Any`.
                #[inline(always)]
                pub fn parse(record: &[u64]) -> Option<Self> {
                    let [head, _time, body @ ..] = record else { return None };
                    if Head(*head).kind() == Kind::$name as u8 { Self::decode(Head(*head), body) } else { None }
                }

                #[inline(always)]
                fn decode(head: Head, _body: &[u64]) -> Option<Self> {
                    if _body.len() != Self::BODY_WORDS {
                        return None;
                    }
                    $(
                        let (words, _body) = _body.split_at(<$type>::WORDS);
                        let $field = Packed::unpack(words);
                    )*
                    Some(Self { $first: Packed::unpack(&[head.first()]), $($field,)* })
                }
            }

            impl Record for $name {
                type Words = [u64; Head::WORDS + Self::BODY_WORDS];

                #[inline(always)]
                fn encode(&self, time: u64) -> Self::Words {
                    let mut record = [time; Head::WORDS + Self::BODY_WORDS];
                    self.$first.pack(&mut record[..1]);
                    record[0] = Head::new(record.len(), Kind::$name as u8, record[0]).0;
                    let _body = &mut record[Head::WORDS..];
                    $(
                        let (words, _body) = _body.split_at_mut(<$type>::WORDS);
                        self.$field.pack(words);
                    )*
                    record
                }

                #[inline(always)]
                fn slots(&self, mut visit: impl FnMut(Slot)) {
                    self.$first.slots(&mut visit);
                    $(self.$field.slots(&mut visit);)*
                }
            }
        )*
    };
}
pub(super) use records;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Any, Kernel, Pop, Push};

    #[test]
    fn a_range_takes_forty_bytes() {
        assert_eq!(size_of::<<Push as Record>::Words>() + size_of::<<Pop as Record>::Words>(), 40);
    }

    #[test]
    fn a_record_decodes_to_itself_and_a_shortened_one_to_nothing() {
        let queue = Queue { device: 3, stream: 4 };
        let work = Work {
            start: 1,
            end: 2,
            clock: Clock::Boottime,
            queue,
            correlation: 5,
            graph: 6,
            node: u64::MAX,
        };
        let kernel = Kernel { symbol: Slot(7), work, grid: [8, 9, u32::MAX], ..Kernel::default() };
        let words = kernel.encode(99);
        assert_eq!((Head(words[0]).words(), words[1]), (words.len(), 99));
        assert_eq!(Any::decode(&words), Some(Any::Kernel(kernel)));
        assert_eq!(Any::decode(&words[..words.len() - 1]), None);
    }

    #[test]
    fn text_of_any_length_arrives_whole() {
        for length in [0, 1, 8, 8191, 8192, 8193, 40_000] {
            let text: Vec<u8> = (0..length).map(|i| (i % 251) as u8).collect();
            let mut received = vec![0xff];
            Text::encode(Slot(5), &text, 0, |words| {
                let Some(Any::Text(part)) = Any::decode(words) else { panic!("not text") };
                if !part.continues {
                    received.clear();
                }
                received.extend(part.bytes);
                part.slot == Slot(5)
            });
            assert_eq!(received, text);
        }
    }
}
