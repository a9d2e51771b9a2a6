//! What every check starts with: a new context that has the `burn` kernel.

use std::ffi::CString;
use std::fmt::Debug;
use std::ops::{Deref, RangeBounds};

use crate::api::{Cuda, Handle, NOT_READY, Nvml, NvmlProcess, text};

const BURN: &str = include_str!("../../../load/src/burn.ptx");
/// Waits in such a context sleep instead of spinning.
const BLOCKING_SYNC: u32 = 4;

pub const MIB: u64 = 1 << 20;

pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Load(#[from] libloading::Error),
    #[error("{symbol} returned {code}")]
    Call { symbol: &'static str, code: u32 },
    #[error("{0}")]
    Unexpected(String),
    #[error("{0}")]
    Skip(&'static str),
}

/// Runs a call that has one result.
pub fn get<T: Default>(call: impl FnOnce(&mut T) -> Result) -> Result<T> {
    let mut out = T::default();
    call(&mut out).map(|()| out)
}

pub fn expect(holds: bool, otherwise: &str) -> Result {
    if holds { Ok(()) } else { Err(Failure::Unexpected(otherwise.into())) }
}

pub fn expect_in<T: PartialOrd + Debug>(
    what: &str,
    value: T,
    range: impl RangeBounds<T> + Debug,
) -> Result {
    expect(range.contains(&value), &format!("{what} was {value:?}, outside {range:?}"))
}

pub fn expect_code(result: Result, wanted: u32) -> Result {
    match result {
        Err(Failure::Call { code, .. }) if code == wanted => Ok(()),
        Err(other) => expect(false, &format!("{other}, not {wanted}")),
        Ok(()) => expect(false, &format!("a call succeeded that should return {wanted}")),
    }
}

/// The answer of a query.
pub fn is_ready(result: Result) -> Result<bool> {
    match result {
        Err(Failure::Call { code: NOT_READY, .. }) => Ok(false),
        other => other.map(|()| true),
    }
}

pub struct Machine {
    pub cuda: &'static Cuda,
    pub nvml: &'static Nvml,
}

impl Machine {
    pub fn start() -> Result<Machine> {
        let (cuda, nvml) = (Cuda::load()?, Nvml::load()?);
        cuda.cuInit(0)?;
        nvml.nvmlInit_v2()?;
        Ok(Machine { cuda, nvml })
    }
}

/// A context, which is current when it is made and is destroyed with all that it holds.
pub struct Bench<'a> {
    pub machine: &'a Machine,
    pub context: Handle,
    burn: Handle,
}

impl<'a> Bench<'a> {
    pub fn new(machine: &'a Machine) -> Result<Bench<'a>> {
        let context = get(|out| machine.cuda.cuCtxCreate_v2(out, BLOCKING_SYNC, 0))?;
        let mut bench = Bench { machine, context, burn: 0 };
        let module =
            get(|out| bench.cuModuleLoadData(out, text(&CString::new(BURN).unwrap_or_default())))?;
        bench.burn = get(|out| bench.cuModuleGetFunction(out, module, text(c"burn")))?;
        // A first launch may load code and allocate, which no check should see.
        bench.burn(0, 0.0)?;
        bench.cuCtxSynchronize()?;
        Ok(bench)
    }

    pub fn burn(&self, stream: Handle, ms: f32) -> Result {
        self.cuLaunchKernel(self.burn, 1, 1, 1, 1, 1, 1, 0, stream, &[&((ms * 1e6) as u64)], None)
    }

    pub fn stream(&self, flags: u32) -> Result<Handle> {
        get(|out| self.cuStreamCreate(out, flags))
    }

    /// Records a new event.
    pub fn mark(&self, stream: Handle) -> Result<Handle> {
        let event = get(|out| self.cuEventCreate(out, 0))?;
        self.cuEventRecord(event, stream).map(|()| event)
    }

    /// Waits for two events, and returns the time from the first to the second.
    pub fn ms_between(&self, start: Handle, end: Handle) -> Result<f32> {
        self.cuEventSynchronize(start)?;
        self.cuEventSynchronize(end)?;
        get(|out| self.cuEventElapsedTime(out, start, end))
    }

    /// How long a stream takes over what `queue` puts in it.
    pub fn time(&self, stream: Handle, queue: impl FnOnce() -> Result) -> Result<f32> {
        // Behind this kernel everything is queued before it starts, so the host's delays are not measured.
        self.burn(stream, 100.0)?;
        let start = self.mark(stream)?;
        queue()?;
        self.ms_between(start, self.mark(stream)?)
    }

    pub fn allocate(&self, len: u64) -> Result<Handle> {
        get(|out| self.cuMemAlloc_v2(out, len))
    }

    pub fn free_mib(&self) -> Result<i64> {
        Ok((get(|free| self.cuMemGetInfo_v2(free, &mut 0))? / MIB) as i64)
    }

    pub fn nvml_device(&self) -> Result<Handle> {
        let hex =
            format!("{:032x}", u128::from_be_bytes(get(|out| self.cuDeviceGetUuid_v2(out, 0))?));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]);
        let uuid = CString::new(format!("GPU-{}", groups.join("-"))).unwrap_or_default();
        get(|out| self.machine.nvml.nvmlDeviceGetHandleByUUID(text(&uuid), out))
    }

    /// What NVML says that this process holds.
    pub fn listed_mib(&self) -> Result<i64> {
        let (mut list, mut count) = ([NvmlProcess::default(); 256], 256);
        self.machine.nvml.nvmlDeviceGetComputeRunningProcesses_v3(
            self.nvml_device()?,
            &mut count,
            &mut list,
        )?;
        let own =
            list.iter().take(count as usize).find(|process| process.pid == std::process::id());
        let own =
            own.ok_or(Failure::Skip("NVML does not list this pid, as happens in a container"))?;
        Ok((own.used_bytes / MIB) as i64)
    }
}

impl Deref for Bench<'_> {
    type Target = Cuda;

    fn deref(&self) -> &Cuda {
        self.machine.cuda
    }
}

impl Drop for Bench<'_> {
    fn drop(&mut self) {
        self.cuCtxDestroy_v2(self.context).ok();
    }
}
