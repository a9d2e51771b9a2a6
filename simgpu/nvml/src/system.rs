//! The library's life, and what is true of the whole node.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use simgpu::abi::Out;
use simgpu::{CUDA_VERSION, Node};

use crate::status::{Result, Status, write_text};

/// The branch of NVIDIA's driver that goes with [`CUDA_VERSION`], and a release that it never had.
const DRIVER_VERSION: &str = "595.00.00";

// There is no lock here, so a child can use the library whenever it was forked.
static NODE: OnceLock<Node> = OnceLock::new();
static USERS: AtomicU32 = AtomicU32::new(0);

fn requested_failure(node: &Node, symbol: &str) -> Result {
    node.take_failure(symbol).map_or(Ok(()), |code| Err(Status(code)))
}

/// The node, for a call of an exported function.
pub fn enter(symbol: &str) -> Result<&'static Node> {
    let node = NODE.get().filter(|_| USERS.load(SeqCst) > 0).ok_or(Status::UNINITIALIZED)?;
    requested_failure(node, symbol).map(|()| node)
}

pub fn init(symbol: &str) -> Result {
    let opened =
        NODE.get().cloned().or_else(|| Node::from_env().ok()).ok_or(Status::DRIVER_NOT_LOADED)?;
    requested_failure(NODE.get_or_init(|| opened), symbol)?;
    USERS.fetch_add(1, SeqCst);
    Ok(())
}

pub fn shut_down(_: &Node) -> Result {
    USERS
        .fetch_update(SeqCst, SeqCst, |users| users.checked_sub(1))
        .map(drop)
        .or(Err(Status::UNINITIALIZED))
}

pub fn driver_version(_: &Node, out: Out<u8>, capacity: u32) -> Result {
    write_text(out, capacity, DRIVER_VERSION)
}

pub fn nvml_version(_: &Node, out: Out<u8>, capacity: u32) -> Result {
    write_text(out, capacity, &format!("{}.{DRIVER_VERSION}", CUDA_VERSION / 1000))
}

pub fn cuda_version(_: &Node, out: Out<i32>) -> Result {
    out.set(CUDA_VERSION)
}

pub fn process_name(_: &Node, pid: u32, out: Out<u8>, capacity: u32) -> Result {
    let command = std::fs::read(format!("/proc/{pid}/cmdline")).or(Err(Status::NOT_FOUND))?;
    let program = command.split(|byte| *byte == 0).next().unwrap_or_default();
    Ok(out.set_text(&String::from_utf8_lossy(program), capacity as usize)?)
}

pub fn unsupported(_: &Node) -> Result {
    Err(Status::NOT_SUPPORTED)
}

/// nvidia-smi will not start without a private table. This one has its size and no functions.
pub fn export_table(out: Out<*const usize>) -> Result {
    const SLOTS: usize = 512;
    static TABLE: [usize; SLOTS] = {
        let mut table = [0; SLOTS];
        table[0] = SLOTS * size_of::<usize>();
        table
    };
    out.set(TABLE.as_ptr())
}
