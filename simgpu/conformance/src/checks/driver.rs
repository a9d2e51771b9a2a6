//! Finding functions, devices and contexts.

use std::collections::BTreeSet;
use std::ffi::CStr;

use crate::api::{BLOCKING, NOT_INITIALIZED, NvmlMemory, text};
use crate::bench::{Bench, MIB, Result, expect, expect_code, expect_in, get};

checks![
    the_resolver_answers_with_exported_symbols_after_initialisation,
    different_functions_have_different_addresses,
    an_unknown_name_resolves_to_null,
    nvml_knows_the_gpu_by_cudas_uuid_and_accounts_for_its_reserve,
    a_stream_knows_its_context,
    the_last_release_destroys_the_primary_context,
    a_forked_child_has_no_driver,
];

fn the_resolver_answers_with_exported_symbols_after_initialisation(bench: &Bench) -> Result {
    let answers: [(&CStr, i32, u64, &str); 8] = [
        (c"cuMemAlloc", 3000, 0, "cuMemAlloc"),
        (c"cuMemAlloc", 12000, 2, "cuMemAlloc_v2"),
        (c"cuLaunchKernel", 12000, 0, "cuLaunchKernel"),
        (c"cuLaunchKernel", 7000, 2, "cuLaunchKernel_ptsz"),
        (c"cuMemcpyHtoD", 12000, 2, "cuMemcpyHtoD_v2_ptds"),
        (c"cuCtxCreate", 11040, 0, "cuCtxCreate_v3"),
        (c"cuGetProcAddress", 11030, 0, "cuGetProcAddress"),
        (c"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"),
    ];
    answers.into_iter().try_for_each(|(name, version, flags, symbol)| {
        let address =
            get(|out| bench.cuGetProcAddress_v2(text(name), out, version, flags, &mut 0))?;
        expect(
            address == bench.address_of(symbol)?,
            &format!("{name:?} at {version} is not {symbol}"),
        )
    })
}

fn different_functions_have_different_addresses(bench: &Bench) -> Result {
    let symbols =
        ["cuMemAlloc", "cuMemAlloc_v2", "cuMemFree", "cuLaunchKernel", "cuLaunchKernel_ptsz"];
    let addresses = symbols
        .map(|symbol| bench.address_of(symbol))
        .into_iter()
        .collect::<Result<BTreeSet<_>>>()?;
    expect(addresses.len() == symbols.len(), "two symbols share an address")
}

fn an_unknown_name_resolves_to_null(bench: &Bench) -> Result {
    let (mut address, mut status) = (1, 0);
    bench.cuGetProcAddress_v2(text(c"cuNoSuchFunction"), &mut address, 12000, 0, &mut status)?;
    expect(
        (address, status) == (0, 1),
        &format!("the answer was {address:#x} with status {status}"),
    )
}

fn nvml_knows_the_gpu_by_cudas_uuid_and_accounts_for_its_reserve(bench: &Bench) -> Result {
    let mut memory =
        NvmlMemory { version: 2 << 24 | size_of::<NvmlMemory>() as u32, ..NvmlMemory::default() };
    bench.machine.nvml.nvmlDeviceGetMemoryInfo_v2(bench.nvml_device()?, &mut memory)?;
    let NvmlMemory { total, reserved, free, used, .. } = memory;
    expect(
        total.abs_diff(reserved + free + used) <= 4 * MIB,
        &format!("{memory:?} does not add up"),
    )?;
    let cuda_total = get(|out| bench.cuDeviceTotalMem_v2(out, 0))?;
    expect_in("CUDA's total", cuda_total, total - reserved - 64 * MIB..=total)
}

fn a_stream_knows_its_context(bench: &Bench) -> Result {
    let stream = bench.stream(BLOCKING)?;
    let other = Bench::new(bench.machine)?;
    expect(
        get(|out| bench.cuCtxGetCurrent(out))? == other.context,
        "a new context is not current",
    )?;
    expect(
        get(|out| bench.cuStreamGetCtx(stream, out))? == bench.context,
        "a stream changed context",
    )?;
    expect(
        get(|out| bench.cuStreamGetCtx(0, out))? == other.context,
        "the null stream is not the current one's",
    )
}

fn the_last_release_destroys_the_primary_context(bench: &Bench) -> Result {
    let is_active = || {
        get(|active| bench.cuDevicePrimaryCtxGetState(0, &mut 0, active)).map(|active| active != 0)
    };
    let retain = || get(|out| bench.cuDevicePrimaryCtxRetain(out, 0));
    expect(retain()? == retain()?, "two retains gave two contexts")?;
    bench.cuDevicePrimaryCtxRelease_v2(0)?;
    expect(is_active()?, "it did not survive the first release")?;
    bench.cuDevicePrimaryCtxRelease_v2(0)?;
    expect(!is_active()?, "it survived the last release")
}

fn a_forked_child_has_no_driver(bench: &Bench) -> Result {
    let mut status = -1;
    // SAFETY: the child makes one call and leaves without running any handler. glibc keeps its allocator and
    // its loader usable after a fork. The parent only waits for that child.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(expect_code(bench.cuInit(0), NOT_INITIALIZED).is_err().into()),
            -1 => return expect(false, "fork failed"),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    expect(status == 0, "cuInit in the child did not return CUDA_ERROR_NOT_INITIALIZED")
}
