//! The log, on standard error. Text from users goes only into fields, which are quoted and escaped.

use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::{env, fmt, fs};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Registry, reload};

/// Logs a change, and who made it. No `log_level` hides these.
macro_rules! audit {
    ($by:expr, $($rest:tt)*) => {
        tracing::info!(target: "audit", by = $by.user, uid = $by.uid, pid = $by.process.pid, $($rest)*)
    };
}
pub(crate) use audit;

pub struct Log(reload::Handle<EnvFilter, Registry>);

impl Log {
    pub fn start(level: Level) -> Self {
        let (filter, handle) = reload::Layer::new(filter(level));
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_ansi(io::stderr().is_terminal())
            // Or a log on a full disk would make the daemon panic.
            .log_internal_errors(false);
        let lines = match is_journal() {
            true => lines.event_format(Journal).boxed(),
            false => lines.with_target(false).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(lines).init();
        Self(handle)
    }

    pub fn set_level(&self, level: Level) {
        let _ = self.0.reload(filter(level));
    }
}

fn filter(level: Level) -> EnvFilter {
    let wanted = env::var("GPOOL_LOG").unwrap_or_else(|_| format!("error,gpoold={level}"));
    EnvFilter::new(format!("{wanted},audit=info"))
}

/// systemd names the journal's stream by its device and inode.
fn is_journal() -> bool {
    let stderr = fs::metadata("/proc/self/fd/2").map(|it| format!("{}:{}", it.dev(), it.ino()));
    stderr.is_ok_and(|stderr| env::var("JOURNAL_STREAM") == Ok(stderr))
}

/// The journal has its own clock, and reads a line's priority from its start.
struct Journal;

impl<S, N> FormatEvent<S, N> for Journal
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        write!(line, "<{priority}>")?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
