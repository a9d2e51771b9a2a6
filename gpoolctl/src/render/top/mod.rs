//! The live view, as lines of text. Nothing in it is told by colour alone.

mod cells;
mod rows;
#[cfg(test)]
mod tests;

use gpool_api::v1;

use self::cells::{fit, wrap};
use self::rows::Layout;
use super::status::OBSERVING;
use super::{closure, printable};

const KEYS: &str = "j/k choose  +/- share  s type a share  p pause or resume  w why  q quit";

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub text: String,
    pub tone: Tone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Heading,
    Notable,
    Chosen,
}

#[derive(Default)]
pub struct View {
    pub status: v1::Status,
    /// A GPU's UUID, and a job's id.
    pub chosen: Option<(String, String)>,
    /// The share that is being typed.
    pub typed: Option<String>,
    /// What came of the last key.
    pub message: String,
    /// Why the status is old.
    pub trouble: Option<String>,
    pub is_ascii: bool,
}

impl View {
    pub fn chosen_job(&self) -> Option<&v1::Job> {
        self.jobs().find(|(gpu, job)| self.is_chosen(gpu, job)).map(|(_, job)| job)
    }

    /// Moves the choice down by this many jobs, or else to the first.
    pub fn step(&mut self, by: isize) {
        let now = self.jobs().position(|(gpu, job)| self.is_chosen(gpu, job));
        let next = now.map_or(0, |now| now.saturating_add_signed(by));
        let chosen = self.jobs().take(next + 1).last();
        self.chosen = chosen.map(|(gpu, job)| (gpu.uuid.clone(), job.id.clone()));
    }

    /// All of it, 80 columns wide.
    pub fn once(&self) -> String {
        let layout = Layout::new(80, &self.status, self.is_ascii);
        let lines = self.head(&layout).into_iter().chain(self.body(&layout).0);
        lines.map(|line| line.text.trim_end().to_owned() + "\n").collect()
    }

    /// Exactly `height` lines of exactly `width` columns, scrolled so that the chosen job shows.
    pub fn screen(&self, width: usize, height: usize) -> Vec<Line> {
        let layout = Layout::new(width, &self.status, self.is_ascii);
        let (mut lines, (body, chosen)) = (self.head(&layout), self.body(&layout));
        let mut foot = self.foot(width);
        foot.drain(..foot.len().saturating_sub(height.div_ceil(2)));
        lines.truncate((height - foot.len()) / 2);

        let room = height - foot.len() - lines.len();
        let shown = if body.len() > room { room.saturating_sub(1) } else { room };
        let first = chosen.saturating_sub(shown / 2).min(body.len().saturating_sub(shown));
        lines.extend(body.iter().skip(first).take(shown).cloned());
        if body.len() > room {
            let below = body.len() - first - shown;
            lines.push(line(Tone::Notable, format!("  {first} more lines above, {below} below")));
        }
        lines.resize(height - foot.len(), line(Tone::Plain, ""));
        lines.extend(foot);
        lines.into_iter().map(|it| Line { text: fit(&it.text, width), ..it }).collect()
    }

    fn jobs(&self) -> impl Iterator<Item = (&v1::Gpu, &v1::Job)> {
        self.status.gpus.iter().flat_map(|gpu| gpu.jobs.iter().map(move |job| (gpu, job)))
    }

    fn is_chosen(&self, gpu: &v1::Gpu, job: &v1::Job) -> bool {
        self.chosen.as_ref().is_some_and(|(uuid, id)| *uuid == gpu.uuid && *id == job.id)
    }

    fn head(&self, layout: &Layout) -> Vec<Line> {
        let status = &self.status;
        let observing = (status.mode == "observe").then(|| OBSERVING.to_owned());
        let queued = (status.queued > 0)
            .then(|| format!("Waiting for room: {}. See `gpoolctl queue`.", status.queued));
        let notices = self.trouble.iter().chain(&observing).chain(&status.warnings).chain(&queued);
        let notices = notices.map(|notice| line(Tone::Notable, printable(notice)));
        notices.chain([line(Tone::Heading, layout.header())]).collect()
    }

    /// Also gives the number of the chosen job's line.
    fn body(&self, layout: &Layout) -> (Vec<Line>, usize) {
        let (mut lines, mut chosen) = (Vec::new(), 0);
        for gpu in &self.status.gpus {
            lines.push(line(Tone::Heading, layout.gpu(gpu)));
            lines.extend(closure(gpu).into_iter().map(|it| line(Tone::Notable, format!("  {it}"))));
            for job in &gpu.jobs {
                let is_chosen = self.is_chosen(gpu, job);
                let is_notable =
                    job.paused || job.idle_seconds.is_some() || !job.unenforced.is_empty();
                let tone = if is_notable { Tone::Notable } else { Tone::Plain };
                if is_chosen {
                    chosen = lines.len();
                }
                lines.push(line(
                    if is_chosen { Tone::Chosen } else { tone },
                    layout.job(job, is_chosen),
                ));
            }
            lines.extend(gpu.unmanaged.iter().map(|it| line(Tone::Notable, layout.unmanaged(it))));
        }
        (lines, chosen)
    }

    fn foot(&self, width: usize) -> Vec<Line> {
        let last = match self.typed.as_ref().zip(self.chosen_job()) {
            Some((typed, job)) => {
                format!("Share for {} (Enter sets it, Esc does not): {typed}_", job.id)
            }
            None => KEYS.into(),
        };
        let message = self.message.lines().flat_map(|it| wrap(&printable(it), width));
        message
            .map(|it| line(Tone::Plain, it))
            .chain([line(Tone::Heading, printable(&last))])
            .collect()
    }
}

fn line(tone: Tone, text: impl Into<String>) -> Line {
    Line { text: text.into(), tone }
}
