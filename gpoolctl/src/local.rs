//! What can be learned of this machine without the daemon.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use gpool_config::Config;
use gpool_wire::node_wide;
use gpool_wire::notice::Notice;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

pub struct Driver {
    pub version: String,
    pub gpus: Vec<Gpu>,
}

pub struct Gpu {
    pub index: u32,
    pub uuid: String,
    /// The total, less the driver's reserve.
    pub memory: u64,
    pub free: u64,
}

pub fn gpus() -> Result<Driver, NvmlError> {
    let nvml = Nvml::init()?;
    let describe = |index| {
        let device = nvml.device_by_index(index)?;
        let memory = device.memory_info()?;
        Ok(Gpu {
            index,
            uuid: device.uuid()?,
            memory: memory.total - memory.reserved,
            free: memory.free,
        })
    };
    let gpus = (0..nvml.device_count()?).map(describe).collect::<Result<_, NvmlError>>()?;
    Ok(Driver { version: nvml.sys_driver_version()?, gpus })
}

/// The config file that a daemon would read in place of the usual one.
pub fn config_path() -> Option<PathBuf> {
    env::var_os(gpool_config::PATH_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub fn config() -> anyhow::Result<Config> {
    Config::load(config_path().as_deref())
}

/// Whether a daemon of this user's own could have a GPU's jobs.
pub fn check_may_lend(uuid: &str) -> anyhow::Result<()> {
    let notice = Notice::read(Path::new(gpool_wire::DEFAULT_SOCKET));
    ensure!(
        node_wide::entry().is_none() || notice.is_none_or(|notice| notice.gpu(uuid).is_none()),
        "node-wide mode is on, so this GPU cannot be measured without gpool, or under a daemon of \
         your own. Run `gpoolctl selftest`, or hide the GPU with CUDA_VISIBLE_DEVICES= to use a \
         simulated one"
    );
    Ok(())
}
