//! Learns what a switch of context costs on this GPU.
//!
//! A process sees only the gap between its turns: the other's turn and the switches together. Taken
//! for work, all of the switching would fall on whoever has the longer kernels. But two processes that
//! stay busy get equal turns. So if one is charged less than the other from one of its gaps to the
//! next, it is paying too little for switches.

use crate::division::Claim;
use crate::{ClientId, MICROSECOND, Nanos};

/// More than any switch costs.
pub const MOST: Nanos = 200 * MICROSECOND;

/// Less than any turn. Batches longer than twice this place a turn's start too vaguely to learn from.
const GAP: Nanos = 300 * MICROSECOND;

/// Each observation moves the figure by this fraction of its error.
const STEADINESS: i64 = 32;

#[derive(Debug, Default)]
pub struct Switching {
    cost: Nanos,
    /// The process that last came back from a gap, and how much less than half it has had since.
    cycle: Option<(ClientId, i64)>,
}

impl Switching {
    pub fn cost(&self) -> Nanos {
        self.cost
    }

    /// Takes a piece of time that has been divided.
    pub fn observe(&mut self, claims: &[Claim], length: Nanos, ender: Option<ClientId>) {
        let cycle = self.cycle.take();
        let [first, second] = claims else { return };
        let (ended, other) =
            if Some(first.client) == ender { (first, second) } else { (second, first) };
        // Work that is not as expected says nothing of switches.
        let is_plain =
            |claim: &Claim| claim.present == length && claim.got <= claim.expected + self.cost;
        if Some(ended.client) != ender || ended.expected > 2 * GAP || !claims.iter().all(is_plain) {
            return;
        }
        let so_far = cycle.filter(|(client, _)| *client == ended.client).map(|(_, short)| short);
        let short = so_far.map(|short| short + (other.got as i64 - ended.got as i64) / 2);
        if other.got < GAP {
            self.cycle = short.map(|short| (ended.client, short));
            return;
        }
        self.cycle = Some((ended.client, 0));
        if let Some(short) = short.filter(|short| short.unsigned_abs() < 2 * GAP) {
            self.cost = self.cost.saturating_add_signed(short / STEADINESS).min(MOST);
        }
    }
}
