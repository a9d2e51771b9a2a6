//! A GPU load of known size, made with the CUDA driver API alone, so that it runs unchanged on a real
//! GPU and on the simulated one.

mod driver;
mod marks;
mod replay;
mod run;
mod steps;

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

pub use self::driver::Error;
use self::driver::{Driver, Handle, call};
pub use self::run::{Load, Pace, Progress, Route, Total};

/// The `burn` kernel, whose only parameter is how many nanoseconds it runs for.
pub const BURN_PTX: &str = include_str!("burn.ptx");

/// Waits for a blocking event sleep, so that many loads fit on few cores.
const BLOCKING: u32 = 0x1;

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
        let mut context = Handle::default();
        call!(driver.cuDevicePrimaryCtxRetain(&mut context, 0))?;
        call!(driver.cuCtxSetCurrent(context))?;
        Ok(Self { burn: driver.load_burn()?, driver })
    }

    /// Allocates device memory, and keeps it.
    pub fn hold(&self, bytes: u64) -> Result<(), Error> {
        let driver = &self.driver;
        call!(driver.cuMemAlloc_v2(&mut 0, bytes as usize))
    }

    /// Allocates memory, fills it with `word` if asked to, counts that word in it, and frees it.
    pub fn count_in_new_memory(&self, mebibytes: u64, word: u32, fill: bool) -> Result<u64, Error> {
        const PIECE: usize = 1 << 20;
        let (driver, mut start, mut piece) = (&self.driver, 0, vec![0; PIECE / 4]);
        let bytes = mebibytes as usize * PIECE;
        call!(driver.cuMemAlloc_v2(&mut start, bytes))?;
        let mut count = 0;
        for from in (start..start + bytes as u64).step_by(PIECE) {
            if fill {
                call!(driver.cuMemsetD32_v2(from, word, PIECE / 4))?;
            }
            call!(driver.cuMemcpyDtoH_v2(piece.as_mut_ptr(), from, PIECE))?;
            count += piece.iter().filter(|found| **found == word).count() as u64;
        }
        call!(driver.cuMemFree_v2(start)).map(|()| count)
    }

    /// The free and the total memory, as CUDA reports them.
    pub fn memory(&self) -> Result<(u64, u64), Error> {
        let (driver, mut free, mut total) = (&self.driver, 0, 0);
        call!(driver.cuMemGetInfo_v2(&mut free, &mut total))?;
        Ok((free as u64, total as u64))
    }

    /// Launches `count` kernels, and gives the time from the end of each to the end of the next.
    pub fn intervals(&self, kernel: Duration, count: usize) -> Result<Vec<Duration>, Error> {
        let driver = &self.driver;
        let events = (0..count).map(|_| self.event()).collect::<Result<Vec<_>, _>>()?;
        for event in &events {
            self.launch(kernel, 1, Handle::default())?;
            call!(driver.cuEventRecord(*event, Handle::default()))?;
        }
        call!(driver.cuCtxSynchronize())?;
        events.windows(2).map(|pair| self.between(pair[0], pair[1])).collect()
    }

    fn between(&self, earlier: Handle, later: Handle) -> Result<Duration, Error> {
        let (driver, mut milliseconds) = (&self.driver, 0.0);
        call!(driver.cuEventElapsedTime(&mut milliseconds, earlier, later))?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds).max(0.0) / 1000.0))
    }

    fn event(&self) -> Result<Handle, Error> {
        let (driver, mut event) = (&self.driver, Handle::default());
        call!(driver.cuEventCreate(&mut event, BLOCKING))?;
        Ok(event)
    }

    #[inline]
    fn launch(&self, length: Duration, blocks: u32, stream: Handle) -> Result<(), Error> {
        self.launch_function(self.burn, length, blocks, stream)
    }

    #[inline]
    fn launch_function(
        &self,
        burn: Handle,
        length: Duration,
        blocks: u32,
        stream: Handle,
    ) -> Result<(), Error> {
        let driver = &self.driver;
        let mut nanoseconds = length.as_nanos() as u64;
        let mut params = [(&raw mut nanoseconds).cast::<c_void>()];
        call!(driver.cuLaunchKernel(
            burn,
            blocks,
            1,
            1,
            1,
            1,
            1,
            0,
            stream,
            params.as_mut_ptr(),
            ptr::null_mut()
        ))
    }
}
