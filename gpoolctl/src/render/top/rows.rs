//! The columns, and what each kind of row has in them.

use gpool_api::quantity::Percent;
use gpool_api::v1;
use unicode_width::UnicodeWidthStr;

use super::cells::{bar, fit, short_size, short_span, sparkline};
use crate::render::status::doing;
use crate::render::{printable, whole_percent};

const BAR: usize = 10;

pub struct Layout {
    job: usize,
    user: usize,
    history: usize,
    is_ascii: bool,
}

impl Layout {
    /// The fixed columns take 52. Names get what they need of the rest, and history what is left.
    pub fn new(width: usize, status: &v1::Status, is_ascii: bool) -> Self {
        let jobs = || status.gpus.iter().flat_map(|gpu| &gpu.jobs);
        let spare = width.max(80) - 52;
        let user = jobs().map(|job| job.user.width()).max().unwrap_or(0).clamp(5, spare * 2 / 7);
        let job = jobs().map(|job| job.id.width()).max().unwrap_or(0).clamp(11, spare - user - 7);
        Self { job, user, history: (spare - user - job).min(60), is_ascii }
    }

    pub fn header(&self) -> String {
        self.row(
            ' ',
            ["JOB", "USER", "USED", "(| SHARE)", "SHARE", "WAIT", "MEMORY", "HISTORY", "STATE"],
        )
    }

    pub fn gpu(&self, gpu: &v1::Gpu) -> String {
        let busy = whole_percent(
            gpu.jobs.iter().filter_map(|job| job.used).fold(0.0, |a, b| a + b).min(1.0),
        );
        let used = gpu.memory_used_bytes.map_or("?".into(), short_size);
        let memory = format!("{used}/{}", short_size(gpu.memory_total_bytes));
        let degrees = if self.is_ascii { "C" } else { "°C" };
        let heat = gpu.temperature_celsius.map(|it| format!("{it}{degrees}"));
        let sensors: Vec<_> =
            heat.into_iter().chain(gpu.power_watts.map(|it| format!("{it:.0}W"))).collect();
        // Its name takes the place of the first four columns, and its time that of the next two.
        let name = match &gpu.mig {
            Some(mig) => printable(&format!("MIG {} on card {}", mig.profile, mig.card)),
            None => printable(gpu.name.trim_start_matches("NVIDIA ")),
        };
        let title = fit(&format!("GPU {} {name}", gpu.index), self.job + self.user + BAR + 9);
        let history = sparkline(&gpu.history, self.history, self.is_ascii);
        format!("{title} {busy:>5} busy {memory:>9} {history} {}", sensors.join(" "))
    }

    pub fn job(&self, job: &v1::Job, is_chosen: bool) -> String {
        let [used, waiting] =
            [job.used, job.waiting].map(|it| it.map_or("?".into(), whole_percent));
        let limit = job.memory_limit_bytes.map(|it| format!("/{}", short_size(it)));
        let memory = short_size(job.memory_used_bytes) + &limit.unwrap_or_default();
        let state = match (doing(job), job.idle_seconds) {
            _ if !job.unenforced.is_empty() => "UNENFORCED".into(),
            ("not using CUDA", _) => "no CUDA".into(),
            ("idle", Some(idle)) => format!("idle {}", short_span(idle)),
            ("running" | "borrowing", _) if job.priority == "background" => "background".into(),
            (doing, _) => doing.into(),
        };
        let bar = bar(job.used.unwrap_or(0.0), job.share, BAR, self.is_ascii);
        let (share, history) =
            (Percent(job.share).to_string(), sparkline(&job.history, self.history, self.is_ascii));
        let cells = [&job.id, &job.user, &used, &bar, &share, &waiting, &memory, &history, &state];
        self.row(if is_chosen { '>' } else { ' ' }, cells.map(String::as_str))
    }

    pub fn unmanaged(&self, process: &v1::Unmanaged) -> String {
        let (name, user) = (format!("pid {}", process.pid), process.user.as_deref().unwrap_or("?"));
        let memory = process.memory_used_bytes.map_or("?".into(), short_size);
        self.row(' ', [&name, user, "?", "", "-", "?", &memory, "", "unmanaged"])
    }

    fn row(
        &self,
        mark: char,
        [job, user, used, bar, share, wait, memory, history, state]: [&str; 9],
    ) -> String {
        let (job, user) = (fit(&printable(job), self.job), fit(&printable(user), self.user));
        let (bar, history) = (fit(bar, BAR), fit(history, self.history));
        format!(
            "{mark} {job} {user} {used:>4} {bar} {share:>5} {wait:>4} {memory:>9} {history} {state}"
        )
    }
}
