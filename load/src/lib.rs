//! A GPU load of known size, made with the CUDA driver API alone, so that it runs unchanged on a real
//! GPU and on the simulated one.

mod driver;

use std::ffi::{CString, c_void};
use std::time::{Duration, Instant};
use std::{ptr, thread};

pub use self::driver::Error;
use self::driver::{Driver, Handle, call};

/// The `burn` kernel, whose only parameter is how many nanoseconds it runs for.
pub const BURN_PTX: &str = include_str!("burn.ptx");

/// A saturating load keeps this many stretches of about this length queued: enough to ride out a
/// stall of the host, and little enough to stop promptly.
const STRETCHES: usize = 12;
const STRETCH: Duration = Duration::from_millis(4);

/// Flags of an event. Waits for a blocking one sleep, so that many loads fit on few cores.
const BLOCKING: u32 = 0x1;
const UNTIMED: u32 = 0x2;

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub kernel: Duration,
    /// `None` keeps the GPU's queue full.
    pub bursts: Option<Bursts>,
}

/// Launch this many kernels, wait for them, then sleep for 0.5 to 1.5 times the gap.
#[derive(Clone, Copy, Debug)]
pub struct Bursts {
    pub kernels: u64,
    pub gap: Duration,
}

/// The UUIDs of the GPUs that CUDA shows this process, in CUDA's order.
pub fn visible_gpus() -> Result<Vec<String>, Error> {
    let driver = Driver::open()?;
    let mut count = 0;
    call!(driver.cuDeviceGetCount(&mut count))?;
    let uuid = |device| {
        let mut bytes = [0; 16];
        call!(driver.cuDeviceGetUuid_v2(&mut bytes, device))?;
        let hex = format!("{:032x}", u128::from_be_bytes(bytes));
        Ok(format!(
            "GPU-{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        ))
    };
    (0..count).map(uuid).collect()
}

/// The first visible GPU, with `burn` loaded. It lasts as long as the process.
pub struct Burner {
    driver: Driver,
    burn: Handle,
}

impl Burner {
    pub fn open() -> Result<Self, Error> {
        let driver = Driver::open()?;
        let (mut context, mut module, mut burn) = Default::default();
        call!(driver.cuDevicePrimaryCtxRetain(&mut context, 0))?;
        call!(driver.cuCtxSetCurrent(context))?;
        let image = CString::new(BURN_PTX).expect("PTX is text");
        call!(driver.cuModuleLoadData(&mut module, image.as_ptr()))?;
        call!(driver.cuModuleGetFunction(&mut burn, module, c"burn".as_ptr()))?;
        Ok(Self { driver, burn })
    }

    /// Allocates device memory, and keeps it.
    pub fn hold(&self, bytes: u64) -> Result<(), Error> {
        let driver = &self.driver;
        call!(driver.cuMemAlloc_v2(&mut 0, bytes as usize))
    }

    /// The free and the total memory, as CUDA reports them.
    pub fn memory(&self) -> Result<(u64, u64), Error> {
        let (driver, mut free, mut total) = (&self.driver, 0, 0);
        call!(driver.cuMemGetInfo_v2(&mut free, &mut total))?;
        Ok((free as u64, total as u64))
    }

    /// Runs the load until `until`, or for ever. `progress` is told how many kernels have finished,
    /// each time that is known. Gives the final count.
    pub fn run(
        &self,
        load: Load,
        until: Option<Instant>,
        mut progress: impl FnMut(u64),
    ) -> Result<u64, Error> {
        let driver = &self.driver;
        let (kernels, depth) = match load.bursts {
            Some(bursts) => (bursts.kernels, 1),
            None => {
                let kernels = STRETCH.as_nanos().div_ceil(load.kernel.as_nanos().max(1)) as u64;
                (kernels, if load.kernel > 4 * STRETCH { 3 } else { STRETCHES })
            }
        };
        let events =
            (0..depth).map(|_| self.event(BLOCKING | UNTIMED)).collect::<Result<Vec<_>, _>>()?;
        let mut random = fastrand::Rng::with_seed(std::process::id().into());
        let mut stretches = 0;
        while until.is_none_or(|until| Instant::now() < until) {
            (0..kernels).try_for_each(|_| self.launch(load.kernel))?;
            call!(driver.cuEventRecord(events[stretches % depth], Handle::default()))?;
            stretches += 1;
            if let Some(oldest) = stretches.checked_sub(depth) {
                call!(driver.cuEventSynchronize(events[oldest % depth]))?;
                progress((oldest as u64 + 1) * kernels);
            }
            if let Some(bursts) = load.bursts {
                thread::sleep(bursts.gap.mul_f64(0.5 + random.f64()));
            }
        }
        call!(driver.cuCtxSynchronize())?;
        Ok(stretches as u64 * kernels)
    }

    /// Launches `count` kernels, and gives the time from the end of each to the end of the next.
    pub fn intervals(&self, kernel: Duration, count: usize) -> Result<Vec<Duration>, Error> {
        let driver = &self.driver;
        let events = (0..count).map(|_| self.event(BLOCKING)).collect::<Result<Vec<_>, _>>()?;
        for event in &events {
            self.launch(kernel)?;
            call!(driver.cuEventRecord(*event, Handle::default()))?;
        }
        call!(driver.cuCtxSynchronize())?;
        let interval = |pair: &[Handle]| {
            let mut milliseconds = 0.0;
            call!(driver.cuEventElapsedTime(&mut milliseconds, pair[0], pair[1]))?;
            Ok(Duration::from_secs_f32(milliseconds / 1000.0))
        };
        events.windows(2).map(interval).collect()
    }

    fn event(&self, flags: u32) -> Result<Handle, Error> {
        let (driver, mut event) = (&self.driver, Handle::default());
        call!(driver.cuEventCreate(&mut event, flags))?;
        Ok(event)
    }

    fn launch(&self, length: Duration) -> Result<(), Error> {
        let driver = &self.driver;
        let mut nanoseconds = length.as_nanos() as u64;
        let mut params = [(&raw mut nanoseconds).cast::<c_void>()];
        call!(driver.cuLaunchKernel(
            self.burn,
            1,
            1,
            1,
            1,
            1,
            1,
            0,
            Handle::default(),
            params.as_mut_ptr(),
            ptr::null_mut()
        ))
    }
}
