//! The account of a job that is bounded to its due.

use crate::bucket::{Bucket, Outstanding};
use crate::{MILLISECOND, Nanos, SECOND};

/// A bounded job is dealt its due part of this at a time.
const ROUND: Nanos = 80 * MILLISECOND;

/// It is dealt a little more than its due, since it must not lose by an error of measurement.
const MARGIN: f64 = 1.005;

/// What it takes in an owed job's gaps counts against its next tokens, which evens out that job's phases.
/// But time that others left is no debt, so it never has to repay for longer than this.
const LONGEST_REPAYMENT: Nanos = 200 * MILLISECOND;

/// A job that has had no need of a bound for this long is opened again.
const RELEASE: Nanos = 2 * SECOND;

#[derive(Debug)]
pub struct Bound {
    pub bucket: Bucket,
    /// The debt that is not forgiven, because it comes from launches that overran its token.
    overrun: f64,
    /// When it last used its tokens and wanted more.
    needed_at: Nanos,
    /// For how long it has had work on the GPU and tokens to spare.
    spare_for: Nanos,
}

impl Bound {
    pub fn new(now: Nanos) -> Self {
        Self { bucket: Bucket::new(now, 0.0, ROUND), overrun: 0.0, needed_at: now, spare_for: 0 }
    }

    pub fn set_due(&mut self, due: f64) {
        self.bucket.rate = due * MARGIN;
    }

    /// Of an idle job, which has this share.
    pub fn renew(&mut self, now: Nanos, share: f64) {
        (self.bucket.rate, self.needed_at) = (share, now);
    }

    /// Whether to keep it, given whether the job wants more than its due in the long run.
    pub fn review(&mut self, now: Nanos, is_heavy: bool) -> bool {
        if is_heavy && !self.bucket.is_full() {
            self.needed_at = now;
        }
        now < self.needed_at + RELEASE
    }

    /// Whether it is the other jobs, and not its tokens, that hold the job back.
    pub fn is_slack(&self) -> bool {
        self.spare_for >= ROUND
    }

    /// What a job takes while its work `is_stalled` is no gap that others left.
    pub fn fill(&mut self, passed: Nanos, work: Outstanding, is_stalled: bool) {
        let launched = if self.bucket.is_draining() { 0.0 } else { work.in_flight };
        let kept = if is_stalled { self.bucket.debt() } else { 0.0 };
        self.overrun = (self.overrun - self.bucket.rate * passed as f64).max(2.0 * launched + kept);
        self.bucket.limit_debt(self.overrun + self.bucket.rate * LONGEST_REPAYMENT as f64);
        self.bucket.fill(passed, work);
        // A job that never waits for its work spends its spare tokens on a longer queue.
        let is_queued = launched > ROUND as f64 && self.bucket.balance() > -(ROUND as f64);
        let is_spare = is_queued || self.bucket.token() > 0 && work.in_flight > 0.0;
        self.spare_for = if is_spare { self.spare_for + passed } else { 0 };
    }

    /// The jobs or their terms have changed. Only an overrun is still owed.
    pub fn forgive(&mut self) {
        self.bucket.limit_debt(self.overrun);
    }
}
