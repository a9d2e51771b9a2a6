//! Divides one piece of the GPU's time among the processes that had work in it.
//!
//! Two things are known. Work usually takes as long as expected; and whatever was expected, processes
//! that stay busy get equal turns. The first places short work exactly. The second keeps a job whose
//! work takes longer than expected from passing the cost to its neighbours, and keeps one that expects
//! too much from paying theirs.

use std::cmp::Reverse;

use crate::{ClientId, MILLISECOND, Nanos};

/// About one hardware turn. That a batch has just ended says nothing about who had the GPU longer ago
/// than this. It need not match the hardware's.
pub const TURN: Nanos = 2 * MILLISECOND;

pub struct Claim {
    pub client: ClientId,
    /// For how long it had work, up to the end of the piece.
    pub present: Nanos,
    /// How much of its next batch is expected to be left, within `present`.
    pub expected: Nanos,
    /// Whether that batch is too long ever to be measured without another's turn in it.
    pub long: bool,
    /// Whether its work has lately taken much longer than expected.
    pub overruns: bool,
    /// How much more than an equal part it has had since it became busy, within a turn or two.
    pub lead: i64,
    pub got: Nanos,
}

impl Claim {
    /// What would bring its lead to this, once that has been reduced by its equal part.
    fn up_to(&self, lead: Nanos) -> Nanos {
        Nanos::try_from(lead as i64 - self.lead).unwrap_or(0).min(self.present)
    }
}

/// `ender` is the process whose batch ends the piece, and `switch` what it costs to give it the GPU.
pub fn divide(claims: &mut [Claim], ender: Option<ClientId>, switch: Nanos) {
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

    // The more processes take turns, the further ahead one can be for a moment.
    let ahead = TURN / 2 * (claims.len() as Nanos - 1);
    // A batch that has just ended is known to have had the last turn, so it is served first.
    pour(claims, &mut left, |claim| {
        let turn =
            claim.expected.min(TURN).min(claim.up_to(if claim.long { 0 } else { 2 * ahead }));
        if Some(claim.client) == ender { (turn + switch).min(claim.present) } else { 0 }
    });
    // Turns are equal, but nobody runs for longer than its work takes.
    pour(claims, &mut left, |claim| claim.expected.min(claim.up_to(0)));
    pour(claims, &mut left, |claim| claim.expected.min(claim.up_to(ahead)));
    // What remains is work that took longer than expected: most likely that of whoever's usually does,
    // or else of whoever is owed turns.
    pour(claims, &mut left, |claim| if claim.overruns { claim.up_to(TURN) } else { 0 });
    pour(claims, &mut left, |claim| claim.expected);
    pour(claims, &mut left, |claim| claim.up_to(0));
    pour(claims, &mut left, |claim| claim.present);

    for claim in claims {
        claim.lead = (claim.lead + claim.got as i64).clamp(-2 * TURN as i64, 2 * TURN as i64);
    }
}

/// Hands out `left` equally, stopping each claim at its `limit`.
fn pour(claims: &mut [Claim], left: &mut Nanos, limit: impl Fn(&Claim) -> Nanos) {
    if *left == 0 {
        return;
    }
    claims.sort_by_key(|claim| limit(claim).saturating_sub(claim.got));
    let count = claims.len();
    for (served, claim) in claims.iter_mut().enumerate() {
        let portion = limit(claim).saturating_sub(claim.got).min(*left / (count - served) as Nanos);
        claim.got += portion;
        *left -= portion;
    }
}
