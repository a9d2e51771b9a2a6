//! The benchmark's results, as `--json` prints them. Times are fractions of the GPU's.

use serde::Serialize;

use super::Part;

#[derive(Serialize)]
pub struct Report {
    pub gpu: String,
    pub simulated: bool,
    pub processor: String,
    pub cores: usize,
    /// The length of each measurement.
    pub seconds: f64,
    pub repeats: u32,
    pub parts: Vec<Section>,
}

#[derive(Serialize)]
pub struct Section {
    pub part: Part,
    pub mixes: Vec<MixResult>,
    pub figures: Vec<Figure>,
}

#[derive(Serialize)]
pub struct MixResult {
    pub mix: String,
    pub simulated: bool,
    pub jobs: Vec<JobSpec>,
    pub outcomes: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct JobSpec {
    pub share: f64,
    pub priority: String,
    /// The options of `gpoolctl burn`.
    pub load: String,
    pub ideal: f64,
}

/// One mix under one tool. Each error is that of the worst job in the worst repeat.
#[derive(Serialize)]
pub struct Outcome {
    pub tool: String,
    /// For each job.
    pub got: Vec<Spread>,
    pub total: Spread,
    /// The total, as a part of the total under the driver alone.
    pub of_driver: f64,
    pub share_error: f64,
    /// The share error in the worst second.
    pub worst_second: f64,
    /// How far `status` was from the time that a job really had.
    pub status_error: Option<f64>,
}

#[derive(Serialize)]
pub struct Figure {
    pub measure: String,
    pub tool: String,
    pub simulated: bool,
    pub value: Spread,
    pub unit: &'static str,
}

#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub mean: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        Self {
            mean: values.clone().sum::<f64>() / values.clone().count() as f64,
            min: values.clone().fold(f64::INFINITY, f64::min),
            max: values.fold(f64::NEG_INFINITY, f64::max),
        }
    }

    pub fn range(self) -> f64 {
        self.max - self.min
    }
}
