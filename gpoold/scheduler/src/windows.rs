//! How much work a job may have in flight. A running kernel cannot be stopped, so a job that returns
//! to the GPU waits for that work; but the less there is, the likelier that a stall of the host
//! leaves the GPU idle. So a window is tight only for the sake of a job that would go first, and only
//! as tight as that job's rhythm calls for.

use crate::job::Job;
use crate::{MICROSECOND, MILLISECOND, Nanos, Priority};

/// Beside running neighbours, and alone.
pub const SHARED: Nanos = 20 * MILLISECOND;
pub const LOOSE: Nanos = 250 * MILLISECOND;

/// About the time that a sleeping thread needs to wake and launch.
const TIGHTEST: Nanos = 100 * MICROSECOND;

/// A returning job waits for about this fraction of the time between its returns.
const PATIENCE: Nanos = 24;

/// The most that an interactive job waits for, and how fast that grows while it is away.
const PROMPT: Nanos = 600 * MICROSECOND;
const FORGETTING: Nanos = 4000;

/// The work in flight that a job can bear to find when it next wants the GPU.
pub fn bearable(job: &Job, now: Nanos) -> Nanos {
    let away = job.away(now);
    // Until it has come back once, it is taken for a job that keeps the GPU busy.
    let by_rhythm = job.cycle.unwrap_or(PATIENCE * MILLISECOND).max(away) / PATIENCE;
    let most = match job.priority {
        _ if job.paused || job.clients.is_empty() => return LOOSE,
        Priority::Interactive => (away / FORGETTING).clamp(PROMPT, SHARED / 5),
        _ => LOOSE,
    };
    by_rhythm.clamp(TIGHTEST, most)
}

/// The part of that which `job` may take. A background job is to cost the others next to nothing.
/// One that is waiting for its cap makes up for a delay by itself.
pub fn beside(job: &Job, other: &Job, bearable: Nanos) -> Nanos {
    match job.is_background() && !other.is_background() && other.wanting == 0 {
        true => (bearable / 4).max(TIGHTEST),
        false => bearable,
    }
}

/// Whether `other` would have the GPU before `job`, if it wanted it now.
pub fn goes_before(other: &Job, job: &Job) -> bool {
    other.priority > job.priority
        || other.is_background() == job.is_background() && other.runner.is_well_behind(&job.runner)
}
