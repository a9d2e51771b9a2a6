//! How well a tool shared a GPU, against the driver alone. Times are fractions of the GPU's.
//!
//! A job's *due* is its weighted max-min part of what the card delivers under the driver. With shares
//! of 70% and 30%, jobs that use 66% and 99% alone are due 66% and 32% of a card that delivers 98%.

use serde::Serialize;

/// A mix in which the driver leaves no job this far short of its due needs no help.
pub const NEEDS_HELP: f64 = 0.04;
/// A job that the driver leaves less short than this adds nothing to the distance.
pub const LEAST_DISTANCE: f64 = 0.03;
/// What [`Verdict::worst_job_with_allowance`] forgives each job.
pub const ALLOWANCE: f64 = 0.005;
/// The part of its throughput, and of each job's time, that a mix should keep.
pub const TARGET: f64 = 0.98;

/// Divides `capacity` by the shares. What a job does not demand goes to the others, by their shares.
pub fn due(shares: &[f64], demands: &[f64], mut capacity: f64) -> Vec<f64> {
    let mut order: Vec<_> = (0..shares.len()).collect();
    order.sort_by(|&a, &b| (demands[a] / shares[a]).total_cmp(&(demands[b] / shares[b])));
    let mut due = vec![0.0; shares.len()];
    for (position, &job) in order.iter().enumerate() {
        let weight: f64 = order[position..].iter().map(|&job| shares[job]).sum();
        due[job] = demands[job].min(capacity * shares[job] / weight);
        capacity -= due[job];
    }
    due
}

/// What a mix is judged against, for each job.
#[derive(Clone, Debug, PartialEq)]
pub struct Baseline {
    pub driver: Vec<f64>,
    pub due: Vec<f64>,
}

/// One mix under one tool.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    /// The jobs' total, as a part of their total under the driver.
    pub throughput: f64,
    /// Each job's time, as a part of the lesser of its due and what the driver gave it.
    pub kept: Vec<f64>,
    /// The least of those.
    pub worst_job: f64,
    /// The same, with [`ALLOWANCE`] added to each job's time.
    pub worst_job_with_allowance: f64,
    /// Whether the driver left a job [`NEEDS_HELP`] short of its due.
    pub needs_help: bool,
    /// How far short of their dues the driver left the jobs, and how much of that the tool made good.
    pub distance: f64,
    pub closed: f64,
}

impl Baseline {
    /// From each job's share, which is above zero, its time alone, and its time under the driver.
    pub fn new(shares: &[f64], alone: &[f64], driver: &[f64]) -> Self {
        Self { driver: driver.into(), due: due(shares, alone, driver.iter().sum()) }
    }

    pub fn judge(&self, got: &[f64]) -> Verdict {
        let jobs = || (0..got.len()).map(|job| (got[job], self.due[job], self.driver[job]));
        let kept =
            |extra| jobs().map(move |(got, due, driver)| ratio(got + extra, due.min(driver)));
        let short = || jobs().filter(|(_, due, driver)| due - driver > LEAST_DISTANCE);
        Verdict {
            throughput: ratio(got.iter().sum(), self.driver.iter().sum()),
            kept: kept(0.0).collect(),
            worst_job: kept(0.0).fold(f64::INFINITY, f64::min),
            worst_job_with_allowance: kept(ALLOWANCE).fold(f64::INFINITY, f64::min),
            needs_help: jobs().any(|(_, due, driver)| due - driver >= NEEDS_HELP),
            distance: short().fold(0.0, |sum, (_, due, driver)| sum + due - driver),
            closed: short().fold(0.0, |sum, (got, due, driver)| sum + got.min(due) - driver),
        }
    }
}

/// Many mixes under one tool. A measure is `None` if no mix bears on it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub mixes: usize,
    pub worst_throughput: Option<f64>,
    /// The throughput that nine mixes in ten reach.
    pub throughput_of_nine_in_ten: Option<f64>,
    /// Among the mixes that need no help.
    pub worst_throughput_where_fair: Option<f64>,
    /// How many mixes are under [`TARGET`].
    pub mixes_losing_throughput: usize,
    pub worst_job: Option<f64>,
    pub worst_job_with_allowance: Option<f64>,
    /// How many mixes have a job under [`TARGET`], without the allowance and with it.
    pub mixes_hurting_a_job: usize,
    pub mixes_hurting_a_job_with_allowance: usize,
    /// The part of the summed distance that was closed.
    pub distance_closed: Option<f64>,
}

impl Summary {
    pub fn of<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> Self {
        let verdicts: Vec<_> = verdicts.into_iter().collect();
        let each = |measure: fn(&Verdict) -> f64| verdicts.iter().map(move |it| measure(it));
        let worst = |measure| each(measure).reduce(f64::min);
        let misses = |measure| each(measure).filter(|value| *value < TARGET).count();
        let mut throughputs: Vec<_> = each(|it| it.throughput).collect();
        throughputs.sort_by(f64::total_cmp);
        let fair = verdicts.iter().filter(|it| !it.needs_help);
        let distance: f64 = each(|it| it.distance).sum();
        Self {
            mixes: verdicts.len(),
            worst_throughput: worst(|it| it.throughput),
            throughput_of_nine_in_ten: throughputs.get(verdicts.len() / 10).copied(),
            worst_throughput_where_fair: fair.map(|it| it.throughput).reduce(f64::min),
            mixes_losing_throughput: misses(|it| it.throughput),
            worst_job: worst(|it| it.worst_job),
            worst_job_with_allowance: worst(|it| it.worst_job_with_allowance),
            mixes_hurting_a_job: misses(|it| it.worst_job),
            mixes_hurting_a_job_with_allowance: misses(|it| it.worst_job_with_allowance),
            distance_closed: (distance > 0.0).then(|| each(|it| it.closed).sum::<f64>() / distance),
        }
    }
}

/// Where nothing was to be had, nothing was lost.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn percents(fractions: &[f64]) -> Vec<i32> {
        fractions.iter().map(|fraction| (100.0 * fraction).round() as i32).collect()
    }

    #[test]
    fn what_a_job_leaves_goes_to_the_others_by_their_shares() {
        assert_eq!(percents(&due(&[0.7, 0.3], &[0.66, 0.99], 0.98)), [66, 32]);
        assert_eq!(percents(&due(&[0.1, 0.3, 0.6], &[1.0, 1.0, 0.2], 1.0)), [20, 60, 20]);
        assert_eq!(percents(&due(&[0.1, 0.1], &[1.0, 1.0], 0.9)), [45, 45]);
        assert_eq!(percents(&due(&[0.5, 0.5], &[0.1, 0.2], 0.9)), [10, 20]);
    }

    #[test]
    fn a_mix_is_judged_against_the_driver_and_the_dues() {
        let verdict = Baseline::new(&[0.7, 0.3], &[1.0, 1.0], &[0.5, 0.5]).judge(&[0.65, 0.27]);
        assert_eq!(percents(&verdict.kept), [130, 90]);
        let Verdict { throughput, worst_job, worst_job_with_allowance, distance, closed, .. } =
            verdict;
        let measures = [throughput, worst_job, worst_job_with_allowance, distance, closed];
        assert_eq!((percents(&measures), verdict.needs_help), (vec![92, 90, 92, 20, 15], true));
    }

    #[test]
    fn a_summary_has_the_worst_of_each_measure_and_the_summed_distance() {
        let fair = Baseline::new(&[0.5, 0.5], &[1.0, 1.0], &[0.5, 0.5]);
        let unfair = Baseline::new(&[0.7, 0.3], &[1.0, 1.0], &[0.5, 0.5]);
        let mut verdicts = vec![fair.judge(&[0.5, 0.47]); 8];
        // Going past a due closes no more than reaching it.
        verdicts.extend([unfair.judge(&[0.8, 0.2]), unfair.judge(&[0.6, 0.3])]);
        let summary = Summary::of(&verdicts);
        let measures = [
            summary.worst_throughput,
            summary.throughput_of_nine_in_ten,
            summary.worst_throughput_where_fair,
            summary.worst_job,
            summary.distance_closed,
        ];
        assert_eq!(percents(&measures.map(Option::unwrap)), [90, 97, 97, 67, 75]);
        assert_eq!((summary.mixes_losing_throughput, summary.mixes_hurting_a_job), (9, 9));
        assert_eq!(Summary::of(&verdicts[..8]).distance_closed, None);
    }
}
