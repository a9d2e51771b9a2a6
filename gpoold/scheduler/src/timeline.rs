//! Works out whose time it was.
//!
//! A process knows when each batch of its work was ready and when it ended, but that span includes
//! the turns that the hardware gave to others. So the GPU's time is cut at every ending, and each
//! piece is divided among the processes that had work in it. Every busy nanosecond is charged once:
//! expectations steer the division, but only measured time is ever handed out.

use std::collections::{BTreeMap, VecDeque};

use crate::division::{self, Claim, TURN};
use crate::switching::{self, Switching};
use crate::{ClientId, JobId, MOST_DEBT, Nanos};

/// How many unsettled batches are kept for a process. Later ones are merged into the last.
const MOST_UNSETTLED: usize = 4096;

/// Batches are queued by their ends. One on another stream that began earlier is among the next few.
const LOOK_AHEAD: usize = 16;

/// A run of launches, measured as one.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// When it was ready to run.
    pub start: Nanos,
    pub end: Nanos,
    /// How long it would probably take with the GPU to itself.
    pub expected: Nanos,
}

#[derive(Debug, Default)]
struct Track {
    ended: VecDeque<Batch>,
    /// The start and the expected time of the oldest batch that has not ended.
    running: Option<(Nanos, Nanos)>,
    /// What has been charged toward the batch that ends next.
    charged: Nanos,
    /// The part of that which was left over when another job's batch ended, and the last such job.
    leftovers: Option<(Nanos, JobId)>,
    /// See [`Claim::lead`].
    lead: i64,
    /// Fading sums of what its batches were charged, and of what was expected.
    lately: (Nanos, Nanos),
}

impl Track {
    fn busy_since(&self) -> Option<Nanos> {
        let ended = self.ended.iter().take(LOOK_AHEAD).map(|batch| batch.start);
        ended.chain(self.running.map(|(start, _)| start)).min()
    }

    fn claim(&self, client: ClientId, present: Nanos) -> Claim {
        let next = self.ended.front().map(|batch| batch.expected);
        let expected = next.or(self.running.map(|(_, expected)| expected)).unwrap_or(0);
        Claim {
            client,
            present,
            expected: expected.saturating_sub(self.charged).min(present),
            long: expected >= TURN,
            overruns: self.lately.0 > self.lately.1 + self.lately.1 / 2,
            lead: self.lead,
            got: 0,
        }
    }

    fn finish_batch(&mut self) {
        if let Some(batch) = self.ended.pop_front() {
            let add = |sum: Nanos, time: Nanos| sum - sum / 16 + time.min(MOST_DEBT);
            self.lately = (add(self.lately.0, self.charged), add(self.lately.1, batch.expected));
        }
        (self.charged, self.leftovers) = (0, None);
    }
}

#[derive(Debug, Default)]
pub struct Timeline {
    tracks: BTreeMap<ClientId, Track>,
    /// All time before this has been charged.
    settled: Nanos,
    switching: Switching,
}

impl Timeline {
    pub fn push(&mut self, client: ClientId, batch: Batch) {
        let ended = &mut self.tracks.entry(client).or_default().ended;
        let end = batch.end.max(ended.back().map_or(0, |last| last.end));
        let expected = batch.expected.min(MOST_DEBT);
        let full = ended.len() >= MOST_UNSETTLED;
        match ended.back_mut() {
            Some(last) if full => {
                (last.end, last.expected) = (end, (last.expected + expected).min(MOST_DEBT));
            }
            _ => ended.push_back(Batch { start: batch.start.min(end), end, expected }),
        }
    }

    pub fn set_running(&mut self, client: ClientId, running: Option<(Nanos, Nanos)>) {
        self.tracks.entry(client).or_default().running = running;
    }

    /// Forgets the processes that `keep` rejects, once all that they reported has been charged.
    pub fn retain(&mut self, keep: impl Fn(ClientId) -> bool) {
        self.tracks.retain(|client, track| keep(*client) || !track.ended.is_empty());
    }

    /// The expected time of a process's work that has not been charged, given its own figure for
    /// the work that it has not reported.
    pub fn uncharged(&self, client: ClientId, unreported: Nanos) -> Nanos {
        let Some(track) = self.tracks.get(&client) else { return unreported };
        let reported = track.ended.iter().map(|batch| batch.expected).sum::<Nanos>();
        let next = track.ended.front().map_or(unreported, |batch| batch.expected);
        (reported + unreported).saturating_sub(track.charged.min(next))
    }

    /// Charges the time up to `horizon`, before which no process has anything more to report.
    /// Gives the part of it in which the GPU was idle.
    pub fn settle(&mut self, horizon: Nanos, mut charge: impl FnMut(JobId, Nanos)) -> Nanos {
        let (before, mut busy) = (self.settled, 0);
        let mut charge = |job, time| {
            busy += time;
            charge(job, time);
        };
        while let Some((end, client)) = self.next_ending().filter(|(end, _)| *end <= horizon) {
            self.divide(end, Some(client), &mut charge);
            if let Some(track) = self.tracks.get_mut(&client) {
                track.finish_batch();
            }
        }
        let first_work =
            self.tracks.values().filter_map(Track::busy_since).fold(horizon, Nanos::min);
        self.settled = self.settled.max(first_work);
        // Long kernels are charged as they run. The last turn waits for whichever batch ends next.
        if horizon.saturating_sub(self.settled) > 3 * TURN {
            self.divide(horizon - TURN, None, &mut charge);
        }
        self.settled - before - busy
    }

    fn next_ending(&self) -> Option<(Nanos, ClientId)> {
        let ending =
            |(client, track): (&ClientId, &Track)| Some((track.ended.front()?.end, *client));
        self.tracks.iter().filter_map(ending).min()
    }

    /// Divides the time from `settled` to `end`. Nothing ends inside it, so each process that has
    /// work in it has work from some moment until `end`.
    fn divide(
        &mut self,
        end: Nanos,
        ender: Option<ClientId>,
        charge: &mut impl FnMut(JobId, Nanos),
    ) {
        let mut claims = Vec::new();
        for (&client, track) in &mut self.tracks {
            let since = track.busy_since().map_or(end, |since| since.max(self.settled));
            match end.saturating_sub(since) {
                0 if end > self.settled => track.lead = 0,
                0 => {}
                present => claims.push(track.claim(client, present)),
            }
        }
        let length = end.saturating_sub(self.settled);
        self.settled += length;
        division::divide(&mut claims, ender, self.switching.cost());
        self.switching.observe(&claims, length, ender);

        for Claim { client, mut got, lead, .. } in claims {
            let Some(track) = self.tracks.get_mut(&client) else { continue };
            (track.charged, track.lead) = (track.charged.saturating_add(got), lead);
            match (ender, track.ended.front().zip(track.leftovers)) {
                // Leftovers that turn out not to have been this batch's work went on switching
                // between the two jobs. Left here, all of it would fall to whichever runs on longer.
                (Some(ender), Some((batch, (leftovers, other)))) if ender == client => {
                    let excess = track.charged.saturating_sub(batch.expected);
                    let half = (excess / 2).min(leftovers).min(got);
                    charge(other, half);
                    got -= half;
                }
                (Some(ender), _) if ender != client => {
                    let so_far = track.leftovers.map_or(0, |(time, _)| time);
                    track.leftovers = Some(((so_far + got).min(switching::MOST), ender.job));
                }
                _ => {}
            }
            charge(client.job, got);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each job is charged for these (job, start, end, expected), all in microseconds.
    fn charges(batches: &[(u64, Nanos, Nanos, Nanos)]) -> [Nanos; 2] {
        let mut timeline = Timeline::default();
        for &(job, start, end, expected) in batches {
            let batch = Batch { start: start * 1000, end: end * 1000, expected: expected * 1000 };
            timeline.push(ClientId { job: JobId(job), slot: 0 }, batch);
        }
        let mut charged = [0; 2];
        timeline.settle(crate::SECOND, |job, time| charged[job.0 as usize] += time);
        charged.map(|time| time / 1000)
    }

    #[test]
    fn a_job_alone_pays_what_was_measured_whatever_was_expected() {
        assert_eq!(charges(&[(0, 100, 600, 1), (0, 900, 1000, 5000)]), [600, 0]);
    }

    #[test]
    fn overlapping_streams_are_charged_once() {
        assert_eq!(charges(&[(0, 200, 500, 300), (0, 0, 800, 500)]), [800, 0]);
    }

    #[test]
    fn waiting_for_another_jobs_turn_is_free() {
        let batches = [(0, 0, 500, 500), (0, 500, 1000, 500), (1, 100, 1200, 200)];
        assert_eq!(charges(&batches), [1000, 200]);
    }

    #[test]
    fn a_long_kernel_pays_for_the_turns_in_which_nothing_ended() {
        let batches = [(0, 0, 200, 200), (0, 200, 2400, 200), (1, 0, 4400, 4000)];
        assert_eq!(charges(&batches), [400, 4000]);
    }

    #[test]
    fn switching_is_shared() {
        let batches = [(0, 0, 500, 500), (1, 0, 1100, 500), (0, 500, 1700, 500)];
        assert_eq!(charges(&batches), [1100, 600]);
    }

    #[test]
    fn a_kernel_far_longer_than_expected_is_paid_for_by_its_own_job() {
        let batches =
            [(0, 0, 1000, 1000), (0, 1000, 2000, 1000), (0, 2000, 5000, 1000), (1, 0, 6000, 20)];
        // Each ran for 3000. As much as a switch can cost is given the benefit of the doubt.
        assert_eq!(charges(&batches), [3200, 2800]);
    }

    #[test]
    fn two_long_kernels_split_their_overlap() {
        assert_eq!(charges(&[(0, 0, 20_000, 20_000), (1, 0, 60_000, 50_000)]), [10_000, 50_000]);
    }
}
