//! The few functions of the CUDA driver that the load needs.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr;

use libloading::Library;

const NOT_READY: c_int = 600;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no NVIDIA driver: {0}. Install the driver; to try gpool without a GPU, run `gpoolctl sandbox`"
    )]
    NoDriver(String),
    #[error("{function} failed: {name}")]
    Call { function: &'static str, name: String },
}

#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub struct Handle(usize);

macro_rules! driver {
    ($($name:ident($($type:ty),*);)*) => {
        #[allow(non_snake_case, clippy::type_complexity)]
        pub struct Driver { $(pub $name: unsafe extern "C" fn($($type),*) -> c_int,)* }

        impl Driver {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: this is the driver, whose initialisers are sound to run and whose exports
                // have these signatures. It is never unloaded, so the pointers stay good.
                unsafe {
                    let library = Box::leak(Box::new(Library::new("libcuda.so.1")?));
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }
    };
}

driver! {
    cuInit(c_uint);
    cuGetErrorName(c_int, &mut *const c_char);
    cuDeviceGetCount(&mut c_int);
    cuDeviceGetUuid_v2(&mut [u8; 16], c_int);
    cuDevicePrimaryCtxRetain(&mut Handle, c_int);
    cuCtxSetCurrent(Handle);
    cuCtxSynchronize();
    cuModuleLoadData(&mut Handle, *const c_char);
    cuModuleGetFunction(&mut Handle, Handle, *const c_char);
    cuMemAlloc_v2(&mut u64, usize);
    cuMemFree_v2(u64);
    cuMemsetD32_v2(u64, c_uint, usize);
    cuMemcpyDtoH_v2(*mut u32, u64, usize);
    cuMemGetInfo_v2(&mut usize, &mut usize);
    cuStreamCreate(&mut Handle, c_uint);
    cuStreamSynchronize(Handle);
    cuStreamBeginCapture_v2(Handle, c_uint);
    cuStreamEndCapture(Handle, &mut Handle);
    cuGraphInstantiateWithFlags(&mut Handle, Handle, u64);
    cuGraphLaunch(Handle, Handle);
    cuEventCreate(&mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);
    cuEventElapsedTime(&mut f32, Handle, Handle);
    cuLaunchKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void);
}

/// Calls the driver, and turns its status into a `Result`.
macro_rules! call {
    ($driver:ident.$name:ident($($arg:expr),*)) => {{
        // SAFETY: callers pass handles that the driver gave them, and pointers to live values.
        let status = unsafe { ($driver.$name)($($arg),*) };
        $driver.check(stringify!($name), status)
    }};
}
pub(crate) use call;

impl Driver {
    pub fn open() -> Result<Self, Error> {
        let driver = Self::load().map_err(|error| {
            // The loader's own message, which names the file, is the error's source.
            Error::NoDriver(std::error::Error::source(&error).unwrap_or(&error).to_string())
        })?;
        call!(driver.cuInit(0))?;
        Ok(driver)
    }

    /// A new copy of the `burn` kernel, in the current context.
    pub fn load_burn(&self) -> Result<Handle, Error> {
        let (driver, mut module, mut burn) = (self, Handle::default(), Handle::default());
        let image = CString::new(crate::BURN_PTX).expect("PTX is text");
        call!(driver.cuModuleLoadData(&mut module, image.as_ptr()))?;
        call!(driver.cuModuleGetFunction(&mut burn, module, c"burn".as_ptr()))?;
        Ok(burn)
    }

    pub fn has_happened(&self, event: Handle) -> Result<bool, Error> {
        // SAFETY: callers pass an event that the driver gave them.
        match unsafe { (self.cuEventQuery)(event) } {
            NOT_READY => Ok(false),
            status => self.check("cuEventQuery", status).map(|()| true),
        }
    }

    #[inline]
    pub fn check(&self, function: &'static str, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: when it succeeds, the driver points `name` at a static C string.
        let name = unsafe {
            ((self.cuGetErrorName)(status, &mut name) == 0).then(|| CStr::from_ptr(name))
        };
        let name =
            name.map_or_else(|| format!("error {status}"), |name| name.to_string_lossy().into());
        Err(Error::Call { function, name })
    }
}
