//! Devices, and their primary contexts. A thread's device is that of its current context.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use simgpu::abi::Out;

use crate::driver::{NULL, VERSION, call, get};
use crate::status::Result;

/// The start of `cudaDeviceProp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Identity {
    name: [u8; 256],
    uuid: [u8; 16],
    _windows_ids: [u32; 3],
    total_bytes: usize,
}

const INT: usize = 4;
const SIZE: usize = 8;

/// The rest of `cudaDeviceProp`, in order: runs of fields of one width, each a `CUdevice_attribute`.
const FIELDS: &[(usize, &[u32])] = &[
    (SIZE, &[8]),
    (INT, &[12, 10]),
    (SIZE, &[11]),
    (INT, &[1, 2, 3, 4, 5, 6, 7]),
    (SIZE, &[9]),
    (INT, &[75, 76]),
    (SIZE, &[14, 51]),
    (INT, &[16, 18, 19]),
    // The sizes of textures, layered textures and surfaces.
    (INT, &[21, 77, 22, 23, 73, 74, 70, 71, 72, 45, 46, 24, 25, 26, 47, 48, 49, 52]),
    (INT, &[42, 43, 27, 28, 29, 53, 54]),
    (INT, &[55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68]),
    (SIZE, &[30]),
    (INT, &[31, 32, 33, 34, 50, 35, 40, 41, 37, 38, 108, 39, 78, 79, 80]),
    (SIZE, &[81]),
    (INT, &[82, 83, 84, 85, 86, 88, 89, 90, 91, 95]),
    (SIZE, &[97]),
    (INT, &[100, 101, 106, 109]),
    (SIZE, &[111]),
    (INT, &[99, 112, 113, 114, 115, 116, 117, 118, 119, 121, 125, 120, 129]),
    (INT, &[130, 131, 133, 134, 139, 140, 143]),
];

/// Retains a device's primary context at its first use, and keeps it until the process ends.
pub fn primary_context(device: i32) -> Result<usize> {
    static RETAINED: Mutex<BTreeMap<i32, usize>> = Mutex::new(BTreeMap::new());
    let mut retained = RETAINED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(context) = retained.get(&device) {
        return Ok(*context);
    }
    let context = get!(cuDevicePrimaryCtxRetain(device) -> usize)?;
    retained.insert(device, context);
    Ok(context)
}

fn has_context() -> Result<bool> {
    Ok(get!(cuCtxGetCurrent() -> usize)? != NULL)
}

/// Gives the first device to a thread that has chosen none.
pub fn ensure_context() -> Result {
    crate::driver::initialise()?;
    if has_context()? { Ok(()) } else { set(0) }
}

pub fn set(device: i32) -> Result {
    let context = primary_context(device)?;
    call!(cuCtxSetCurrent(context))
}

pub fn current() -> Result<i32> {
    if has_context()? { get!(cuCtxGetDevice(NULL) -> i32) } else { Ok(0) }
}

pub fn get(out: Out<i32>) -> Result {
    out.set(current()?)
}

pub fn runtime_version(out: Out<i32>) -> Result {
    out.set(VERSION)
}

pub fn enable_peer(peer: i32, flags: u32) -> Result {
    let context = primary_context(peer)?;
    call!(cuCtxEnablePeerAccess(context, flags))
}

pub fn properties(out: Out<Identity>, device: i32) -> Result {
    let mut name = [0u8; 256];
    call!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device))?;
    let uuid = get!(cuDeviceGetUuid(device) -> [u8; 16])?;
    let total_bytes = get!(cuDeviceTotalMem(device) -> usize)?;
    out.set_at(0, Identity { name, uuid, _windows_ids: [0; 3], total_bytes })?;

    let mut offset = size_of::<Identity>();
    for &(width, attributes) in FIELDS {
        offset = offset.next_multiple_of(width);
        for &attribute in attributes {
            let value = get!(cuDeviceGetAttribute(attribute, device) -> i32)?;
            match width {
                INT => out.cast().set_at(offset / INT, value)?,
                _ => out.cast().set_at(offset / SIZE, value as usize)?,
            }
            offset += width;
        }
    }
    Ok(())
}
