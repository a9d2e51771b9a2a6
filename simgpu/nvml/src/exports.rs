//! Every function that the library exports.

use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use simgpu::abi::Arg;

use crate::status::{Result, Status};
use crate::{device, events, mig, sensors, system, usage};

fn run(handler: impl FnOnce() -> Result) -> u32 {
    catch_unwind(AssertUnwindSafe(handler))
        .unwrap_or(Err(Status::UNKNOWN))
        .map_or_else(|status| status.0, |()| 0)
}

/// Each line is `symbol … => handler(parameters);`, and omits trailing parameters that are not used.
macro_rules! exports {
    ($($($symbol:ident)+ => $module:ident::$handler:ident $parameters:tt;)*) => {
        $($(exports!(@one $symbol $module::$handler $parameters);)+)*
    };
    (@one $symbol:ident $module:ident::$handler:ident ($($name:ident),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($name: usize),*) -> u32 {
            // SAFETY: the caller passes what NVIDIA documents, and the handler declares those types.
            $(let $name = unsafe { Arg::from_raw($name) };)*
            run(|| $module::$handler(system::enter(stringify!($symbol))?, $($name),*))
        }
    };
}

exports! {
    nvmlShutdown => system::shut_down();
    nvmlSystemGetDriverVersion => system::driver_version(out, capacity);
    nvmlSystemGetNVMLVersion => system::nvml_version(out, capacity);
    nvmlSystemGetCudaDriverVersion nvmlSystemGetCudaDriverVersion_v2 => system::cuda_version(out);
    nvmlSystemGetProcessName => system::process_name(pid, out, capacity);

    nvmlDeviceGetCount nvmlDeviceGetCount_v2 => device::count(out);
    nvmlDeviceGetHandleByIndex nvmlDeviceGetHandleByIndex_v2 => device::by_index(index, out);
    nvmlDeviceGetHandleByUUID => device::by_uuid(uuid, out);
    nvmlDeviceGetHandleByPciBusId nvmlDeviceGetHandleByPciBusId_v2 => device::by_pci_address(address, out);
    nvmlDeviceGetIndex => device::index(device, out);
    nvmlDeviceGetMinorNumber => device::minor_number(device, out);
    nvmlDeviceGetName => device::name(device, out, capacity);
    nvmlDeviceGetUUID => device::uuid(device, out, capacity);
    nvmlDeviceGetPciInfo_v3 => device::pci_info(device, out);
    nvmlDeviceGetCudaComputeCapability => device::capability(device, major, minor);
    nvmlDeviceGetComputeMode => device::compute_mode(device, out);
    nvmlDeviceGetVirtualizationMode => device::virtualization(device, out);
    nvmlDeviceGetPersistenceMode nvmlDeviceGetDisplayActive nvmlDeviceGetDisplayMode => device::zero(device, out);

    nvmlDeviceGetMigMode => mig::mode(device, current, pending);
    nvmlDeviceGetMaxMigDeviceCount => mig::most(device, out);
    nvmlDeviceGetMigDeviceHandleByIndex => mig::by_index(device, index, out);
    nvmlDeviceIsMigDeviceHandle => mig::is_instance(device, out);
    nvmlDeviceGetDeviceHandleFromMigDeviceHandle => mig::parent(device, out);
    nvmlDeviceGetGpuInstanceId => mig::gpu_instance_id(device, out);
    nvmlDeviceGetComputeInstanceId => mig::compute_instance_id(device, out);

    nvmlDeviceGetMemoryInfo => usage::memory_v1(device, out);
    nvmlDeviceGetMemoryInfo_v2 => usage::memory(device, out);
    nvmlDeviceGetComputeRunningProcesses => usage::processes_v1(device, count, out);
    nvmlDeviceGetComputeRunningProcesses_v2 nvmlDeviceGetComputeRunningProcesses_v3
        => usage::processes(device, count, out);
    nvmlDeviceGetGraphicsRunningProcesses nvmlDeviceGetGraphicsRunningProcesses_v2
        nvmlDeviceGetGraphicsRunningProcesses_v3 nvmlDeviceGetMPSComputeRunningProcesses
        nvmlDeviceGetMPSComputeRunningProcesses_v2 nvmlDeviceGetMPSComputeRunningProcesses_v3
        => usage::no_processes(device, count);
    nvmlDeviceGetUtilizationRates => usage::utilisation(device, out);
    nvmlDeviceGetProcessUtilization => usage::samples(device, out, count, seen);
    nvmlDeviceGetTemperature => sensors::temperature(device, sensor, out);
    nvmlDeviceGetPowerUsage => sensors::power(device, out);
    nvmlDeviceGetEnforcedPowerLimit nvmlDeviceGetPowerManagementLimit => sensors::power_limit(device, out);

    nvmlEventSetCreate => events::create(out);
    nvmlEventSetFree => events::free(set);
    nvmlEventSetWait_v2 => events::wait(set, event, timeout);
    nvmlDeviceGetSupportedEventTypes => events::supported(device, out);
    nvmlDeviceRegisterEvents => events::register(device, kinds, set);

    // Monitoring tools ask for these, and expect a refusal from a card that lacks them.
    nvmlDeviceGetFanSpeed nvmlDeviceGetPerformanceState nvmlDeviceGetClockInfo
        nvmlDeviceGetMaxClockInfo nvmlDeviceGetEncoderUtilization nvmlDeviceGetDecoderUtilization
        nvmlDeviceGetEccMode
        nvmlDeviceGetTotalEccErrors nvmlDeviceGetDriverModel nvmlDeviceGetSerial
        nvmlDeviceGetFieldValues nvmlDeviceGetBAR1MemoryInfo
        nvmlDeviceValidateInforom nvmlDeviceGetConfComputeProtectedMemoryUsage
        => system::unsupported();
    // PyTorch needs these to exist before it can report that memory has run out.
    nvmlDeviceGetNvLinkRemoteDeviceType nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlDeviceGetGpuFabricInfoV
        => system::unsupported();
}

// The functions that work before initialisation.

#[unsafe(no_mangle)]
extern "C" fn nvmlInit() -> u32 {
    run(|| system::init("nvmlInit"))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    run(|| system::init("nvmlInit_v2"))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInitWithFlags(_flags: u32) -> u32 {
    run(|| system::init("nvmlInitWithFlags"))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: u32) -> *const c_char {
    Status(code).describe().as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlInternalGetExportTable(out: usize) -> u32 {
    // SAFETY: the caller passes the place for the table's address.
    run(|| system::export_table(unsafe { Arg::from_raw(out) }))
}
