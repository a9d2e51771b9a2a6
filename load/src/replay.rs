//! Makes a trace's calls again and again, with the host's time between them.

use std::thread;
use std::time::Duration;

use gpool_trace::Trace;
use gpool_wire::sys::{self, MICROSECOND, MILLISECOND, Nanos};

use crate::driver::call;
use crate::marks::Marks;
use crate::steps::Action;
use crate::{Burner, Error, Progress, Total};

/// Progress is marked after this much time on the host or on the GPU, and at both ends of a longer gap.
const MARK_INTERVAL: Nanos = 4 * MILLISECOND;
/// What recording an event costs the host.
const MARK_COST: Nanos = 3 * MICROSECOND;

/// A longer wait is slept through, all but its end: a sleep overshoots, and a spin does not.
const LONGEST_SPIN: Nanos = 300 * MICROSECOND;
const SPIN_AFTER_SLEEP: Nanos = 200 * MICROSECOND;

impl Burner {
    /// Replays the trace until `is_enough` says so of what has been launched.
    ///
    /// Each wait runs from the return of the call before it. So time that a call is held for is lost to
    /// the job, as it would be to the real program, and marking progress mostly falls within the waits.
    pub fn replay(
        &self,
        trace: &Trace,
        is_enough: impl Fn(Total) -> bool,
        mut progress: impl FnMut(Progress),
    ) -> Result<Total, Error> {
        let (driver, stream) = (&self.driver, self.stream()?);
        let steps = self.steps(trace, stream)?;
        let mut marks = Marks::start(self, stream)?;
        let (mut total, mut unmarked, mut returned) = (Total::default(), 0, sys::now());

        for step in steps.iter().cycle() {
            if is_enough(total) {
                break;
            }
            let deadline = returned + step.wait;
            if step.gap_before >= MARK_INTERVAL {
                wait_until(deadline - MARK_COST);
                marks.add(total.time)?;
            }
            wait_until(deadline);
            match step.action {
                Action::Kernel { function, blocks } => {
                    self.launch_function(function, step.length, blocks, stream)
                }
                Action::Graph(graph) => call!(driver.cuGraphLaunch(graph, stream)),
                Action::Sync => call!(driver.cuStreamSynchronize(stream)),
            }?;
            returned = sys::now();

            // Marks go only beside launches. On an idle stream, one would need a turn on the GPU.
            if let Action::Sync = step.action {
                marks.report_finished(&mut progress)?;
                continue;
            }
            total.kernels += 1;
            total.time += step.length;
            unmarked += step.gap_before.max(step.length.as_nanos() as Nanos);
            if unmarked >= MARK_INTERVAL || step.gap_after >= MARK_INTERVAL {
                marks.report_finished(&mut progress)?;
                marks.add(total.time)?;
                unmarked = 0;
            }
        }
        marks.add(total.time)?;
        call!(driver.cuStreamSynchronize(stream))?;
        marks.report_finished(&mut progress)?;
        Ok(total)
    }
}

fn wait_until(deadline: Nanos) {
    let left = deadline.saturating_sub(sys::now());
    if left > LONGEST_SPIN {
        thread::sleep(Duration::from_nanos(left - SPIN_AFTER_SLEEP));
    }
    // With no pause instruction, for which a hypervisor may take the core away.
    while sys::now() < deadline {}
}
