use std::time::Duration;

use crate::Error;
use crate::words::words;

/// The most GPUs that a node can have.
pub const MAX_GPUS: u32 = 16;

const MIB: u64 = 1 << 20;

/// What a node is made of. The defaults are assumptions, not readings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub gpus: u32,
    /// Each GPU's memory, including the driver's reserve.
    pub memory_bytes: u64,
    /// How long a context runs before the hardware turns to another.
    pub turn: Duration,
    /// What a change of context costs.
    pub switch: Duration,
    /// The memory that a context holds without being asked.
    pub context_bytes: u64,
    /// How many operations a context can queue before a launch blocks.
    pub queue_depth: u32,
    /// The period of NVML's utilisation samples.
    pub sample: Duration,
}
words!(Config { gpus, memory_bytes, turn, switch, context_bytes, queue_depth, sample });

impl Default for Config {
    fn default() -> Self {
        Config {
            gpus: 1,
            memory_bytes: 16 << 30,
            turn: Duration::from_millis(2),
            switch: Duration::from_micros(50),
            context_bytes: 300 * MIB,
            queue_depth: 1024,
            sample: Duration::from_millis(200),
        }
    }
}

impl Config {
    /// What the driver keeps of each GPU: 2%, in whole 2 MiB pages.
    pub fn reserved_bytes(&self) -> u64 {
        (self.memory_bytes / 50).next_multiple_of(2 * MIB)
    }

    /// What processes can hold of each GPU. CUDA reports this as the total.
    pub fn usable_bytes(&self) -> u64 {
        self.memory_bytes.saturating_sub(self.reserved_bytes())
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let require = |holds: bool, rule: String| holds.then_some(()).ok_or(Error::Config(rule));
        let (gpus, context_mib) = (self.gpus, self.context_bytes / MIB);
        let periods = Duration::from_micros(10)..=Duration::from_secs(60);
        require(
            (1..=MAX_GPUS).contains(&gpus),
            format!("it needs 1 to {MAX_GPUS} GPUs, not {gpus}"),
        )?;
        require(
            self.usable_bytes() > self.context_bytes,
            format!(
                "a GPU needs more memory than the driver's 2% and one context ({context_mib} MiB)"
            ),
        )?;
        require(self.memory_bytes <= 1 << 44, "a GPU can have at most 16 TiB of memory".into())?;
        require(periods.contains(&self.turn), "a turn must last from 10 µs to 60 s".into())?;
        require(periods.contains(&self.sample), "a sample must last from 10 µs to 60 s".into())?;
        require(self.switch <= *periods.end(), "a switch can last at most 60 s".into())?;
        require(
            (1..=8192).contains(&self.queue_depth),
            "a queue must hold 1 to 8192 launches".into(),
        )
    }
}
