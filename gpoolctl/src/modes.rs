//! `doctor`'s checks of NVIDIA's own ways to share a card, or to keep it from being shared.

use std::io;

use anyhow::anyhow;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, GpuVirtualizationMode};
use nvml_wrapper::{Device, Nvml};

use crate::checks::Checks;

pub fn add(checks: &mut Checks) -> io::Result<()> {
    let Ok(nvml) = Nvml::init() else { return checks.skip("modes", "NVML does not answer") };
    let cards: Vec<_> = gpool_cards::discover(&nvml).into_iter().flatten().collect();
    let which = |test: &dyn Fn(&Device<'_>) -> bool| {
        let found = cards.iter().filter(|(device, _)| test(device));
        let indices: Vec<_> =
            found.filter_map(|(device, _)| Some(device.index().ok()?.to_string())).collect();
        (!indices.is_empty()).then(|| indices.join(","))
    };

    let compute = match which(&|it| {
        it.compute_mode().is_ok_and(|mode| mode != ComputeMode::Default)
    }) {
        Some(gpus) => Err(anyhow!(
            "GPU {gpus} is in an exclusive or prohibited compute mode, so no second process can use it, \
             whatever gpool admits. To share it, run `nvidia-smi -i {gpus} -c DEFAULT`"
        )),
        None => Ok("every GPU takes several processes".into()),
    };
    checks.add("compute", compute)?;

    let has_clients =
        which(&|it| it.mps_running_compute_processes().is_ok_and(|it| !it.is_empty()));
    match has_clients.is_some() || mps_runs() {
        true => checks.warn(
            "mps",
            "MPS is running. Its clients' kernels run side by side and not in turns, so gpool measures their \
             time wrongly, and its server shows as unmanaged. Use one or the other: `echo quit | \
             nvidia-cuda-mps-control` stops it"
                .into(),
        )?,
        false => checks.add("mps", Ok("not running".into()))?,
    }

    match which(&|it| it.virtualization_mode().is_ok_and(|it| it == GpuVirtualizationMode::Vgpu)) {
        Some(gpus) => checks.warn(
            "vgpu",
            format!(
                "GPU {gpus} is a vGPU. Shares divide only the time that the host gives this guest, and \
                 other guests' turns count as jobs' time. Memory limits hold as usual"
            ),
        )?,
        None => checks.add("vgpu", Ok("no GPU is a vGPU".into()))?,
    }

    let instances = cards.iter().flat_map(|(_, cards)| cards);
    let instances: Vec<_> =
        instances.filter_map(|it| Some(format!("GPU {} is {}", it.index, it.profile()?))).collect();
    match instances.is_empty() {
        true => checks.add("mig", Ok("no instances".into())),
        false => checks
            .add("mig", Ok(format!("each instance is shared by itself: {}", instances.join(", ")))),
    }
}

/// The kernel keeps 15 bytes of the names of its control daemon and its server.
fn mps_runs() -> bool {
    let mut all = procfs::process::all_processes().into_iter().flatten().flatten();
    all.any(|process| process.stat().is_ok_and(|stat| stat.comm == "nvidia-cuda-mps"))
}
