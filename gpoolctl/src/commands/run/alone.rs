//! Starting a job while the daemon is down.

use std::cmp::Reverse;

use anyhow::{Context, bail, ensure};
use gpool_api::asked::MARKS;
use gpool_api::name::{check_name, names_gpu};
use gpool_api::v1;
use gpool_config::{Choice, Mode};
use gpool_wire::notice::Notice;

use crate::client::{Client, Down};
use crate::local;

/// Does the daemon's part as far as it can be done without one, if the site allows that.
pub fn start(
    client: &Client,
    down: &Down,
    request: &v1::CreateJobRequest,
    choice: &Choice,
) -> anyhow::Result<v1::CreateJobResponse> {
    let config = local::config().unwrap_or_default();
    if Notice::read(client.socket()).map_or(config.fails_when_down(), |it| it.fail_when_down) {
        bail!("this site lets no job start while {down}");
    }
    request.name.as_deref().map(check_name).transpose()?;
    let terms = config.terms(choice)?;

    let mut all = local::units().map(|driver| driver.gpus).unwrap_or_default();
    all.sort_by_key(|gpu| Reverse(gpu.free));
    let find = |name: &String| {
        let found = all.iter().find(|gpu| names_gpu(name, gpu.index, &gpu.uuid));
        found.with_context(|| format!("there is no GPU {name:?}. `nvidia-smi -L` lists them"))
    };
    let mut chosen = request.gpus.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    if chosen.is_empty() {
        chosen.extend(all.iter().take(request.gpu_count.unwrap_or(1) as usize));
    }
    if let Some(count) = request.gpu_count.map(|count| count as usize) {
        let has = chosen.len();
        ensure!(
            has >= count,
            "the job asks for {count} GPUs, and has {has} to choose from. Ask for fewer"
        );
        chosen.sort_by_key(|gpu| Reverse(gpu.free));
        chosen.truncate(count);
    }
    let memory = terms.memory.filter(|_| config.mode == Mode::Enforce);
    let place = |gpu: &local::Gpu| {
        let memory_limit_bytes = memory.map(|size| size.bytes(gpu.usable(&config)));
        v1::create_job_response::Place { gpu_uuid: gpu.uuid.clone(), memory_limit_bytes }
    };
    let held = if memory.is_some() { ", held only to its memory limit" } else { " with no share" };
    let how = match gpool_wire::container::is_inside() {
        true => " on the container's terms".into(),
        false => format!("{held} until gpoold is back (`systemctl start gpoold`)"),
    };
    eprintln!("gpoolctl: {}. The job runs{how}", down.cause);
    Ok(v1::CreateJobResponse {
        id: request.name.clone().unwrap_or_default(),
        places: chosen.into_iter().map(place).collect(),
        mark: fastrand::u64(MARKS),
        terms: Some(terms.into()),
        ..Default::default()
    })
}
