//! `cudaError_t`, and each thread's last one. The runtime numbers its errors as the driver does.

use std::cell::Cell;
use std::ffi::c_char;

use simgpu::abi::NullPointer;

use crate::driver::call;

pub type Result<T = ()> = std::result::Result<T, Status>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status(u32);

impl Status {
    pub const INVALID_VALUE: Status = Status(1);
    pub const INSUFFICIENT_DRIVER: Status = Status(35);
    pub const MISSING_CONFIGURATION: Status = Status(52);
    pub const INVALID_DEVICE_FUNCTION: Status = Status(98);
    pub const NOT_READY: Status = Status(600);
    pub const NOT_SUPPORTED: Status = Status(801);
}

impl From<NullPointer> for Status {
    fn from(_: NullPointer) -> Status {
        Status::INVALID_VALUE
    }
}

thread_local!(static LAST: Cell<u32> = const { Cell::new(0) });

pub fn check(code: u32) -> Result {
    if code == 0 { Ok(()) } else { Err(Status(code)) }
}

/// What an export returns. "Not ready" is an answer, so it is not kept as the last error.
pub fn report(result: Result) -> u32 {
    let code = result.map_or_else(|status| status.0, |()| 0);
    if code != 0 && code != Status::NOT_READY.0 {
        LAST.set(code);
    }
    code
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> u32 {
    LAST.take()
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> u32 {
    LAST.get()
}

const UNKNOWN: *const c_char = c"an error of the runtime's own".as_ptr();

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(code: u32) -> *const c_char {
    let mut text = UNKNOWN;
    call!(cuGetErrorName(code, &raw mut text)).map_or(UNKNOWN, |()| text)
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(code: u32) -> *const c_char {
    let mut text = UNKNOWN;
    call!(cuGetErrorString(code, &raw mut text)).map_or(UNKNOWN, |()| text)
}
