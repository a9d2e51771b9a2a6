use gpool_api::quantity::Percent;
use gpool_api::v1;
use gpool_wire::size::Bytes;

use super::{printable, span};
use crate::slurm::snippets::{Action, Snippet};

/// A gap this long in the measuring is worth a word.
const GAP_SECONDS: f64 = 5.0;

pub fn snippets(node: &str, snippets: &[Snippet]) -> String {
    let one = |Snippet { file, action, text }: &Snippet| {
        let how = match action {
            Action::Create => "create it",
            Action::CreateExecutable => "create it, with mode 755",
            Action::InsertAtTop => "add this just below the #! line",
            Action::Append if file.extension() == Some("lua".as_ref()) => {
                "add this at the end, above a final `return` if there is one"
            }
            Action::Append => "add this at the end",
            Action::Set => "add this, in place of any line that sets the same key",
            Action::SetForNode => {
                &format!("put this in the NodeName line of {node}, in place of its Gres")
            }
            Action::AddToShards => {
                &format!("add this to each Name=shard line of {node} that has no Type")
            }
            Action::Replace => "put this in place of gpool's lines",
        };
        format!("# {}: {how}\n{text}\n\n", printable(&file.display().to_string()))
    };
    match snippets {
        [] => format!("# Slurm's files have all that {node} needs. `gpoolctl doctor` checks them."),
        _ => {
            snippets.iter().map(one).collect::<String>()
                + "# Then restart slurmctld and slurmd, and run `gpoolctl doctor`."
        }
    }
}

pub fn run(run: &v1::Run) -> String {
    let verb = if run.running { "has so far run" } else { "ran" };
    let mut lines = vec![format!("job {} {verb} for {}.", run.id, span(run.seconds))];
    lines.extend(run.gpus.iter().flat_map(gpu));
    if run.seconds - run.measured_seconds > GAP_SECONDS {
        lines.push(format!(
            "gpoold was away for {} of that, which is not counted.",
            span(run.seconds - run.measured_seconds)
        ));
    }
    lines.extend(run.unenforced.iter().map(|lapse| format!("not enforced: {lapse}.")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn gpu(gpu: &v1::GpuUse) -> [String; 2] {
    let had = match (gpu.shards, gpu.shards_per_gpu) {
        (Some(shards), Some(of)) => format!("{shards} of {of} shards"),
        (Some(_), None) => "not its own".into(),
        (None, _) => "whole".into(),
    };
    let limit =
        gpu.memory_limit_bytes.map(|limit| format!(" of {}", Bytes(limit))).unwrap_or_default();
    let used = format!(
        "GPU {} ({had}): GPU time {}, held back {}, peak memory {}{limit}.",
        gpu.index,
        span(gpu.gpu_seconds),
        span(gpu.waiting_seconds),
        Bytes(gpu.peak_memory_bytes)
    );
    let needs = format!(
        "{} of the GPU's time and {} of its memory",
        Percent(gpu.time_needed),
        Percent(gpu.memory_needed)
    );
    let verdict = match (gpu.refused_memory_bytes.map(Bytes), gpu.enough_shards) {
        (Some(asked), Some(shards)) => format!(
            "it was refused memory on reaching {asked}. Ask for at least --gres=shard:{shards}."
        ),
        (Some(asked), None) => format!(
            "it was refused memory on reaching {asked}. No number of shards here has that much."
        ),
        (None, Some(shards)) => {
            format!("it needed {needs}: --gres=shard:{shards} would have been enough.")
        }
        (None, None) if gpu.memory_needed == 0.0 => "gpool saw no use of this GPU.".into(),
        (None, None) => format!("it needed {needs}."),
    };
    [used, verdict]
}
