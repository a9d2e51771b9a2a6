//! From a job's cap, bound and priority to its token.

use gpool_wire::page::{Page, UNBOUNDED};
use gpool_wire::time::{TICK, Token};

use crate::bucket::Bucket;
use crate::client::Client;
use crate::job::Job;
use crate::stall::OVERDRAFT;
use crate::{Nanos, Stall};

/// What a job may do until the next poll.
pub struct Grant<'a> {
    token: Token,
    /// Whether a launch that is waiting may now be able to go.
    pub wakes: bool,
    job: &'a Job,
}

impl Grant<'_> {
    /// `spent` is what the gate said before the job's slots were last read. Then wake the gate, if it `wakes`.
    pub fn write(&self, page: &Page, spent: u64, now: Nanos) {
        for (slot, client) in &self.job.clients {
            page.slots[*slot].set_order(client.order);
        }
        page.gate.grant(spent, self.token, now);
    }
}

impl Job {
    fn token(&self) -> Token {
        let limit =
            if self.terms.paused { 0 } else { self.cap.as_ref().map_or(UNBOUNDED, Bucket::token) };
        let share = self.bound.as_ref().map_or(UNBOUNDED, |bound| bound.bucket.token());
        Token { share: if self.outranked.is_some() { 0 } else { share }, limit }
    }

    /// `stall` is the worst of its stalls on all GPUs.
    pub fn grant(&self, now: Nanos, stall: Stall) -> Grant<'_> {
        let is_starved = |it: &Client| it.is_active(now) && it.heard(now).in_flight == 0;
        let least = match stall {
            _ if self.terms.paused => 0,
            Stall::Late if self.debt() < OVERDRAFT && self.clients.values().any(is_starved) => TICK,
            Stall::None | Stall::Late => 0,
            Stall::Stuck => 4 * TICK,
        };
        let Token { share, limit } = self.token();
        let token = Token { share: share.max(least), limit: limit.max(least) };
        Grant { token, wakes: token.limit > 0 && (token.share > 0 || self.is_released), job: self }
    }

    /// Whether the next tick may change what it may do.
    pub fn is_bounded(&self) -> bool {
        self.token() != Token::OPEN
    }

    pub fn is_yielding(&self) -> bool {
        matches!(self.token(), Token { share: 0, limit: 1.. })
    }
}
