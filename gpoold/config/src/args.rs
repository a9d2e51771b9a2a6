use std::path::PathBuf;

/// Shares this machine's GPUs among unmodified CUDA jobs.
#[derive(clap::Parser)]
#[command(
    name = "gpoold",
    version,
    after_long_help = "SIGHUP makes it read its config again, and SIGTERM stops it. Jobs outlive it: \
                       they run ungated within their memory limits, and rejoin it when it returns. \
                       GPOOL_LOG, a tracing filter, overrides log_level. See also gpoold.toml(5) \
                       and gpoolctl(1)."
)]
pub struct Args {
    /// The config file [default: /etc/gpool/gpoold.toml, if there is one]
    #[arg(long, value_name = "FILE", env = crate::PATH_VARIABLE, hide_env_values = true)]
    pub config: Option<PathBuf>,
    /// Where to listen, unless systemd passes a socket [default: /run/gpool/gpoold.sock]
    #[arg(long, value_name = "PATH", env = gpool_wire::env::SOCKET, hide_env_values = true)]
    pub socket: Option<PathBuf>,
    /// Where to keep jobs and shares [default: /var/lib/gpool]
    #[arg(long, value_name = "DIR", env = "GPOOL_STATE_DIR", hide_env_values = true)]
    pub state_dir: Option<PathBuf>,
    /// If NVIDIA's driver is not loaded, start anyway, and take the GPUs on when it is
    #[arg(long)]
    pub wait_for_driver: bool,
}
