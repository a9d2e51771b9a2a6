use gpool_api::v1;

use super::printable;

/// Why a GPU takes no new jobs, and what can be done with it.
pub fn closure(gpu: &v1::Gpu) -> Option<String> {
    let left = gpu.jobs.len() + gpu.unmanaged.len();
    let drained = gpu.drained.then(|| match left {
        _ if gpu.released => "Drained, and gpoold has let go of it.".into(),
        0 => "Drained, but gpoold still has it open.".into(),
        _ => format!(
            "Draining: gpoold lets go of it when the jobs and processes on it ({left}) have ended."
        ),
    });
    let fault = gpu.fault.as_deref().map(|fault| format!("Faulty: {}.", printable(fault)));
    let why: Vec<String> = fault.into_iter().chain(drained).collect();
    let undo = format!("It takes no new jobs until `gpoolctl undrain {}`.", gpu.index);
    (!why.is_empty()).then(|| format!("{} {undo}", why.join(" ")))
}
