//! Finding and calling the driver.

use std::ffi::c_char;
use std::sync::LazyLock;

use libloading::Library;

use crate::status::{Result, Status, check};

/// The version of CUDA that decides which variant of a function its name means.
pub const VERSION: i32 = 13000;
pub const NULL: usize = 0;

type Resolver = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64, *mut u32) -> u32;

/// Calls a function of the driver, which is looked up at the first call.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {{
        static ADDRESS: std::sync::LazyLock<$crate::status::Result<usize>> =
            std::sync::LazyLock::new(|| $crate::driver::find(concat!(stringify!($name), "\0")));
        match *ADDRESS {
            // SAFETY: every use passes what NVIDIA documents for this function at `VERSION`.
            Ok(address) => $crate::status::check(unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn($(call!(@type $argument)),*) -> u32>(
                    address,
                )($($argument),*)
            }),
            Err(status) => Err(status),
        }
    }};
    (@type $argument:expr) => { _ };
}
pub(crate) use call;

/// Calls a function whose first parameter is its result.
macro_rules! get {
    ($name:ident($($argument:expr),*) -> $result:ty) => {{
        let mut out = <$result>::default();
        $crate::driver::call!($name(&raw mut out $(, $argument)*)).map(|()| out)
    }};
}
pub(crate) use get;

/// `name` ends with a zero byte.
pub fn find(name: &str) -> Result<usize> {
    // SAFETY: loading a driver runs only its own initialisers.
    static DRIVER: LazyLock<Option<Library>> =
        LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());
    let driver = DRIVER.as_ref().ok_or(Status::INSUFFICIENT_DRIVER)?;
    // SAFETY: `Resolver` is the function's documented signature.
    let resolve = unsafe { driver.get::<Resolver>(b"cuGetProcAddress_v2") };
    let resolve = resolve.map_err(|_| Status::INSUFFICIENT_DRIVER)?;
    let (mut address, mut found) = (NULL, 0);
    // SAFETY: the name is terminated, and both results have a place.
    check(unsafe { resolve(name.as_ptr().cast(), &mut address, VERSION, 0, &mut found) })?;
    if address == NULL { Err(Status::NOT_SUPPORTED) } else { Ok(address) }
}

pub fn initialise() -> Result {
    static RESULT: LazyLock<Result> = LazyLock::new(|| call!(cuInit(0u32)));
    *RESULT
}
