use gpool_api::quantity::Percent;
use gpool_api::v1;
use gpool_wire::size::Bytes;

use super::{owner, printable, span, table, whole_percent};

pub fn why(why: &v1::Why) -> String {
    let notes = why.notes.iter().map(|note| format!("Note: {}.", printable(note)));
    let parts = why.gpus.iter().map(|gpu| on_gpu(why, gpu)).chain(notes);
    parts.collect::<Vec<_>>().join("\n\n")
}

fn on_gpu(why: &v1::Why, gpu: &v1::GpuWhy) -> String {
    let cap = gpu.cap.map(|cap| format!(", cap {}", Percent(cap))).unwrap_or_default();
    let (owner, share) = (owner(&why.user, why.group.as_deref()), Percent(gpu.share));
    let mut lines =
        vec![printable(&format!("{} of {owner} on GPU {}: share {share}{cap}", why.id, gpu.index))];
    let row = |(name, split): (&str, Option<v1::Split>)| {
        let v1::Split { seconds, running, held_back, submitting_nothing } = split?;
        let [running, held_back, nothing] =
            [running, held_back, submitting_nothing].map(whole_percent);
        Some([format!("{name} {}", span(seconds)), running, held_back, nothing])
    };
    if gpu.total.is_some() {
        let rows = [("last", gpu.recent), ("all", gpu.total)].into_iter().filter_map(row);
        let table = table(["TIME", "RUNNING", "HELD BACK", "SUBMITTING NOTHING"], 1..4, rows);
        lines.extend(table.lines().map(String::from));
    }
    lines.push(memory(gpu));
    lines.extend(verdict(gpu).iter().map(|line| printable(line)));
    lines.join("\n  ")
}

fn memory(gpu: &v1::GpuWhy) -> String {
    let limit =
        gpu.memory_limit_bytes.map_or("no limit".into(), |it| format!("limit {}", Bytes(it)));
    let held = format!(
        "Memory: {} now, peak {}, {limit}.",
        Bytes(gpu.memory_used_bytes),
        Bytes(gpu.peak_memory_bytes)
    );
    let cause = match gpu.refused_by.as_deref() {
        None => return format!("{held} Nothing was refused."),
        Some("limit") => "by its limit",
        Some("user_ceiling") => "by its user's ceiling",
        Some("group_ceiling") => "by its group's ceiling",
        Some("reserved_by_others") => "because other jobs have reserved the rest",
        Some(_) => "because the card was full",
    };
    let needed = gpu.refused_memory_bytes.map(|it| format!(" It asked for {} in all.", Bytes(it)));
    format!(
        "{held}\n  Refused allocations: {}, the last {cause}.{}",
        gpu.refusals,
        needed.unwrap_or_default()
    )
}

/// The verdict, and what to do about it.
fn verdict(gpu: &v1::GpuWhy) -> [String; 2] {
    let v1::Split { held_back, submitting_nothing, .. } = gpu.recent.unwrap_or_default();
    let mut others = gpu.neighbours.iter().take(3).cloned().collect::<Vec<_>>().join(", ");
    match gpu.neighbours.len() {
        0 => others += "other jobs",
        1..=3 => {}
        count => others += &format!(" and {} more", count - 3),
    }
    let (cause, advice) = match &*gpu.verdict {
        "sharing" => (
            format!("it is slowed by sharing the GPU with {others}"),
            match 1.0 / (1.0 - held_back) {
                gain if gain < 100.0 => {
                    format!("With the whole GPU it would run up to {gain:.1} times as fast.")
                }
                _ => "It hardly runs at all.".into(),
            },
        ),
        "own_input" => (
            "it is slowed by its own input".into(),
            format!(
                "It submits nothing {} of the time. Look at its data loading and CPU work.",
                whole_percent(submitting_nothing)
            ),
        ),
        "at_cap" => {
            ("it is at its cap".into(), "A higher cap would: see `gpoolctl set-cap`.".into())
        }
        "taking_turns" => (
            format!("its short bursts wait for the turns of {others}"),
            "It uses less than its share. Larger batches, or interactive priority, would help."
                .into(),
        ),
        "background" => (
            format!("it is in the background, behind {others}"),
            "Normal priority would: see `gpoolctl set-priority`.".into(),
        ),
        "unhindered" => (
            "it has nearly all of the GPU".into(),
            "Only faster kernels or a faster card would.".into(),
        ),
        "idle" => (
            "it launches nothing".into(),
            "Its memory stays taken until it ends or frees it.".into(),
        ),
        "paused" => ("it is paused".into(), "`gpoolctl resume` releases it.".into()),
        "not_enforced" => (
            "its shim and gpoold differ in version".into(),
            "Its time is neither measured nor held back.".into(),
        ),
        "not_using_cuda" => (
            "no process of it uses this GPU".into(),
            "Its share is lent to others meanwhile.".into(),
        ),
        _ => {
            return ["It is too early for a verdict.".into(), "Ask again in a few seconds.".into()];
        }
    };
    let would = if gpu.larger_share_would_help == Some(true) { "would" } else { "would not" };
    [format!("A larger share {would} help: {cause}."), advice]
}
