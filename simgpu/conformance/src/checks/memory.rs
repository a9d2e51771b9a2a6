//! What takes a GPU's memory, and when it comes back.

use std::os::fd::{FromRawFd, OwnedFd};

use crate::api::{
    AllocationProperties, ArrayShape, FIRST_DEVICE, Handle, NON_BLOCKING, OUT_OF_MEMORY,
};
use crate::bench::{Bench, MIB, Result, expect_code, expect_in, get};

checks![
    an_allocation_takes_memory_until_it_is_freed,
    a_refused_allocation_does_no_harm,
    a_context_takes_memory_and_returns_all_that_it_holds,
    an_array_takes_memory_and_pinned_host_memory_does_not,
    nvml_lists_contexts_and_allocations_but_not_managed_memory,
    a_pool_keeps_freed_memory_up_to_its_threshold,
    physical_memory_lives_until_its_last_mapping_and_reference,
    imported_memory_is_held_once_and_outlives_its_export,
];

const LEN_MIB: i64 = 256;
const LEN: u64 = LEN_MIB as u64 * MIB;
/// What a driver may take or return for its own purposes meanwhile.
const MARGIN_MIB: i64 = 64;
const FILE_DESCRIPTOR: u32 = 1;

/// Returns a test of how many times [`LEN`] the GPU's free memory has fallen since now.
fn watch(bench: &Bench) -> Result<impl Fn(&str, i64) -> Result> {
    let before = bench.free_mib()?;
    Ok(move |when: &str, times: i64| {
        near(&format!("the MiB taken {when}"), before - bench.free_mib()?, times)
    })
}

fn near(what: &str, mib: i64, times: i64) -> Result {
    expect_in(what, mib, times * LEN_MIB - MARGIN_MIB..=times * LEN_MIB + MARGIN_MIB)
}

fn an_allocation_takes_memory_until_it_is_freed(bench: &Bench) -> Result {
    let taken = watch(bench)?;
    let address = bench.allocate(LEN)?;
    taken("by it", 1)?;
    bench.cuMemFree_v2(address)?;
    taken("once it is freed", 0)
}

fn a_refused_allocation_does_no_harm(bench: &Bench) -> Result {
    let total = get(|out| bench.cuDeviceTotalMem_v2(out, 0))?;
    expect_code(bench.allocate(total + LEN).map(drop), OUT_OF_MEMORY)?;
    bench.allocate(LEN)?;
    bench.burn(0, 0.0)?;
    bench.cuCtxSynchronize()
}

fn a_context_takes_memory_and_returns_all_that_it_holds(bench: &Bench) -> Result {
    let (before, taken) = (bench.free_mib()?, watch(bench)?);
    let other = Bench::new(bench.machine)?;
    expect_in("a context's MiB", before - other.free_mib()?, 16..2048)?;
    other.allocate(LEN)?;
    drop(other);
    taken("once it is destroyed", 0)
}

fn an_array_takes_memory_and_pinned_host_memory_does_not(bench: &Bench) -> Result {
    const FLOAT: u32 = 0x20;
    let taken = watch(bench)?;
    let array = get(|out| {
        bench.cuArrayCreate_v2(out, &ArrayShape { size: [8192; 2], format: FLOAT, channels: 1 })
    })?;
    taken("by an array", 1)?;
    bench.cuArrayDestroy(array)?;
    get(|out| bench.cuMemAllocHost_v2(out, LEN))?;
    taken("by host memory", 0)
}

fn nvml_lists_contexts_and_allocations_but_not_managed_memory(bench: &Bench) -> Result {
    let before = bench.listed_mib()?;
    expect_in("the MiB listed for a context", before, 16..2048)?;
    bench.allocate(LEN)?;
    near("the MiB listed for an allocation", bench.listed_mib()? - before, 1)?;
    bench.cuMemsetD32Async(get(|out| bench.cuMemAllocManaged(out, LEN, 1))?, 1, LEN / 4, 0)?;
    bench.cuCtxSynchronize()?;
    near("the MiB listed with managed memory as well", bench.listed_mib()? - before, 1)
}

fn a_pool_keeps_freed_memory_up_to_its_threshold(bench: &Bench) -> Result {
    const THRESHOLD: u32 = 4;
    const RESERVED_NOW: u32 = 5;
    let (pool, stream) =
        (get(|out| bench.cuDeviceGetDefaultMemPool(out, 0))?, bench.stream(NON_BLOCKING)?);
    let taken = watch(bench)?;
    let use_once = |threshold: u64| {
        bench.cuMemPoolSetAttribute(pool, THRESHOLD, &threshold)?;
        bench.cuMemFreeAsync(get(|out| bench.cuMemAllocAsync(out, LEN, stream))?, stream)?;
        bench.cuStreamSynchronize(stream)
    };
    use_once(u64::MAX)?;
    taken("by a pool that keeps everything", 1)?;
    let reserved = get(|out| bench.cuMemPoolGetAttribute(pool, RESERVED_NOW, out))?;
    near("the MiB that it says it holds", (reserved / MIB) as i64, 1)?;
    bench.cuMemPoolTrimTo(pool, 0)?;
    taken("after trimming", 0)?;
    use_once(0)?;
    taken("by a pool that keeps nothing", 0)
}

fn physical(bench: &Bench, handle_types: u32) -> Result<Handle> {
    const PINNED: u32 = 1;
    let properties =
        AllocationProperties { kind: PINNED, handle_types, location: FIRST_DEVICE, unused: [0; 2] };
    get(|out| bench.cuMemCreate(out, LEN, &properties, 0))
}

fn physical_memory_lives_until_its_last_mapping_and_reference(bench: &Bench) -> Result {
    let taken = watch(bench)?;
    let address = get(|out| bench.cuMemAddressReserve(out, LEN, 0, 0, 0))?;
    taken("by addresses alone", 0)?;
    let created = physical(bench, 0)?;
    bench.cuMemMap(address, LEN, 0, created, 0)?;
    bench.cuMemRelease(created)?;
    taken("while it is only mapped", 1)?;
    let retained = get(|out| bench.cuMemRetainAllocationHandle(out, address))?;
    bench.cuMemUnmap(address, LEN)?;
    taken("while it is only retained", 1)?;
    bench.cuMemRelease(retained)?;
    taken("in the end", 0)?;
    bench.cuMemAddressFree(address, LEN)
}

fn imported_memory_is_held_once_and_outlives_its_export(bench: &Bench) -> Result {
    let taken = watch(bench)?;
    let exported = physical(bench, FILE_DESCRIPTOR)?;
    let descriptor =
        get(|out| bench.cuMemExportToShareableHandle(out, exported, FILE_DESCRIPTOR, 0))?;
    // SAFETY: the driver has just handed this descriptor over.
    let owned = unsafe { OwnedFd::from_raw_fd(descriptor) };
    let imported =
        get(|out| bench.cuMemImportFromShareableHandle(out, descriptor as isize, FILE_DESCRIPTOR))?;
    drop(owned);
    taken("by both handles", 1)?;
    bench.cuMemRelease(exported)?;
    taken("by the imported handle", 1)?;
    bench.cuMemRelease(imported)?;
    taken("in the end", 0)
}
