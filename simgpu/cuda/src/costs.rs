//! What things cost. docs/simulator.md lists these, and says which are readings and which assumptions.

pub const MIB: u64 = 1 << 20;

// The calling thread's time.
pub const LAUNCH_NS: u64 = 4_000;
pub const TIMED_RECORD_NS: u64 = 2_400;
pub const UNTIMED_RECORD_NS: u64 = 250;
pub const GRAPH_LAUNCH_NS: u64 = 5_000;
/// Of an event or a stream, or for the time between two events.
pub const PROGRESS_QUERY_NS: u64 = 700;
/// For a context, or for the state of a capture.
pub const STATE_QUERY_NS: u64 = 750;

// The GPU's time.
pub const KERNEL_NS: u64 = 2_000;
pub const BLOCK_NS: u64 = 10;
pub const COPY_NS: u64 = 1_500;
pub const EVENT_RESOLUTION_NS: u64 = 512;

// Bandwidths, which in these units are GB/s.
pub const FILL_BYTES_PER_NS: u64 = 800;
pub const DEVICE_BYTES_PER_NS: u64 = 400;
pub const PEER_BYTES_PER_NS: u64 = 40;
pub const HOST_BYTES_PER_NS: u64 = 12;

// Memory.
pub const PAGE_BYTES: u64 = 2 * MIB;
/// Allocations up to this size share pages.
pub const SMALL_BYTES: u64 = MIB;
pub const ALIGNMENT_BYTES: u64 = 512;
pub const POOL_CHUNK_BYTES: u64 = 32 * MIB;
pub const MODULE_BYTES: u64 = 256 << 10;
/// A copy or a memset changes only this much data, so that large ones cost no RAM.
pub const MOVED_BYTES: u64 = MIB;
