//! What can be learned of this machine without the daemon.

use std::env;
use std::path::PathBuf;

use anyhow::bail;
use gpool_config::Config;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

pub struct Driver {
    pub version: String,
    pub gpus: Vec<Gpu>,
}

pub struct Gpu {
    pub index: u32,
    pub uuid: String,
    /// The number of its device file.
    pub minor: Option<u32>,
    /// The total, less the driver's reserve.
    pub memory: u64,
    pub total: u64,
    pub free: u64,
}

impl Gpu {
    /// As the daemon would work it out.
    pub fn usable(&self, config: &Config) -> u64 {
        self.memory.saturating_sub(config.memory.headroom.bytes(self.total))
    }
}

/// The cards, as Slurm has them.
pub fn gpus() -> Result<Driver, NvmlError> {
    let nvml = Nvml::init()?;
    let describe = |index| {
        let device = nvml.device_by_index(index)?;
        let memory = device.memory_info()?;
        Ok(Gpu {
            index,
            uuid: device.uuid()?,
            minor: device.minor_number().ok(),
            memory: memory.total - memory.reserved,
            total: memory.total,
            free: memory.free,
        })
    };
    let gpus = (0..nvml.device_count()?).map(describe).collect::<Result<_, NvmlError>>()?;
    Ok(Driver { version: nvml.sys_driver_version()?, gpus })
}

/// The GPUs as the daemon would have them, with MIG instances in place of their cards.
pub fn units() -> Result<Driver, NvmlError> {
    let (nvml, mut gpus) = (Nvml::init()?, Vec::new());
    for found in gpool_cards::discover(&nvml) {
        let (device, cards) = found?;
        for card in cards {
            let free = card.handle(nvml.device_by_index(device.index()?)?)?.memory_info()?.free;
            let (total, minor) = (card.memory_total, device.minor_number().ok());
            gpus.push(Gpu {
                index: card.index,
                uuid: card.uuid,
                minor,
                memory: total - card.memory_reserved,
                total,
                free,
            });
        }
    }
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
    if let Some(why) = gpool_wire::governed::why(uuid) {
        bail!(
            "{why}, so the GPU cannot be measured without gpool, or under a daemon of your own. Run \
             `gpoolctl selftest`, or hide the GPU with CUDA_VISIBLE_DEVICES= to use a simulated one"
        );
    }
    Ok(())
}
