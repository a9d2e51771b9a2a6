//! A `gpoold` of our own, in a temporary folder, for `sandbox`, `demo` and `bench`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, bail};
use nix::sys::signal::{SigSet, Signal};
use tempfile::TempDir;

use crate::client::Client;
use crate::embedded;

pub type Environment = Vec<(&'static str, OsString)>;

/// A folder for a daemon's socket, state and log. It is removed when this is dropped.
pub struct Home {
    folder: TempDir,
    config: PathBuf,
}

impl Home {
    pub fn new(config: Option<&Path>) -> anyhow::Result<Self> {
        // A socket's path has room for about a hundred bytes, and PATH has none for a colon.
        let usable = |base: &PathBuf| {
            base.is_absolute()
                && base.as_os_str().len() < 64
                && !base.to_string_lossy().contains(':')
        };
        let base = Some(env::temp_dir()).filter(usable).unwrap_or_else(|| "/tmp".into());
        let folder =
            tempfile::Builder::new().prefix("gpool-").tempdir_in(&base).with_context(|| {
                format!(
                    "cannot make a folder in {}; set TMPDIR to one that you can write",
                    base.display()
                )
            })?;
        // An empty file keeps the machine's own config out of it.
        let config = std::path::absolute(config.unwrap_or(Path::new("/dev/null")))?;
        Ok(Self { folder, config })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.path().join("gpoold.sock")
    }

    /// With these, `gpoold` and its clients need no arguments.
    pub fn environment(&self) -> Environment {
        vec![
            (gpool_wire::env::SOCKET, self.socket().into()),
            ("GPOOL_STATE_DIR", self.path().join("state").into()),
            ("GPOOL_CONFIG", self.config.clone().into()),
        ]
    }

    /// Makes a simulated node here, and gives the environment that leads to it and to its daemon.
    pub fn simulate(&self, config: &simgpu::Config) -> anyhow::Result<Environment> {
        let node = self.path().join("node");
        simgpu::Node::create(&node, config).context("cannot make the simulated GPUs")?;
        let libraries = embedded::prepended("LD_LIBRARY_PATH", &embedded::simulated_driver()?);
        let mut environment = self.environment();
        environment.extend([(simgpu::NODE_ENV, node.into()), ("LD_LIBRARY_PATH", libraries)]);
        Ok(environment)
    }

    /// Dependants end with this process, but the folder would stay. Call it before any thread starts.
    pub fn remove_if_interrupted(&self) -> anyhow::Result<()> {
        let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block()?;
        let folder = self.path().to_owned();
        thread::spawn(move || {
            if let Ok(signal) = signals.wait() {
                let _ = fs::remove_dir_all(folder);
                std::process::exit(128 + signal as i32);
            }
        });
        Ok(())
    }

    /// A GPU's name, from a daemon that is started to ask.
    pub fn gpu_name(&self, uuid: &str) -> anyhow::Result<String> {
        let _daemon = self.start_daemon(&self.environment())?;
        let gpu =
            Client::at(self.socket()).status(None)?.gpus.into_iter().find(|gpu| gpu.uuid == uuid);
        Ok(gpu.context("NVML does not list the GPU that CUDA does")?.name)
    }

    /// Another home inside this one.
    pub fn room(&self) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("").tempdir_in(self.path())?;
        Ok(Self { folder, config: self.config.clone() })
    }

    /// Starts the daemon, and waits until it listens.
    pub fn start_daemon(&self, environment: &[(&str, OsString)]) -> anyhow::Result<Dependant> {
        let log = self.path().join("gpoold.log");
        let mut command = Command::new(gpoold()?);
        command
            .envs(environment.iter().cloned())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?);
        // A group of its own keeps Ctrl-C, which is meant for a job, from it.
        let mut daemon =
            Dependant::spawn(command.process_group(0)).context("cannot start gpoold")?;
        fs::write(self.path().join("gpoold.pid"), format!("{}\n", daemon.0.id()))?;

        let deadline = Instant::now() + Duration::from_secs(60);
        while UnixStream::connect(self.socket()).is_err() {
            if daemon.0.try_wait()?.is_some() || Instant::now() > deadline {
                let log = fs::read_to_string(&log).unwrap_or_default();
                let last = log.lines().last().unwrap_or("it said nothing");
                bail!("gpoold did not start: {}", last.trim_start_matches("gpoold: "));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(daemon)
    }
}

/// A child that does not outlive this value, or this process.
pub struct Dependant(pub Child);

impl Dependant {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        let prepare = || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: between fork and exec it makes only two system calls, and allocates nothing.
        unsafe { command.pre_exec(prepare) }.spawn().map(Self)
    }
}

impl Drop for Dependant {
    fn drop(&mut self) {
        // It fails if the child has been reaped elsewhere, and then its pid is no longer ours to kill.
        if let Ok(None) = self.0.try_wait() {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}

/// The daemon that was built or installed with this `gpoolctl`, or else the one on the PATH.
pub fn gpoold() -> anyhow::Result<PathBuf> {
    let beside = env::current_exe()?.with_file_name("gpoold");
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join("gpoold"))
        .collect::<Vec<_>>();
    let found = [beside].into_iter().chain(on_path).find(|path| path.is_file());
    let found = found
        .context("gpoold is neither beside gpoolctl nor on the PATH. Build or install it too")?;
    Ok(std::path::absolute(found)?)
}
