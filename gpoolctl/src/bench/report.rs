//! The benchmark's results, as `--json` prints them. Times are fractions of the GPU's.

use gpool_trace::judge::{Summary, Verdict};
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<Recorded>,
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

/// The results of replaying traces.
#[derive(Serialize)]
pub struct Recorded {
    pub simulated: bool,
    /// What the host's times were multiplied by.
    pub host_times: f64,
    pub traces: Vec<TraceResult>,
    pub mixes: Vec<RecordedMix>,
    pub summaries: Vec<ToolSummary>,
}

#[derive(Serialize)]
pub struct TraceResult {
    pub trace: String,
    pub file: String,
    pub launches: usize,
    /// How long one pass through it takes alone.
    pub pass_seconds: f64,
    pub alone: Spread,
}

#[derive(Serialize)]
pub struct RecordedMix {
    pub mix: String,
    pub jobs: Vec<RecordedJob>,
    pub outcomes: Vec<RecordedOutcome>,
}

#[derive(Serialize)]
pub struct RecordedJob {
    pub trace: String,
    pub share: f64,
    pub alone: f64,
    pub due: f64,
}

/// One mix of traces under one tool. The verdict is on the means of the repeats.
#[derive(Serialize)]
pub struct RecordedOutcome {
    pub tool: String,
    /// For each job.
    pub got: Vec<Spread>,
    /// For each job, as a part of its speed alone.
    pub speed: Vec<f64>,
    pub total: Spread,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub status_error: Option<f64>,
}

#[derive(Serialize)]
pub struct ToolSummary {
    pub tool: String,
    #[serde(flatten)]
    pub summary: Summary,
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
