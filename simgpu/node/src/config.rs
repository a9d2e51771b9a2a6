use std::time::Duration;

use crate::words::words;
use crate::{Error, GPU_NAME, GpuId, Identity, Instance, MigLayout};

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
    /// How long the first launch of a function waits, inside the call, for its code to be loaded.
    pub function_load: Duration,
    /// The memory that a context holds without being asked.
    pub context_bytes: u64,
    /// How many operations a context can queue before a launch blocks.
    pub queue_depth: u32,
    /// The period of NVML's utilisation samples.
    pub sample: Duration,
    /// The first card's.
    pub mig: MigLayout,
    /// The `nvmlComputeMode_t` and `nvmlGpuVirtualizationMode_t` that NVML reports. They change nothing.
    pub compute_mode: u32,
    pub virtualization: u32,
}
words!(Config {
    gpus,
    memory_bytes,
    turn,
    switch,
    function_load,
    context_bytes,
    queue_depth,
    sample,
    mig,
    compute_mode,
    virtualization
});

impl Default for Config {
    fn default() -> Self {
        Config {
            gpus: 1,
            memory_bytes: 16 << 30,
            turn: Duration::from_millis(2),
            switch: Duration::from_micros(50),
            function_load: Duration::from_micros(200),
            context_bytes: 300 * MIB,
            queue_depth: 1024,
            sample: Duration::from_millis(200),
            mig: MigLayout::default(),
            compute_mode: 0,
            virtualization: 0,
        }
    }
}

impl Config {
    /// Each card or compute instance. The first instance has its card's number, and the rest follow the
    /// last card.
    pub fn all(&self) -> impl Iterator<Item = GpuId> + use<> {
        (0..self.gpus.saturating_add(self.mig.instances().skip(1).count() as u32)).map(GpuId)
    }

    pub fn instance(&self, gpu: GpuId) -> Option<Instance> {
        let number = if gpu.0 == 0 { 0 } else { gpu.0.checked_sub(self.gpus)? + 1 };
        self.mig.instances().nth(number as usize)
    }

    pub fn card(&self, gpu: GpuId) -> GpuId {
        if gpu.0 < self.gpus { gpu } else { GpuId(0) }
    }

    pub fn identity(&self, gpu: GpuId) -> Identity {
        self.instance(gpu).map_or(Identity::of(gpu), |it| Identity::of_instance(self.card(gpu), it))
    }

    pub fn name(&self, gpu: GpuId) -> String {
        let profile =
            self.instance(gpu).map(|it| format!(" MIG {}", it.profile(self.total_bytes(gpu))));
        format!("{GPU_NAME}{}", profile.unwrap_or_default())
    }

    pub fn share_memory(&self, a: GpuId, b: GpuId) -> bool {
        let [of_a, of_b] = [a, b].map(|gpu| self.instance(gpu).map(|it| it.gpu_instance));
        a == b || of_a.is_some() && of_a == of_b
    }

    pub fn total_bytes(&self, gpu: GpuId) -> u64 {
        self.instance(gpu)
            .map_or(self.memory_bytes, |it| self.memory_bytes / 8 * it.eighths_of_memory())
    }

    /// What the driver keeps: 2%, in whole 2 MiB pages.
    pub fn reserved_bytes(&self, gpu: GpuId) -> u64 {
        (self.total_bytes(gpu) / 50).next_multiple_of(2 * MIB)
    }

    /// What processes can hold. CUDA reports this as the total.
    pub fn usable_bytes(&self, gpu: GpuId) -> u64 {
        self.total_bytes(gpu).saturating_sub(self.reserved_bytes(gpu))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let require = |holds: bool, rule: String| holds.then_some(()).ok_or(Error::Config(rule));
        let (gpus, context_mib) = (self.gpus, self.context_bytes / MIB);
        let periods = Duration::from_micros(10)..=Duration::from_secs(60);
        require(
            (1..=MAX_GPUS).contains(&gpus) && self.all().count() <= MAX_GPUS as usize,
            format!(
                "it needs 1 to {MAX_GPUS} GPUs, MIG instances included, not {}",
                self.all().count()
            ),
        )?;
        require(
            self.all().all(|gpu| self.usable_bytes(gpu) > self.context_bytes),
            format!(
                "a GPU needs more memory than the driver's 2% and one context ({context_mib} MiB)"
            ),
        )?;
        require(self.memory_bytes <= 1 << 44, "a GPU can have at most 16 TiB of memory".into())?;
        require(periods.contains(&self.turn), "a turn must last from 10 µs to 60 s".into())?;
        require(periods.contains(&self.sample), "a sample must last from 10 µs to 60 s".into())?;
        require(self.switch <= *periods.end(), "a switch can last at most 60 s".into())?;
        require(self.function_load <= *periods.end(), "a load can last at most 60 s".into())?;
        require(
            (1..=8192).contains(&self.queue_depth),
            "a queue must hold 1 to 8192 launches".into(),
        )
    }
}
