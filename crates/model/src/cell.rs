//! The values in tables. Each is held as one `i64`, so that storage needs no code for any one table.

use crate::Table;

/// The cell of a value that was not measured.
pub const NULL: i64 = i64::MIN;

/// A type that a column can have.
pub trait Cell: Copy {
    /// The cell that stands for no value, if there is one.
    const ABSENT: Option<i64> = None;
    /// The table in which this value is an id.
    const REFERS_TO: Option<Table> = None;
    /// Neighbouring rows have close but different values, so differences store best.
    const DRIFTS: bool = false;
    /// The cell holds the bits of a [`Real`].
    const IS_REAL: bool = false;
    /// An enumeration's numbers, each with its variant's name.
    const CODES: &[(i64, &str)] = &[];

    fn to_cell(self) -> i64;
    /// Any cell is accepted: [`NULL`] stands for a column that an older recording lacks.
    fn from_cell(cell: i64) -> Self;
}

impl Cell for i64 {
    fn to_cell(self) -> i64 {
        self
    }
    fn from_cell(cell: i64) -> Self {
        if cell == NULL { 0 } else { cell }
    }
}

impl Cell for Option<i64> {
    const ABSENT: Option<i64> = Some(NULL);

    fn to_cell(self) -> i64 {
        self.unwrap_or(NULL)
    }
    fn from_cell(cell: i64) -> Self {
        (cell != NULL).then_some(cell)
    }
}

impl Cell for bool {
    fn to_cell(self) -> i64 {
        self.into()
    }
    fn from_cell(cell: i64) -> Self {
        cell == 1
    }
}

/// A floating-point number, held as its bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Real(i64);

impl Real {
    pub fn new(value: f64) -> Self {
        // Adding zero turns -0, whose bits are `NULL`, into 0.
        Self((value + 0.0).to_bits() as i64)
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0 as u64)
    }
}

impl Cell for Real {
    const IS_REAL: bool = true;

    fn to_cell(self) -> i64 {
        self.0
    }
    fn from_cell(cell: i64) -> Self {
        Self(i64::from_cell(cell))
    }
}

impl Cell for Option<Real> {
    const ABSENT: Option<i64> = Some(NULL);
    const IS_REAL: bool = true;

    fn to_cell(self) -> i64 {
        self.map_or(NULL, Real::to_cell)
    }
    fn from_cell(cell: i64) -> Self {
        Option::from_cell(cell).map(Real)
    }
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident => $table:expr,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub i64);

        impl $name {
            pub const NONE: Self = Self(0);

            pub fn is_none(self) -> bool {
                self == Self::NONE
            }
        }

        impl Cell for $name {
            const ABSENT: Option<i64> = Some(0);
            const REFERS_TO: Option<Table> = $table;
            const DRIFTS: bool = Self::REFERS_TO.is_none();

            fn to_cell(self) -> i64 {
                self.0
            }
            fn from_cell(cell: i64) -> Self {
                Self(i64::from_cell(cell))
            }
        }
    )*};
}

ids! {
    /// Any text: a kernel's name, a label, a message.
    NameId => Some(Table::Names),
    ProcessId => Some(Table::Processes),
    GpuId => Some(Table::Gpus),
    /// A thread, a stream or a process's memory.
    TrackId => Some(Table::Tracks),
    /// A stack of range labels.
    PathId => Some(Table::RangePaths),
    FrameId => Some(Table::Frames),
    /// A call stack.
    StackId => Some(Table::Stacks),
    CounterId => Some(Table::ThreadCounters),
    NoticeId => Some(Table::Notices),
    InstructionId => Some(Table::Instructions),
    GpuFunctionId => Some(Table::GpuFunctions),
    SourceLineId => Some(Table::SourceLines),
    VariantId => Some(Table::KernelVariants),
    RawTraceId => Some(Table::RawTraces),
    DetailsId => Some(Table::WorkDetails),
    PropertyId => Some(Table::Properties),
    CommunicatorId => Some(Table::Communicators),
    InstrumentedId => Some(Table::Instrumented),
    /// One traced call or range.
    CorrelationId => None,
}

/// Gives out ids that no other part of a recording uses: the part's number is in the high bits.
#[derive(Clone, Debug)]
pub struct IdSpace {
    base: i64,
    last: i64,
}

impl IdSpace {
    const SERIAL_BITS: u32 = 43;
    pub const MAX_PARTS: u32 = 1 << (63 - Self::SERIAL_BITS);

    pub fn of_part(part: u32) -> Self {
        Self { base: i64::from(part) << Self::SERIAL_BITS, last: 0 }
    }

    /// It goes on from `id`, in that id's part.
    pub fn after(id: i64) -> Self {
        let last = id & ((1 << Self::SERIAL_BITS) - 1);
        Self { base: id - last, last }
    }

    pub fn fresh<T: Cell>(&mut self) -> T {
        self.last += 1;
        T::from_cell(self.base | self.last)
    }

    /// For a writer that numbers each table's rows from 1. Serial 0 is no id.
    #[inline]
    pub fn nth<T: Cell>(&self, serial: u32) -> T {
        T::from_cell(if serial == 0 { 0 } else { self.base | i64::from(serial) })
    }

    /// The inverse of [`Self::nth`].
    #[inline]
    pub fn serial(id: impl Cell) -> u32 {
        id.to_cell() as u32
    }

    pub fn part_of(id: impl Cell) -> u32 {
        (id.to_cell() >> Self::SERIAL_BITS) as u32
    }

    /// Moves an id that a profiled process chose into this part's space.
    #[inline]
    pub fn correlation(&self, serial: u64) -> CorrelationId {
        CorrelationId(self.base | (serial & ((1 << Self::SERIAL_BITS) - 1)) as i64)
    }
}

/// Declares an enum whose numbers are stored. The first variant also stands for unknown numbers.
macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $code:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $code,)*
        }

        impl Default for $name {
            fn default() -> Self {
                [$(Self::$variant),*][0]
            }
        }

        impl $crate::Cell for $name {
            const CODES: &[(i64, &str)] = &[$(($code, stringify!($variant))),*];

            fn to_cell(self) -> i64 {
                self as i64
            }
            fn from_cell(cell: i64) -> Self {
                match cell {
                    $($code => Self::$variant,)*
                    _ => Self::default(),
                }
            }
        }
    )*};
}
pub(crate) use codes;
