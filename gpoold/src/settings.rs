//! Reading the config again.

use std::net::SocketAddr;
use std::path::PathBuf;

use gpool_config::Config;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::logging::Log;
use crate::registry::Registry;

pub struct Settings {
    /// The file that the command line named.
    pub path: Option<PathBuf>,
    pub started_with: Config,
    pub log: Log,
    /// Where to serve metrics.
    pub metrics: watch::Sender<Option<SocketAddr>>,
}

impl Settings {
    /// Gives a warning for each change that needs a restart. A failure changes nothing.
    pub fn reload(&self, registry: &Mutex<Registry>) -> anyhow::Result<Vec<String>> {
        let applied = Config::load(self.path.as_deref())
            .and_then(|config| registry.lock().reconfigure(config.clone()).map(|()| config));
        let config = applied.map_err(|error| {
            let failure = format!("the config was not reloaded, and the old one stays: {error}");
            tracing::error!("{failure}");
            registry.lock().note_failed_reload(failure.clone());
            anyhow::anyhow!(failure)
        })?;
        self.log.set_level(config.log_level);
        let address = config.metrics.address();
        self.metrics.send_if_modified(|was| std::mem::replace(was, address) != address);
        regroup(registry);

        let old = &self.started_with;
        let fixed = [
            ("socket", config.socket != old.socket),
            ("state_dir", config.state_dir != old.state_dir),
        ];
        let changed = fixed.into_iter().filter(|(_, changed)| *changed);
        let warnings = changed.map(|(key, _)| format!("the new {key} needs a restart of gpoold"));
        Ok(warnings.inspect(|warning| tracing::warn!("{warning}")).collect())
    }
}

/// Looks up the group of every user who has a job, with the registry unlocked meanwhile.
pub fn regroup(registry: &Mutex<Registry>) {
    let roster = registry.lock().roster();
    let uids = registry.lock().uids();
    let groups = uids.into_iter().map(|uid| (uid, roster.group(uid))).collect();
    registry.lock().regroup(&groups);
}
