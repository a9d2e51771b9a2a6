//! `nvmlReturn_t`.

use std::ffi::CStr;

use simgpu::abi::{NullPointer, Out};

pub type Result<T = ()> = std::result::Result<T, Status>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

impl Status {
    pub const UNINITIALIZED: Status = Status(1);
    pub const INVALID_ARGUMENT: Status = Status(2);
    pub const NOT_SUPPORTED: Status = Status(3);
    pub const NO_PERMISSION: Status = Status(4);
    pub const NOT_FOUND: Status = Status(6);
    pub const INSUFFICIENT_SIZE: Status = Status(7);
    pub const DRIVER_NOT_LOADED: Status = Status(9);
    pub const TIMEOUT: Status = Status(10);
    pub const GPU_IS_LOST: Status = Status(15);
    pub const WRONG_VERSION: Status = Status(25);
    pub const UNKNOWN: Status = Status(999);

    pub fn describe(self) -> &'static CStr {
        match self.0 {
            0 => c"Success",
            1 => c"Uninitialized",
            2 => c"Invalid Argument",
            3 => c"Not Supported",
            4 => c"No Permission",
            6 => c"Not Found",
            7 => c"Insufficient Size",
            9 => c"Driver Not Loaded",
            10 => c"Timeout",
            15 => c"GPU Is Lost",
            25 => c"Argument Version Mismatch",
            _ => c"Unknown Error",
        }
    }
}

impl From<NullPointer> for Status {
    fn from(_: NullPointer) -> Status {
        Status::INVALID_ARGUMENT
    }
}

/// Unlike CUDA, NVML refuses to cut a string short.
pub fn write_text(out: Out<u8>, capacity: u32, text: &str) -> Result {
    if text.len() >= capacity as usize {
        return Err(Status::INSUFFICIENT_SIZE);
    }
    Ok(out.set_text(text, capacity as usize)?)
}

/// `count` holds the room on entry and the length on return, whether or not the list fitted.
pub fn write_list<T>(out: Out<T>, count: Out<u32>, list: Vec<T>) -> Result {
    let room = if out.is_null() { 0 } else { count.get()? as usize };
    count.set_at(0, list.len() as u32)?;
    if list.len() > room { Err(Status::INSUFFICIENT_SIZE) } else { Ok(out.fill(list)?) }
}
