//! Checks the shim's signatures and layouts against NVIDIA's headers, with a C++ compiler.

use std::fmt::Write;
use std::mem::offset_of;
use std::path::Path;
use std::process::Command;

use crate::abi::*;
use crate::{driver, hooks};

const PRELUDE: &str = r#"
#define __CUDA_API_VERSION_INTERNAL
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <cstddef>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <nvml.h>
#include <type_traits>
#include <utility>

// A signature as the calling convention sees it: the size of each argument, none of them a float.
template <class F> struct Sizes;
template <class R, class... A> struct Sizes<R (*)(A...)> {
    static_assert(sizeof(R) == 4 && (... && !(std::is_floating_point_v<A> || std::is_class_v<A>)));
    using type = std::index_sequence<sizeof(A)...>;
};
template <class F, std::size_t... N>
constexpr bool takes = std::is_same_v<typename Sizes<F>::type, std::index_sequence<N...>>;
"#;

/// The type that cudaTypedefs.h gives this variant, whose name holds the version that introduced it.
fn typedef(name: &str, since: u32) -> String {
    let base = name.split('_').next().unwrap();
    let stream = ["_ptsz", "_ptds"].into_iter().find(|suffix| name.ends_with(suffix));
    format!("PFN_{base}_v{since}{}", stream.unwrap_or(""))
}

fn assertions() -> String {
    let mut text = String::new();
    let mut takes = |function: String, sizes: &[usize]| {
        let sizes: String = sizes.iter().map(|size| format!(", {size}")).collect();
        writeln!(text, "static_assert(takes<{function}{sizes}>);").unwrap();
    };
    for (hook, sizes) in hooks::ALL.iter().zip(hooks::ARGUMENT_SIZES) {
        let name = hook.driver.name().to_str().unwrap();
        match hook.driver.is_nvml() {
            true => takes(format!("decltype(&{name})"), sizes),
            false => takes(typedef(name, hook.since), sizes),
        }
    }
    for (name, sizes) in driver::SIGNATURES {
        takes(format!("decltype(&{name})"), sizes);
    }

    macro_rules! layout {
        ($ours:ty = $theirs:literal $($whole:ident)?: $($($field:ident).+ = $their_field:literal),*) => {
            let relation = if stringify!($($whole)?).is_empty() { ">=" } else { "==" };
            writeln!(text, "static_assert(sizeof({}) {relation} {});", $theirs, size_of::<$ours>()).unwrap();
            $(writeln!(text, "static_assert(offsetof({}, {}) == {});", $theirs, $their_field, offset_of!($ours, $($field).+)).unwrap();)*
        };
    }
    layout!(LaunchConfig = "CUlaunchConfig": grid = "gridDimX", stream = "hStream");
    layout!(LaunchParams = "CUDA_LAUNCH_PARAMS" whole: function = "function", config.grid = "gridDimX", config.stream = "hStream");
    layout!(Copy2D = "CUDA_MEMCPY2D_v2" whole: from.kind = "srcMemoryType", from.device = "srcDevice", to.kind = "dstMemoryType", to.device = "dstDevice", width = "WidthInBytes", height = "Height");
    layout!(Copy3D = "CUDA_MEMCPY3D_v2" whole: from.kind = "srcMemoryType", from.device = "srcDevice", to.kind = "dstMemoryType", to.device = "dstDevice", extent = "WidthInBytes");
    layout!(Copy3D = "CUDA_MEMCPY3D_PEER" whole: from.kind = "srcMemoryType", from.device = "srcDevice", to.kind = "dstMemoryType", to.device = "dstDevice", extent = "WidthInBytes");
    layout!(BatchCopy = "CUDA_MEMCPY3D_BATCH_OP" whole: from.kind = "src.type", from.address = "src.op.ptr.ptr", to.kind = "dst.type", to.address = "dst.op.ptr.ptr", extent = "extent");
    layout!(Array2D = "CUDA_ARRAY_DESCRIPTOR_v2" whole: width = "Width", height = "Height", format = "Format", channels = "NumChannels");
    layout!(Array3D = "CUDA_ARRAY3D_DESCRIPTOR_v2" whole: extent = "Width", format = "Format", channels = "NumChannels", flags = "Flags");
    layout!(Placement = "CUmemAllocationProp": location = "location.type", id = "location.id");
    layout!(Placement = "CUmemPoolProps": location = "location.type", id = "location.id");
    layout!(AllocNode = "CUDA_MEM_ALLOC_NODE_PARAMS" whole: placement = "poolProps", bytes = "bytesize", address = "dptr");
    layout!(NvmlMemory = "nvmlMemory_t" whole: total = "total", free = "free", used = "used");
    layout!(NvmlMemoryV2 = "nvmlMemory_v2_t" whole: total = "total", reserved = "reserved", free = "free", used = "used");
    layout!(NvmlProcessV1 = "nvmlProcessInfo_v1_t" whole: pid = "pid");
    layout!(NvmlProcess = "nvmlProcessInfo_t" whole: process.pid = "pid");
    layout!(NvmlProcess = "nvmlProcessInfo_v2_t" whole: process.pid = "pid");
    text
}

#[test]
fn signatures_and_layouts_are_nvidias() {
    let script = r#"venv=$(tests/venv clients tests/clients/requirements.txt) || exit
        printf %s "$1" | c++ -std=c++17 -fsyntax-only -w -I "$venv"/lib/*/site-packages/nvidia/cu13/include -x c++ -"#;
    let compile = |assertions: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", script, "sh", &format!("{PRELUDE}{assertions}")]);
        shell.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).output().unwrap()
    };
    let checked = compile(&assertions());
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    assert!(!compile("static_assert(takes<PFN_cuMemAlloc_v3020, 8, 4>);").status.success());
}
