//! Divides one piece of the GPU's time among the processes that had work in it.
//!
//! Two things are known. Work usually takes as long as expected; and whatever was expected, processes
//! that stay busy get equal turns. The first places short work exactly, and the second keeps a job
//! whose work takes longer than expected from passing the cost to its neighbours.

use std::cmp::Reverse;

use crate::{ClientId, MILLISECOND, Nanos};

/// About one hardware turn. That a batch has just ended says nothing about who had the GPU longer ago
/// than this. It need not match the hardware's.
pub const TURN: Nanos = 2 * MILLISECOND;

pub struct Claim {
    pub client: ClientId,
    /// For how long it had work, up to the end of the piece.
    present: Nanos,
    /// How much of its next batch is expected to be left.
    expected: Nanos,
    /// How much more than an equal part it has had since it became busy, within a turn or two.
    pub lead: i64,
    pub got: Nanos,
}

impl Claim {
    pub fn new(client: ClientId, present: Nanos, expected: Nanos, lead: i64) -> Self {
        Self { client, present, expected: expected.min(present), lead, got: 0 }
    }

    /// What would bring its lead to nothing, once that has been reduced by its equal part.
    fn due(&self) -> Nanos {
        Nanos::try_from(-self.lead).unwrap_or(0).min(self.present)
    }
}

/// `ender` is the process whose batch ends the piece.
pub fn divide(claims: &mut [Claim], ender: Option<ClientId>) {
    claims.sort_by_key(|claim| Reverse(claim.present));
    let (mut equal_part, mut reached) = (0, 0);
    for (others, claim) in claims.iter_mut().enumerate().rev() {
        equal_part += (claim.present - reached) / (others as Nanos + 1);
        reached = claim.present;
        claim.lead -= equal_part as i64;
    }

    // Until the second process had work, the first had the GPU to itself.
    let mut left = claims.get(1).map_or(0, |second| second.present);
    let Some(first) = claims.first_mut() else { return };
    first.got = first.present - left;

    // A batch that has just ended is known to have had the last turn, so it is served first.
    let ended = |claim: &Claim| Some(claim.client) == ender;
    let turn = claims.iter().find(|claim| ended(claim)).map_or(0, |claim| claim.expected.min(TURN));
    pour(claims, &mut left, |claim| if ended(claim) { turn } else { 0 });
    pour(claims, &mut left, |claim| claim.expected.min(turn));
    // Turns are equal, but nobody runs for longer than its work takes.
    pour(claims, &mut left, |claim| claim.expected);
    // What remains is work that took longer than expected: most likely that of whoever is owed turns.
    pour(claims, &mut left, Claim::due);
    pour(claims, &mut left, |claim| claim.present);

    for claim in claims {
        claim.lead = (claim.lead + claim.got as i64).clamp(-2 * TURN as i64, 2 * TURN as i64);
    }
}

/// Hands out `left` equally, stopping each claim at its `limit`.
fn pour(claims: &mut [Claim], left: &mut Nanos, limit: impl Fn(&Claim) -> Nanos) {
    claims.sort_by_key(|claim| limit(claim).saturating_sub(claim.got));
    let count = claims.len();
    for (served, claim) in claims.iter_mut().enumerate() {
        let portion = limit(claim).saturating_sub(claim.got).min(*left / (count - served) as Nanos);
        claim.got += portion;
        *left -= portion;
    }
}
