//! What the sides of one exchange have in common.

use lanescope_model::rows::{Communicator, Message, MessageKind};
use lanescope_model::{Catalog, CommunicatorId};
use rustc_hash::FxHashMap;

use super::Ranks;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExchangeKey {
    group: u32,
    /// The sender, the receiver and the tag. A collective has none.
    envelope: [i32; 3],
    pub(crate) sequence: i64,
}

pub struct ExchangeKeys {
    /// Each with its size.
    groups: FxHashMap<CommunicatorId, (u32, i64)>,
    pub(crate) ranks: Ranks,
}

impl ExchangeKeys {
    pub fn new(catalog: &Catalog) -> Self {
        let mut numbers = FxHashMap::default();
        let group = |it: Communicator| {
            let fresh = numbers.len() as u32;
            (it.id, (*numbers.entry((catalog.name(it.members), it.number)).or_insert(fresh), it.size))
        };
        Self { groups: catalog.all().map(group).collect(), ranks: Ranks::of(catalog) }
    }

    /// With the number of its sides.
    pub fn of(&self, message: &Message) -> Option<(ExchangeKey, i64)> {
        let ((group, size), sequence) = (*self.groups.get(&message.communicator)?, message.sequence?);
        if message.kind.is_collective() {
            return Some((ExchangeKey { group, envelope: [-1; 3], sequence }, size));
        }
        let [own, peer, tag] =
            [self.ranks.of_track(message.track)?, message.peer?, message.tag?].map(|it| it as i32);
        let envelope = if message.kind == MessageKind::Send { [own, peer, tag] } else { [peer, own, tag] };
        Some((ExchangeKey { group, envelope, sequence }, 2))
    }
}
