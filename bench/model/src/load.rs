//! A job: its terms, and the calls that each of its processes repeats for ever.

use std::fmt;
use std::sync::Arc;

use gpool_scheduler::{Family, Part, Priority, Terms};
use gpool_trace::{Call, Op, Trace};
use gpool_wire::sys::Nanos;

use crate::process::LAUNCH;

#[derive(Clone)]
pub struct Load {
    pub terms: Terms,
    pub calls: Arc<[Call]>,
    pub processes: usize,
    /// After each pass it sleeps for 0.5 to 1.5 times this long.
    pub gap: Nanos,
    /// Whether a kernel that spins until [`Node::release`](crate::Node::release) comes before each wait.
    pub meets: bool,
}

/// Without its many calls.
impl fmt::Debug for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { terms: Terms { weight, cap, .. }, calls, processes, gap, .. } = self;
        write!(
            f,
            "{processes} × ({} calls from {} ns, gap {gap}), {weight:?}, cap {cap:?}",
            calls.len(),
            calls[0].gpu
        )
    }
}

impl Load {
    pub fn replaying(share: f64, trace: &Trace) -> Self {
        let (weight, family) = (Part::nearest(share), Family::default());
        let terms = Terms {
            weight,
            cap: None,
            priority: Priority::Normal,
            paused: false,
            is_exempt: false,
            family,
        };
        Self { terms, calls: trace.calls.as_slice().into(), processes: 1, gap: 0, meets: false }
    }

    /// One function, which takes these times in turn, launched as fast as the driver's queue allows.
    pub fn launching(percent: u32, kernels: impl IntoIterator<Item = Nanos>) -> Self {
        let call = |gpu| Call { op: Op::Kernel, host: LAUNCH, function: 0, blocks: 1, gpu };
        Self::replaying(
            f64::from(percent) / 100.0,
            &Trace { calls: kernels.into_iter().map(call).collect() },
        )
    }

    /// It keeps the GPU busy, and waits for its work about every 50 ms.
    pub fn saturating(percent: u32, kernel: Nanos) -> Self {
        Self::bursty(percent, kernel, 50_000_000_u64.div_ceil(kernel) as usize, 0)
    }

    /// It launches a burst, waits for it, and sleeps.
    pub fn bursty(percent: u32, kernel: Nanos, burst: usize, gap: Nanos) -> Self {
        let load = Self::launching(percent, vec![kernel; burst]);
        Self { calls: load.calls.iter().copied().chain([Call::sync(0)]).collect(), gap, ..load }
    }

    pub fn with_cap(mut self, percent: u32) -> Self {
        self.terms.cap = Some(Part(percent * 10_000));
        self
    }

    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.terms.priority = priority;
        self
    }
}
