//! Where a session's records go.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lanescope_channel::{Channel, Config};
use lanescope_collate::Retirement;
use lanescope_model::{Batch, Catalog};

use crate::consumer::Consumer;
use crate::{Error, identity, routes};

/// What happens when a buffer is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// The program waits briefly for room, then drops and counts.
    Wait,
    /// The program drops and counts at once.
    Drop,
    /// The newest rows push out the oldest, which are counted. Only a flush or a stop delivers.
    Overwrite,
}

#[derive(Clone, Copy, Debug)]
pub struct BufferConfig {
    pub bytes: usize,
    /// Rows are delivered once they take this much, or have waited for `flush_interval`.
    pub watermark_bytes: usize,
    pub flush_interval: Duration,
    pub policy: Policy,
}

impl Default for BufferConfig {
    fn default() -> Self {
        let flush_interval = Duration::from_millis(100);
        Self { bytes: 16 << 20, watermark_bytes: 1 << 20, flush_interval, policy: Policy::Wait }
    }
}

/// What a callback is given.
pub struct Delivery<'a> {
    pub rows: &'a Batch,
    /// Resolves the ids in `rows`.
    pub catalog: &'a Catalog,
    /// No later delivery carries these ids.
    pub retired: &'a [Retirement],
    /// Records dropped and rows overwritten since the buffer was made.
    pub lost: u64,
}

/// A handle. A callback buffer's thread ends, after a last delivery, when the last handle is dropped.
#[derive(Clone)]
pub struct Buffer(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) channel: Arc<Channel>,
    /// `None` where the recorder reads the channel.
    pub(crate) consumer: Option<Consumer>,
    /// The id of the session that feeds it, or 0.
    pub(crate) session: AtomicU64,
}

impl Buffer {
    /// Each thread that writes holds a chunk.
    const LEAST_BYTES: usize = 4 * Config::CHUNK_BYTES;

    /// A buffer whose rows are given to `callback`, on a thread of ours.
    pub fn with_callback(
        config: BufferConfig,
        callback: impl FnMut(Delivery) + Send + 'static,
    ) -> Result<Self, Error> {
        if config.bytes < Self::LEAST_BYTES {
            return Err(Error::BufferTooSmall { least_bytes: Self::LEAST_BYTES });
        }
        let mut layout = Config::with_bytes(config.bytes, routes::choose_tick_source(None));
        if config.policy == Policy::Drop {
            layout.patience = Duration::ZERO;
        }
        let channel = Arc::new(Channel::private(layout).map_err(Error::System)?);
        let consumer = Consumer::spawn(channel.clone(), config, Box::new(callback)).map_err(Error::System)?;
        Ok(Self::new(channel, Some(consumer)))
    }

    /// The recorder's channel. Make it before any other buffer: the process takes its clock and its ids
    /// from it. A forked child goes on feeding it.
    pub fn for_recorder(channel: Channel) -> Self {
        let channel = Arc::new(channel);
        routes::choose_tick_source(Some(channel.config().ticks));
        identity::take_ids_from(&channel);
        Self::new(channel, None)
    }

    fn new(channel: Arc<Channel>, consumer: Option<Consumer>) -> Self {
        Self(Arc::new(Inner { channel, consumer, session: AtomicU64::new(0) }))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn claim_for(&self, session: u64) -> Result<(), Error> {
        match self.0.session.compare_exchange(0, session, Relaxed, Relaxed) {
            Err(other) if other != session => Err(Error::BufferInUse),
            _ => Ok(()),
        }
    }
}
