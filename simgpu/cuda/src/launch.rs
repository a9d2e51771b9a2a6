//! Kernel launches, and how long a kernel takes.

use simgpu::MULTIPROCESSORS;
use simgpu::abi::In;

use crate::call::Call;
use crate::costs::{BLOCK_NS, KERNEL_NS, LAUNCH_NS};
use crate::device::{MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID, MAX_SHARED_BYTES};
use crate::handle::{ContextHandle, FunctionHandle, StreamHandle};
use crate::host::Action;
use crate::loading;
use crate::memory::Word;
use crate::module::resident_blocks;
use crate::status::{Result, Status, ensure, valid};
use crate::stream::Command;

/// About 13 days, which keeps sums of kernels far from overflowing.
const LONGEST_NS: u64 = 1 << 50;
// The keys of the `extra` list.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;

/// Pointers to a kernel's parameters, or the `extra` list of keys and values.
pub type Parameters = In<In<u64>>;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
}

/// One launch. This is also the layout of a kernel node's parameters.
#[repr(C)]
pub struct Launch {
    pub function: FunctionHandle,
    shape: Shape,
    parameters: Parameters,
    extra: Parameters,
}

/// The start of `CUlaunchConfig`. Its attributes do not affect the model.
#[repr(C)]
pub struct Config {
    shape: Shape,
    stream: StreamHandle,
}

impl Shape {
    fn check(&self) -> Result {
        let within = |sizes: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&sizes[axis]))
        };
        valid(within(self.grid, MAX_GRID) && within(self.block, MAX_BLOCK))?;
        valid(self.threads() <= MAX_BLOCK_THREADS && self.shared_bytes <= MAX_SHARED_BYTES as u32)
    }

    fn threads(&self) -> i32 {
        self.block.iter().product::<u32>() as i32
    }

    fn blocks(&self) -> u64 {
        self.grid.iter().copied().map(u64::from).product()
    }
}

impl Launch {
    /// One of a kernel's parameters, given that it and all before it have 64 bits.
    fn parameter(&self, number: usize) -> Result<u64> {
        if !self.parameters.is_null() {
            return Ok(self.parameters.at(number)?.get()?);
        }
        for index in (0..).step_by(2) {
            match self.extra.cast::<usize>().at(index)? {
                END => break,
                BUFFER_POINTER => return Ok(self.extra.at(index + 1)?.at(number)?),
                _ => {}
            }
        }
        Err(Status::INVALID_VALUE)
    }

    /// Checks the launch, loads its function and times it. Its parameters are read now, as a real driver
    /// copies them now.
    pub fn command(&self, call: &mut Call, context: ContextHandle) -> Result<Command> {
        let function = call.function_for(self.function, context)?;
        ensure(call.functions.get(function)?.context == context, Status::INVALID_HANDLE)?;
        self.shape.check()?;
        valid(self.parameters.is_null() || self.extra.is_null())?;
        loading::load(call, function)?;
        let ns = match call.functions.get(function)?.name.to_bytes() {
            b"burn" => self.parameter(0)?,
            b"rendezvous" => {
                let word = |number| Word::at(call, self.parameter(number)?, 8);
                let (signal, value) = (word(0)?, self.parameter(1)?);
                let (awaited, target) = (word(2)?, self.parameter(3)?);
                return Ok(Command::Host(Action::Rendezvous { signal, value, awaited, target }));
            }
            _ => self.shape.blocks().saturating_mul(BLOCK_NS).saturating_add(KERNEL_NS),
        };
        Ok(Command::Kernels { ns: ns.clamp(1, LONGEST_NS), count: 1 })
    }

    fn issue(&self, call: &mut Call, stream: StreamHandle) -> Result {
        call.costs(LAUNCH_NS);
        let target = call.target(stream)?;
        let command = self.command(call, target.context)?;
        call.issue(target, command)
    }
}

#[expect(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub fn kernel(
    call: &mut Call,
    function: FunctionHandle,
    gx: u32,
    gy: u32,
    gz: u32,
    bx: u32,
    by: u32,
    bz: u32,
    shared_bytes: u32,
    stream: StreamHandle,
    parameters: Parameters,
    extra: Parameters,
) -> Result {
    let shape = Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes };
    Launch { function, shape, parameters, extra }.issue(call, stream)
}

#[expect(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub fn cooperative(
    call: &mut Call,
    function: FunctionHandle,
    gx: u32,
    gy: u32,
    gz: u32,
    bx: u32,
    by: u32,
    bz: u32,
    shared_bytes: u32,
    stream: StreamHandle,
    parameters: Parameters,
) -> Result {
    let shape = Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes };
    shape.check()?;
    let room = resident_blocks(shape.threads(), shared_bytes.into()) * MULTIPROCESSORS;
    ensure(shape.blocks() <= room as u64, Status::COOPERATIVE_LAUNCH_TOO_LARGE)?;
    Launch { function, shape, parameters, extra: In::NULL }.issue(call, stream)
}

pub fn configured(
    call: &mut Call,
    config: In<Config>,
    function: FunctionHandle,
    parameters: Parameters,
    extra: Parameters,
) -> Result {
    let Config { shape, stream } = config.get()?;
    Launch { function, shape, parameters, extra }.issue(call, stream)
}
