//! Sums the history by job, user, group or GPU.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use gpool_api::v1;

use crate::registry::seconds;
use crate::store::Stretch;

#[derive(Clone, Copy, PartialEq)]
pub enum By {
    Job,
    User,
    Group,
    Gpu,
}

const NAMES: [(&str, By); 4] =
    [("job", By::Job), ("user", By::User), ("group", By::Group), ("gpu", By::Gpu)];

impl FromStr for By {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = NAMES.into_iter().find(|(name, _)| *name == text || text.is_empty());
        named.map(|(_, by)| by).ok_or("a report is by job, user, group or gpu")
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Job(u64),
    Name(String),
}

struct Row {
    /// The sums, with the labels of the latest stretch.
    sum: Stretch,
    /// Whether its jobs differ in these.
    users_differ: bool,
    groups_differ: bool,
    gpus: Vec<u32>,
    jobs: u64,
    is_running: bool,
}

pub struct Report {
    by: By,
    /// In milliseconds since 1970.
    since: u64,
    places: HashMap<Key, usize>,
    rows: Vec<Row>,
    /// The jobs that each row has counted.
    counted: HashSet<(usize, u64)>,
}

impl Report {
    pub fn new(by: By, since: u64) -> Self {
        Self { by, since, places: HashMap::new(), rows: Vec::new(), counted: HashSet::new() }
    }

    /// Stretches must come oldest first.
    pub fn add(&mut self, mut stretch: Stretch, is_running: bool) {
        if stretch.end < self.since {
            return;
        }
        if stretch.start < self.since {
            let part = (stretch.end - self.since) as f64 / (stretch.end - stretch.start) as f64;
            for time in [&mut stretch.used, &mut stretch.wanted, &mut stretch.reserved] {
                *time = (*time as f64 * part) as u64;
            }
            (stretch.start, stretch.queued) = (self.since, 0);
        }
        // From here on it is the time spent waiting.
        stretch.wanted = stretch.wanted.saturating_sub(stretch.used);
        let key = match self.by {
            By::Job => Key::Job(stretch.job),
            By::User => Key::Name(stretch.user.clone()),
            By::Group => Key::Name(stretch.group.clone().unwrap_or_default()),
            By::Gpu => Key::Name(stretch.uuid.clone()),
        };
        let place = *self.places.entry(key).or_insert(self.rows.len());
        let is_new = self.by != By::Job && self.counted.insert((place, stretch.job));
        let Some(row) = self.rows.get_mut(place) else {
            let (gpus, users_differ, groups_differ) = (vec![stretch.gpu], false, false);
            return self.rows.push(Row {
                sum: stretch,
                users_differ,
                groups_differ,
                gpus,
                jobs: 1,
                is_running,
            });
        };
        let sum = &row.sum;
        row.users_differ |= sum.user != stretch.user;
        row.groups_differ |= sum.group != stretch.group && self.by != By::Job;
        row.jobs += u64::from(is_new);
        row.is_running |= is_running;
        if let Err(at) = row.gpus.binary_search(&stretch.gpu) {
            row.gpus.insert(at, stretch.gpu);
        }
        row.sum = Stretch {
            start: sum.start.min(stretch.start),
            end: sum.end.max(stretch.end),
            used: sum.used.saturating_add(stretch.used),
            wanted: sum.wanted.saturating_add(stretch.wanted),
            reserved: sum.reserved.saturating_add(stretch.reserved),
            peak: sum.peak.max(stretch.peak),
            queued: sum.queued.saturating_add(stretch.queued),
            ..stretch
        };
    }

    pub fn finish(mut self, now: u64, unreadable: usize) -> v1::Report {
        let by = self.by;
        self.rows.sort_by_cached_key(|Row { sum, .. }| match by {
            By::Job => sum.start,
            By::Gpu => sum.gpu.into(),
            By::User | By::Group => u64::MAX - sum.used,
        });
        let row =
            |Row { sum, users_differ, groups_differ, gpus, jobs, is_running }: Row| v1::ReportRow {
                name: match by {
                    By::Job => sum.id,
                    By::User => sum.user.clone(),
                    By::Group => sum.group.clone().unwrap_or_default(),
                    By::Gpu => sum.gpu.to_string(),
                },
                user: Some(sum.user).filter(|_| !users_differ),
                group: sum.group.filter(|_| !groups_differ),
                gpus,
                jobs,
                started: sum.start / 1000,
                ended: (!is_running).then_some(sum.end / 1000),
                gpu_seconds: seconds(sum.used),
                reserved_seconds: seconds(sum.reserved),
                waiting_seconds: seconds(sum.wanted),
                queued_seconds: sum.queued as f64 / 1e3,
                peak_memory_bytes: sum.peak,
            };
        let warning =
            format!("{unreadable} pieces of the history cannot be read, and are left out");
        v1::Report {
            by: NAMES.into_iter().filter(|(_, it)| *it == by).map(|(name, _)| name).collect(),
            since: self.since / 1000,
            until: now / 1000,
            rows: self.rows.into_iter().map(row).collect(),
            warnings: (unreadable > 0).then_some(warning).into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const S: u64 = 1_000_000_000;

    /// Each row's name, jobs, and seconds used, reserved and waiting.
    fn rows(by: &str, since: u64) -> Vec<(String, u64, [f64; 3])> {
        let mut report = Report::new(by.parse().unwrap(), since * 1000);
        for (job, user, gpu, start, used) in
            [(1, "a", 0, 0, 10), (1, "a", 1, 0, 20), (2, "b", 0, 50, 50), (1, "a", 0, 100, 6)]
        {
            let stretch = Stretch {
                job,
                id: "same".into(),
                user: user.into(),
                group: (user == "a").then(|| "g".into()),
                gpu,
                uuid: format!("GPU-{gpu}"),
                start: start * 1000,
                end: (start + 100) * 1000,
                used: used * S,
                wanted: 2 * used * S,
                reserved: 30 * S,
                ..Stretch::default()
            };
            report.add(stretch, false);
        }
        let row = |it: v1::ReportRow| {
            (it.name, it.jobs, [it.gpu_seconds, it.reserved_seconds, it.waiting_seconds])
        };
        report.finish(0, 0).rows.into_iter().map(row).collect()
    }

    #[test]
    fn every_view_sums_the_same_stretches() {
        let (first, second) = ([36.0, 90.0, 36.0], [50.0, 30.0, 50.0]);
        assert_eq!(rows("job", 0), [("same".into(), 1, first), ("same".into(), 1, second)]);
        assert_eq!(rows("user", 0), [("b".into(), 1, second), ("a".into(), 1, first)]);
        assert_eq!(rows("group", 0), [("".into(), 1, second), ("g".into(), 1, first)]);
        assert_eq!(
            rows("gpu", 0),
            [("0".into(), 2, [66.0, 90.0, 66.0]), ("1".into(), 1, [20.0, 30.0, 20.0])]
        );
    }

    #[test]
    fn a_stretch_that_began_before_the_report_counts_in_proportion() {
        assert_eq!(
            rows("user", 125),
            [("b".into(), 1, [12.5, 7.5, 12.5]), ("a".into(), 1, [4.5, 22.5, 4.5])]
        );
        assert_eq!(rows("user", 201), []);
    }
}
