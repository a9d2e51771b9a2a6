use gpool_api::quantity::Percent;
use gpool_api::v1;
use gpool_wire::size::Bytes;

use super::{owner, printable, span, table};

pub fn queue(queue: &v1::Queue) -> String {
    if queue.waiting.is_empty() {
        return "Nobody is waiting.".into();
    }
    let header = ["#", "JOB", "USER", "GPUS", "SHARE", "MEMORY", "WAITED", "PLACED BY"];
    let reason = |it: &v1::Waiter| printable(&format!("{} waits because {}.", it.id, it.reason));
    let reasons: Vec<_> = queue.waiting.iter().map(reason).collect();
    format!("{}\n\n{}", table(header, 3..7, queue.waiting.iter().map(row)), reasons.join("\n"))
}

fn row(waiter: &v1::Waiter) -> [String; 8] {
    let named: Vec<_> = waiter.gpus.iter().map(u32::to_string).collect();
    [
        waiter.place.to_string(),
        waiter.id.clone(),
        owner(&waiter.user, waiter.group.as_deref()),
        match named.len() {
            0 => format!("any {}", waiter.gpu_count),
            all if all == waiter.gpu_count as usize => format!("GPU {}", named.join(",")),
            _ => format!("{} of {}", waiter.gpu_count, named.join(",")),
        },
        waiter.share.map_or("-".into(), |share| Percent(share).to_string()),
        waiter.memory_bytes.map_or("-".into(), |bytes| Bytes(bytes).to_string()),
        span(waiter.waited_seconds),
        match &*waiter.order {
            "overtaken" => "passed too often".into(),
            "under_quota" => "group under quota".into(),
            _ => format!("used {} lately", span(waiter.recent_gpu_seconds)),
        },
    ]
}
