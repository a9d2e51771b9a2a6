//! Memsets, which take the GPU's time as kernels do.

use simgpu::Work;

use super::copy::{Extent, Place, Side};
use crate::call::Call;
use crate::costs::{COPY_NS, FILL_BYTES_PER_NS, LAUNCH_NS};
use crate::driver::Driver;
use crate::handle::StreamHandle;
use crate::status::{Result, valid};
use crate::stream::Command;

#[derive(Clone)]
pub struct Fill {
    to: Side,
    extent: Extent,
    /// The value, repeated to four bytes.
    pattern: [u8; 4],
}

impl Fill {
    /// Writes the data, and returns the time that this takes.
    pub fn perform(&self, driver: &Driver) -> Result<Work> {
        self.to.place(driver, self.extent)?;
        for (row, slice, len) in self.extent.moved_rows() {
            // SAFETY: `place` has found the box inside a region, which is not freed while the driver is locked.
            let row =
                unsafe { std::slice::from_raw_parts_mut(self.to.row(row, slice) as *mut u8, len) };
            let (words, rest) = row.as_chunks_mut();
            // Reading untouched pages commits no memory, so zeroing them is free.
            if self.pattern != [0; 4]
                || words.iter().fold(0, |all, word| all | u32::from_ne_bytes(*word)) != 0
            {
                words.fill(self.pattern);
            }
            rest.copy_from_slice(&self.pattern[..rest.len()]);
        }
        Ok(Work::Compute { ns: COPY_NS + self.extent.bytes() / FILL_BYTES_PER_NS, kernels: 0 })
    }

    /// `width` counts elements of `SIZE` bytes.
    fn new<const SIZE: usize>(
        address: u64,
        pitch: u64,
        value: u32,
        width: u64,
        height: u64,
    ) -> Result<Fill> {
        valid(address.is_multiple_of(SIZE as u64))?;
        Ok(Fill {
            to: Side { pitch, ..Side::device(address) },
            extent: Extent([width.saturating_mul(SIZE as u64), height, 1]),
            pattern: std::array::from_fn(|index| value.to_le_bytes()[index % SIZE]),
        })
    }

    /// Even a synchronous memset returns at once, unless it is of host memory.
    fn issue(self, call: &mut Call, stream: Option<StreamHandle>) -> Result {
        call.costs(LAUNCH_NS);
        let target = call.target(stream.unwrap_or_default())?;
        if self.extent.bytes() == 0 {
            return Ok(());
        }
        let host_waits = self.to.place(call, self.extent)? == Place::Pinned && stream.is_none();
        call.issue(target, Command::Fill(self))?;
        call.wait_for(call.client.last(target.queue.stream).filter(|_| host_waits));
        Ok(())
    }
}

/// Defines the handlers for one size of element.
macro_rules! fills {
    ($($size:literal: $linear:ident $linear_async:ident $planar:ident $planar_async:ident;)*) => {$(
        pub fn $linear(call: &mut Call, address: u64, value: u32, count: u64) -> Result {
            $planar(call, address, 0, value, count, 1)
        }

        pub fn $linear_async(call: &mut Call, address: u64, value: u32, count: u64, stream: StreamHandle) -> Result {
            $planar_async(call, address, 0, value, count, 1, stream)
        }

        pub fn $planar(call: &mut Call, address: u64, pitch: u64, value: u32, width: u64, height: u64) -> Result {
            Fill::new::<$size>(address, pitch, value, width, height)?.issue(call, None)
        }

        pub fn $planar_async(
            call: &mut Call, address: u64, pitch: u64, value: u32, width: u64, height: u64, stream: StreamHandle,
        ) -> Result {
            Fill::new::<$size>(address, pitch, value, width, height)?.issue(call, Some(stream))
        }
    )*};
}

fills! {
    1: d8 d8_async planar_d8 planar_d8_async;
    2: d16 d16_async planar_d16 planar_d16_async;
    4: d32 d32_async planar_d32 planar_d32_async;
}
