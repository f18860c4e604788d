//! What a recorder asks of the processes that it records.

/// Which of the vendor's calls are traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApiScope {
    /// The driver calls that launch, copy, allocate or wait.
    #[default]
    Essential,
    /// Every runtime and driver call.
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GraphDetail {
    /// A row for each kernel, copy and memset in a graph.
    #[default]
    Nodes,
    /// One row for each run of a graph.
    Whole,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub api: ApiScope,
    pub graphs: GraphDetail,
}

impl Settings {
    /// The environment variable that holds the address of the recorder's channel.
    pub const CHANNEL_VARIABLE: &str = "LANESCOPE_CHANNEL";

    pub fn to_word(self) -> u64 {
        u64::from(self.api == ApiScope::All) | u64::from(self.graphs == GraphDetail::Whole) << 1
    }

    pub fn from_word(word: u64) -> Self {
        Self {
            api: if word & 1 == 0 { ApiScope::Essential } else { ApiScope::All },
            graphs: if word & 2 == 0 { GraphDetail::Nodes } else { GraphDetail::Whole },
        }
    }
}
