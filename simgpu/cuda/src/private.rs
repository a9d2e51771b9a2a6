//! The private tables through which the runtime of CUDA 10.2 reaches its driver. NVIDIA does not document
//! them, so this is only what that runtime was seen to need.
//!
//! Every other table is declined. From 11.2 the runtime uses one to check that its driver is NVIDIA's, and
//! this one is not.

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;

use simgpu::abi::{Arg, In, Out, Text};

use crate::call::{self, Call};
use crate::handle::{ContextHandle, ModuleHandle};
use crate::module;
use crate::status::{Result, Status};

/// The words of a table. All tables but [`STORAGE`] start with their size in bytes.
type Table = [usize; 16];

const RUNTIME: u128 = 0x6bd5fb6c_5bf4e74a_8987d939_12fd9df9;
const TOOL_HOOKS: u128 = 0xa094798c_2e742e74_93f20800_200c0a66;
const TOOL_THREADS: u128 = 0x42d85a81_23f6cb47_8298f6e7_8a3aecdc;
const STORAGE: u128 = 0xc693336e_1121df11_a8c368f3_55d89593;

/// The address of a C function that runs a handler as an export would.
macro_rules! slot {
    ($handler:ident($($name:ident),*)) => {{
        unsafe extern "C" fn entry($($name: usize),*) -> u32 {
            // SAFETY: only NVIDIA's runtime calls a slot, and the handler declares what it passes.
            $(let $name = unsafe { Arg::from_raw($name) };)*
            call::locked(stringify!($handler), |call| $handler(call, $($name),*))
        }
        entry as *const () as usize
    }};
}

static TABLES: LazyLock<[(u128, Table); 4]> = LazyLock::new(|| {
    let size = (0, size_of::<Table>());
    let runtime = [
        size,
        (2, slot!(primary_context(out, device))),
        (6, slot!(load_fat_binary(out, wrapper))),
        (7, ignore as *const () as usize),
        (12, ignore as *const () as usize),
    ];
    let hooks = tool_hooks as *const () as usize;
    let storage = [
        (0, slot!(put(context, key, value))),
        (1, slot!(delete(context, key))),
        (2, slot!(get(out, context, key))),
    ];
    [
        (RUNTIME, table(&runtime)),
        (TOOL_HOOKS, table(&[size, (2, hooks), (6, hooks)])),
        (TOOL_THREADS, table(&[size])),
        (STORAGE, table(&storage)),
    ]
});

fn table(words: &[(usize, usize)]) -> Table {
    let mut table = [decline as *const () as usize; _];
    words.iter().for_each(|(index, word)| table[*index] = *word);
    table
}

/// `cuGetExportTable`.
pub fn find(out: Out<*const Table>, id: In<[u8; 16]>) -> Result {
    out.set_at(0, std::ptr::null())?;
    let id = u128::from_be_bytes(id.get()?);
    let (_, table) = TABLES.iter().find(|(known, _)| *known == id).ok_or(Status::NOT_SUPPORTED)?;
    out.set(table)
}

extern "C" fn decline() -> u32 {
    Status::NOT_SUPPORTED.code
}

extern "C" fn ignore() -> u32 {
    0
}

/// Flags that say which of the runtime's calls a profiler watches. None is ever set.
extern "C" fn tool_hooks(out: Out<*const AtomicUsize>, count: Out<usize>) -> u32 {
    const COUNT: usize = 1024;
    static FLAGS: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];
    call::bare(|| out.set(FLAGS.as_ptr()).and(count.set(COUNT)))
}

/// Only names the context. The runtime retains it through the public call.
fn primary_context(call: &mut Call, out: Out<ContextHandle>, ordinal: i32) -> Result {
    out.set(call.device(ordinal)?.primary)
}

/// What nvcc puts around each fat binary.
#[repr(C)]
struct Wrapper {
    _magic_and_version: [u32; 2],
    image: Text,
}

fn load_fat_binary(call: &mut Call, out: Out<ModuleHandle>, wrapper: In<Wrapper>) -> Result {
    module::load_data(call, out, wrapper.get()?.image)
}

/// The value goes with its context. The runtime's function for freeing it is not called.
fn put(call: &mut Call, context: ContextHandle, key: usize, value: usize) -> Result {
    call.context(context)?.storage.insert(key, value);
    Ok(())
}

fn delete(call: &mut Call, context: ContextHandle, key: usize) -> Result {
    call.context(context)?.storage.remove(&key);
    Ok(())
}

fn get(call: &mut Call, out: Out<usize>, context: ContextHandle, key: usize) -> Result {
    out.set(*call.context(context)?.storage.get(&key).ok_or(Status::INVALID_HANDLE)?)
}
