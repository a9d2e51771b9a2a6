//! Work that may be waiting for a launch that its job has yet to make, as a collective kernel spins
//! until its peer's starts. Holding that launch would waste one GPU, or hang the job.

use gpool_wire::time::TURN;

use crate::{MILLISECOND, Nanos};

const STUCK: Nanos = 100 * MILLISECOND;

/// The debt up to which a job whose work is only late may go on.
pub(crate) const OVERDRAFT: Nanos = 100 * MILLISECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stall {
    #[default]
    None,
    /// A few turns overdue. The job's idle processes may launch, within the overdraft.
    Late,
    /// Long overdue. Only a pause holds the job, and it carries the debt.
    Stuck,
}

impl Stall {
    /// With `busy` processes taking turns, work takes that many times as long as expected.
    pub(crate) fn of(waited: Nanos, expected: Nanos, busy: u64) -> Self {
        let ample = expected.saturating_mul(2 * busy + 2);
        match waited {
            _ if waited > ample.max(STUCK) => Self::Stuck,
            _ if waited > ample.max((busy + 1) * TURN) => Self::Late,
            _ => Self::None,
        }
    }
}
