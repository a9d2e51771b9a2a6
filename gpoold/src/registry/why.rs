//! Where a job's time goes, and whether a larger share would help.

use gpool_api::priority::Priority;
use gpool_api::v1;
use gpool_scheduler::{SECOND, Total};
use gpool_wire::fence::Fence;

use super::{Gpu, Job, Refusal, Registry, seconds};

/// How many of the latest seconds the verdict is on.
const WINDOW: usize = 10;
/// A job that is held back for less than this part of its time has little to gain.
const LITTLE: f64 = 0.1;

impl Registry {
    pub fn why(&self, name: &str) -> Result<v1::Why, Refusal> {
        let job = self.job(name)?;
        let mut gpus: Vec<_> = self.gpus_of(job).filter_map(|gpu| self.why_on(job, gpu)).collect();
        gpus.sort_by_key(|gpu| gpu.index);
        let estimate = |gpu: &Gpu| {
            format!(
                "GPU {} also has unmanaged processes. gpool cannot hold them back, and their turns can \
                 count as this job's",
                gpu.card.index
            )
        };
        let estimates =
            self.gpus_of(job).filter(|gpu| !self.unmanaged(gpu).is_empty()).map(estimate);
        let observing = "gpoold is only observing, so no share has any effect";
        let notes = self.is_observing().then(|| observing.into()).into_iter().chain(estimates);
        Ok(v1::Why {
            id: job.id.clone(),
            user: job.user.clone(),
            group: job.group.clone(),
            gpus,
            notes: notes.chain(self.unenforced(job)).collect(),
        })
    }

    fn why_on(&self, job: &Job, gpu: &Gpu) -> Option<v1::GpuWhy> {
        let mut others = self.gpu_status(gpu).jobs;
        let own = others.remove(others.iter().position(|it| it.id == job.id)?);
        others.retain(|other| other.used > Some(0.01));
        others.sort_by(|a, b| b.used.unwrap_or(0.0).total_cmp(&a.used.unwrap_or(0.0)));

        let recent = gpu.recent.get(&job.key).map(|it| it.latest(WINDOW)).unwrap_or_default();
        let tally = job.tallies.get(&gpu.card.uuid).copied().unwrap_or_default();
        let (verdict, helps) = match () {
            () if gpu.other_versions_in(job).next().is_some() => ("not_enforced", None),
            () if own.paused => ("paused", Some(false)),
            () if own.pids.is_empty() => ("not_using_cuda", Some(false)),
            () => verdict(recent, job.terms.priority, !others.is_empty()),
        };
        let refused_by = match tally.refused_by {
            Fence::Limit => "limit",
            Fence::UserCeiling => "user_ceiling",
            Fence::GroupCeiling => "group_ceiling",
            Fence::Others => "reserved_by_others",
            Fence::Card => "card_full",
        };
        Some(v1::GpuWhy {
            index: gpu.card.index,
            uuid: gpu.card.uuid.clone(),
            share: own.share,
            cap: own.cap,
            recent: split(recent),
            total: split(tally.time),
            memory_used_bytes: own.memory_used_bytes,
            peak_memory_bytes: tally.peak_memory.max(own.memory_used_bytes),
            memory_limit_bytes: own.memory_limit_bytes,
            refusals: tally.refusals,
            refused_by: (tally.refusals > 0).then(|| refused_by.into()),
            refused_memory_bytes: Some(tally.refused_memory).filter(|bytes| *bytes > 0),
            verdict: verdict.into(),
            larger_share_would_help: helps,
            neighbours: others.into_iter().map(|other| other.id).collect(),
        })
    }
}

fn split(time: Total) -> Option<v1::Split> {
    let whole = Some(time.present.max(time.used).max(time.wanted)).filter(|whole| *whole > 0)?;
    let rounded = |part: f64| (part * 1e4).round() / 1e4;
    let [running, held_back] =
        [time.used, time.waiting()].map(|it| rounded(it as f64 / whole as f64));
    let submitting_nothing = rounded(1.0 - running - held_back).max(0.0);
    Some(v1::Split { seconds: seconds(whole), running, held_back, submitting_nothing })
}

/// A job that waits is not always short of share. One that uses less than it has still waits for the
/// hardware to end a neighbour's turn, and no share changes that.
fn verdict(time: Total, priority: Priority, has_company: bool) -> (&'static str, Option<bool>) {
    let Some(split) = split(time).filter(|_| time.present >= SECOND) else {
        return ("measuring", None);
    };
    let v1::Split { held_back, submitting_nothing, .. } = split;
    let verdict = match () {
        () if time.used == 0 && time.wanted == 0 => "idle",
        () if held_back >= LITTLE && 2 * time.capped >= time.waiting() => "at_cap",
        () if held_back >= LITTLE && has_company && priority == Priority::Background => {
            "background"
        }
        () if held_back >= LITTLE && 2 * time.rationed >= time.wanted => "sharing",
        () if held_back >= LITTLE && has_company => "taking_turns",
        () if submitting_nothing >= LITTLE || held_back >= LITTLE => "own_input",
        () => "unhindered",
    };
    (verdict, Some(verdict == "sharing"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_wait_has_its_verdict() {
        let judge = |percents: [u64; 4], priority| {
            let [used, wanted, capped, rationed] = percents.map(|it| it * SECOND / 10);
            verdict(Total { used, wanted, present: 10 * SECOND, capped, rationed }, priority, true)
                .0
        };
        for (percents, expected) in [
            ([0, 0, 0, 0], "idle"),
            ([97, 100, 0, 100], "unhindered"),
            ([30, 100, 0, 100], "sharing"),
            ([20, 40, 0, 35], "sharing"),
            ([30, 100, 60, 30], "at_cap"),
            ([10, 12, 0, 0], "own_input"),
            ([10, 30, 0, 2], "taking_turns"),
            ([25, 70, 0, 2], "taking_turns"),
        ] {
            assert_eq!(judge(percents, Priority::Normal), expected, "{percents:?}");
        }
        assert_eq!(judge([0, 100, 0, 0], Priority::Background), "background");
        assert_eq!(verdict(Total::new(1, 1, 1), Priority::Normal, true), ("measuring", None));
    }
}
