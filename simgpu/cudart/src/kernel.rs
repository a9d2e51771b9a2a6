//! The kernels that nvcc's generated code registers, and their launches. A program names a kernel by the
//! address of its stub on the host. Its code is loaded at its first use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use simgpu::abi::{In, Out};

use crate::device::{self, ensure_context};
use crate::driver::{NULL, call, get};
use crate::status::{Result, Status, report};

type Dim3 = [u32; 3];

/// A [`Dim3`] as C passes it by value.
#[repr(C)]
struct ByValue(Dim3);

/// What nvcc puts around each fat binary.
#[repr(C)]
struct Wrapper {
    _magic_and_version: [u32; 2],
    image: usize,
}

/// The start of `cudaLaunchConfig_t`. Its attributes are not passed on.
#[repr(C)]
pub struct Config {
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: usize,
}

/// The start of `cudaFuncAttributes`.
#[repr(C)]
pub struct Attributes {
    sizes: [usize; 3],
    numbers: [i32; 13],
}

struct Kernel {
    image: usize,
    /// A C string that lasts as long as the stub does.
    name: usize,
    handle: Option<usize>,
}

struct Registry {
    /// By stub.
    kernels: BTreeMap<usize, Kernel>,
    /// By image.
    libraries: BTreeMap<usize, usize>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { kernels: BTreeMap::new(), libraries: BTreeMap::new() });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The driver's `CUkernel` for a stub.
fn load(stub: usize) -> Result<usize> {
    let Registry { kernels, libraries } = &mut *registry();
    let kernel = kernels.get_mut(&stub).ok_or(Status::INVALID_DEVICE_FUNCTION)?;
    if let Some(handle) = kernel.handle {
        return Ok(handle);
    }
    let library = match libraries.get(&kernel.image) {
        Some(library) => *library,
        None => get!(cuLibraryLoadData(kernel.image, NULL, NULL, 0u32, NULL, NULL, 0u32) -> usize)?,
    };
    libraries.insert(kernel.image, library);
    Ok(*kernel.handle.insert(get!(cuLibraryGetKernel(library, kernel.name) -> usize)?))
}

fn launch(config: Config, stub: usize, parameters: usize) -> Result {
    let Config { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, stream } = config;
    let (kernel, shared) = (load(stub)?, shared_bytes as u32);
    call!(cuLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, parameters, NULL))
}

pub fn launch_configured(config: In<Config>, stub: usize, parameters: usize) -> Result {
    launch(config.get()?, stub, parameters)
}

/// The stub serves as the runtime's own handle too.
pub fn handle(out: Out<usize>, stub: usize) -> Result {
    out.set(stub)
}

pub fn attributes(out: Out<Attributes>, stub: usize) -> Result {
    let (kernel, device) = (load(stub)?, device::current()?);
    let read = |attribute: u32| get!(cuKernelGetAttribute(attribute, kernel, device) -> i32);
    let (mut sizes, mut numbers) = ([0; _], [0; _]);
    for (size, attribute) in sizes.iter_mut().zip(1..) {
        *size = read(attribute)? as usize;
    }
    for (number, attribute) in numbers.iter_mut().zip([0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 14])
    {
        *number = read(attribute)?;
    }
    out.set(Attributes { sizes, numbers })
}

pub fn set_attribute(stub: usize, attribute: u32, value: i32) -> Result {
    let (kernel, device) = (load(stub)?, device::current()?);
    call!(cuKernelSetAttribute(attribute, value, kernel, device))
}

pub fn occupancy(out: Out<i32>, stub: usize, threads: i32, shared_bytes: usize) -> Result {
    let kernel = load(stub)?;
    call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(out, kernel, threads, shared_bytes))
}

/// Generated code only hands the result back, so the image's address serves.
#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(wrapper: In<Wrapper>) -> usize {
    wrapper.get().map_or(NULL, |wrapper| wrapper.image)
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFunction(image: usize, stub: usize, _: usize, name: usize) {
    registry().kernels.insert(stub, Kernel { image, name, handle: None });
}

/// Nothing is loaded until it is used.
#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinaryEnd() {}

/// The calls that would look a variable up are declined.
#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterVar() {}

/// PyTorch unloads its code only at exit, when the driver frees everything.
#[unsafe(no_mangle)]
extern "C" fn __cudaUnregisterFatBinary() {}

// `kernel<<<…>>>(…)` pushes its configuration and calls the stub, which pops it and launches.
thread_local!(static PUSHED: RefCell<Vec<Config>> = const { RefCell::new(Vec::new()) });

#[unsafe(no_mangle)]
extern "C" fn __cudaPushCallConfiguration(
    ByValue(grid): ByValue,
    ByValue(block): ByValue,
    shared_bytes: usize,
    stream: usize,
) -> u32 {
    PUSHED.with_borrow_mut(|pushed| pushed.push(Config { grid, block, shared_bytes, stream }));
    0
}

pub fn pop(
    grid: Out<Dim3>,
    block: Out<Dim3>,
    shared_bytes: Out<usize>,
    stream: Out<usize>,
) -> Result {
    let config = PUSHED.with_borrow_mut(Vec::pop).ok_or(Status::MISSING_CONFIGURATION)?;
    grid.set(config.grid)
        .and(block.set(config.block))
        .and(shared_bytes.set(config.shared_bytes))
        .and(stream.set(config.stream))
}

macro_rules! launchers {
    ($($symbol:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $symbol(
            stub: usize,
            ByValue(grid): ByValue,
            ByValue(block): ByValue,
            parameters: usize,
            shared_bytes: usize,
            stream: usize,
        ) -> u32 {
            let config = Config { grid, block, shared_bytes, stream };
            report(ensure_context().and_then(|()| launch(config, stub, parameters)))
        }
    )*};
}

launchers!(cudaLaunchKernel, __cudaLaunchKernel);
