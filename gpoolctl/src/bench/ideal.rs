//! What each job should get, and how far from that it was. Times are fractions of the GPU's.

use gpool_api::priority::Priority;
use gpool_scheduler::shares::{self, Want};

use super::catalogue::Job;

pub fn times(jobs: &[Job]) -> Vec<f64> {
    let want = |job: &Job| Want {
        weight: job.percent,
        demand: job.demand(),
        background: job.priority == Priority::Background,
        gets: 0.0,
    };
    let mut wants: Vec<_> = jobs.iter().map(want).collect();
    shares::fill(&mut wants);
    wants.iter().map(|want| want.gets).collect()
}

/// The worst job's distance from its ideal. Where the jobs should fill the GPU, it is of the time
/// that was delivered, so that lost throughput is not counted again as a wrong split.
pub fn error(got: &[f64], ideal: &[f64]) -> f64 {
    let (delivered, fills) = (got.iter().sum::<f64>(), ideal.iter().sum::<f64>() > 0.999);
    let whole = if fills && delivered > 0.0 { delivered } else { 1.0 };
    got.iter().zip(ideal).map(|(got, ideal)| (got / whole - ideal).abs()).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::super::{Part, catalogue};
    use super::*;

    #[test]
    fn the_ideals_of_the_mixes() {
        let percents = |part| -> Vec<Vec<u32>> {
            let percent = |time: &f64| (100.0 * time).round() as u32;
            let mixes = catalogue::mixes(part);
            mixes.iter().map(|mix| times(&mix.jobs).iter().map(percent).collect()).collect()
        };
        let six: [&[u32]; 6] =
            [&[30, 70], &[30, 70], &[10, 20, 30, 40], &[50, 50], &[50, 50], &[20; 4]];
        assert_eq!(percents(Part::Mixes), six);
        assert_eq!(percents(Part::Caps), [[5], [30], [60], [95]]);
        assert_eq!(percents(Part::Priorities), [[30, 70], [80, 20]]);
    }

    #[test]
    fn lost_throughput_is_an_error_only_where_the_gpu_has_room() {
        assert_eq!(error(&[0.125, 0.375], &[0.25, 0.75]), 0.0);
        assert_eq!(error(&[0.25, 0.25], &[0.25, 0.75]), 0.25);
        assert_eq!(error(&[0.125], &[0.25]), 0.125);
        assert_eq!(error(&[0.0, 0.0], &[0.25, 0.75]), 0.75);
    }
}
