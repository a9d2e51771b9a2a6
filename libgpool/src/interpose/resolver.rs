//! `cuGetProcAddress`: the driver chooses the variant, and the shim swaps it by its address.

use std::ffi::{CStr, c_char, c_int};

use super::{Call, Entry, Hook, loader};
use crate::abi::{Ptr, SUCCESS, Status};
use crate::hooks;

/// The newest CUDA whose variants the hooks are known to cover.
const NEWEST_KNOWN: c_int = 13_050;
const PER_THREAD_FLAG: u64 = 2;

pub fn get(
    call: &Call<'_>,
    name: Ptr<c_char>,
    function: Ptr<usize>,
    version: c_int,
    flags: u64,
) -> Status {
    let status = call.run();
    let Some(address) = (status == SUCCESS).then(|| function.get()).flatten().filter(|a| *a != 0)
    else {
        return status;
    };
    // SAFETY: the driver has just found a function by this name, so it is a C string.
    let name = unsafe { CStr::from_ptr(name.as_raw()) }.to_bytes();
    let variants = || hooks::ALL.iter().copied().filter(|hook| base_name(hook) == name);
    let by_address = variants().find(|hook| hook.driver.address() == Some(address));

    // Every driver that has been looked at answers with its exports. Should one answer with a private
    // entry, the variant is chosen as the driver documents. An export that no hook has is a variant
    // with a signature that the shim does not know, and is left alone.
    let by_version = || {
        let private =
            variants().next().is_some() && version <= NEWEST_KNOWN && !loader::is_exported(address);
        private
            .then(|| choose(variants(), version, flags))?
            .filter(|hook| hook.driver.address().is_some())
    };
    if let Some(hook) = by_address.or_else(by_version) {
        function.set(hook.address(Entry::Direct));
    }
    status
}

fn choose(
    variants: impl Iterator<Item = &'static Hook>,
    version: c_int,
    flags: u64,
) -> Option<&'static Hook> {
    let per_thread = flags & PER_THREAD_FLAG != 0;
    variants
        .filter(|hook| i64::from(hook.since) <= version.into() && (per_thread || !hook.per_thread))
        .max_by_key(|hook| (hook.per_thread, hook.since))
}

/// The name without the suffixes that tell variants apart.
fn base_name(hook: &Hook) -> &'static [u8] {
    hook.driver.name().to_bytes().split(|byte| *byte == b'_').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variants_are_chosen_by_version_and_stream() {
        for (name, version, flags, chosen) in [
            ("cuMemAlloc", 3000, 0, None),
            ("cuMemAlloc", 12000, 2, Some(c"cuMemAlloc_v2")),
            ("cuLaunchKernel", 12000, 0, Some(c"cuLaunchKernel")),
            ("cuLaunchKernel", 7000, 2, Some(c"cuLaunchKernel_ptsz")),
            ("cuMemcpyHtoD", 12000, 2, Some(c"cuMemcpyHtoD_v2_ptds")),
            ("cuCtxCreate", 11040, 0, Some(c"cuCtxCreate_v3")),
            ("cuCtxCreate", 12050, 0, Some(c"cuCtxCreate_v4")),
        ] {
            let variants =
                hooks::ALL.iter().copied().filter(|hook| base_name(hook) == name.as_bytes());
            assert_eq!(choose(variants, version, flags).map(|hook| hook.driver.name()), chosen);
        }
    }
}
