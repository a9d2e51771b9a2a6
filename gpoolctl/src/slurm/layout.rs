//! Which GPU each of Slurm's indices stands for, and how many shards it has.

use anyhow::{Context, ensure};

use super::conf::{Cluster, Line};
use super::hostlist;
use crate::local::Gpu;

pub struct Seat<'a> {
    pub gpu: &'a Gpu,
    pub shards: u64,
}

/// In the order of Slurm's indices.
pub fn of<'a>(cluster: &Cluster, gpus: &'a [Gpu]) -> anyhow::Result<Vec<Seat<'a>>> {
    let named = |name| lines(cluster, name);
    ensure!(
        named("gpu").all(|line| line.get("MultipleFiles").is_none()),
        "gres.conf gives {} MIG instances, which gpool cannot share under Slurm",
        cluster.node
    );
    let mut listed = Vec::new();
    for line in named("gpu") {
        listed.extend(devices(line, gpus)?);
    }
    // Slurm keeps the order of gres.conf, unless it asks the driver.
    if let Some(way) = detection(cluster) {
        if listed.is_empty() {
            listed.extend(gpus);
        }
        listed.sort_by_key(|gpu| if way == "nvidia" { gpu.minor } else { Some(gpu.index) });
    }
    ensure!(
        !listed.is_empty(),
        "gres.conf gives {} no GPU. Add `AutoDetect=nvml` to it",
        cluster.node
    );

    let mut counts = vec![0; listed.len()];
    let mut pooled = None;
    for line in named("shard") {
        let (count, on) = (line.get("Count").map(count).transpose()?, devices(line, gpus)?);
        if on.is_empty() {
            pooled = Some(count.unwrap_or(0) + pooled.unwrap_or(0));
        }
        let places = listed
            .iter()
            .zip(&mut counts)
            .filter(|(gpu, _)| on.iter().any(|it| it.uuid == gpu.uuid));
        places.for_each(|(_, shards)| *shards = count.unwrap_or(0) / on.len() as u64);
    }
    if counts.iter().all(|count| *count == 0) {
        let mut left =
            pooled.filter(|count| *count > 0).map_or_else(|| on_node(cluster, "shard"), Ok)?;
        for (shards, gpus_left) in counts.iter_mut().zip((1..=listed.len() as u64).rev()) {
            *shards = left / gpus_left;
            left -= *shards;
        }
    }

    // With no fence around a job's devices, it goes to the GPU whose number is Slurm's index.
    let is_fenced = cluster.constrains_devices();
    let seat = |(index, (gpu, shards)): (u32, (&'a Gpu, u64))| {
        let numbered = gpus.iter().find(|gpu| gpu.index == index).filter(|_| !is_fenced);
        Seat { gpu: numbered.unwrap_or(gpu), shards }
    };
    Ok((0..).zip(listed.into_iter().zip(counts)).map(seat).collect())
}

/// How many of a GRES the node's line in slurm.conf gives it.
pub fn on_node(cluster: &Cluster, name: &str) -> anyhow::Result<u64> {
    Ok(by_type(cluster, name)?.iter().map(|(_, count)| count).sum())
}

/// The same for each type. A type is empty, or has a colon after it.
pub fn by_type(cluster: &Cluster, name: &str) -> anyhow::Result<Vec<(String, u64)>> {
    let line = cluster.node_line().unwrap_or_default();
    let items = hostlist::split(line.get("Gres").unwrap_or_default())
        .filter_map(|item| item.split_once(':'));
    let read = |(_, rest): (_, &str)| {
        let (kind, number) = rest.split_at(rest.rfind(':').map_or(0, |colon| colon + 1));
        Ok((kind.into(), count(number)?))
    };
    items.filter(|(it, _)| *it == name).map(read).collect()
}

/// Whether the node's GPUs have types that its shards lack. Slurm then refuses the steps of a job that
/// has asked for a type.
pub fn lacks_types(cluster: &Cluster) -> anyhow::Result<bool> {
    let has_type =
        |name| anyhow::Ok(by_type(cluster, name)?.iter().any(|(kind, _)| !kind.is_empty()));
    Ok(has_type("gpu")? && !has_type("shard")?)
}

/// The node's lines in gres.conf for one GRES.
pub fn lines<'a>(cluster: &'a Cluster, name: &'a str) -> impl Iterator<Item = &'a Line> {
    let is_it =
        move |line: &&Line| line.get("Name").is_some_and(|it| it.eq_ignore_ascii_case(name));
    cluster.gres.0.iter().filter(is_it).filter(|line| cluster.is_for_node(line))
}

/// A line of gres.conf whose shards lack the type of the node's GPUs. Slurm ignores it once the shards
/// in slurm.conf have a type.
pub fn untyped_line(cluster: &Cluster) -> anyhow::Result<Option<&Line>> {
    let is_typed = by_type(cluster, "gpu")?.iter().any(|(kind, _)| !kind.is_empty());
    Ok(lines(cluster, "shard").find(|line| is_typed && line.get("Type").is_none()))
}

fn detection(cluster: &Cluster) -> Option<String> {
    let lines = cluster
        .gres
        .0
        .iter()
        .filter(|line| line.get("AutoDetect").is_some() && cluster.is_for_node(line));
    let own = lines.max_by_key(|line| line.get("NodeName").is_some())?;
    own.get("AutoDetect").map(str::to_ascii_lowercase).filter(|way| way != "off")
}

/// The GPUs whose device files a line names. A file's name ends in its minor number.
fn devices<'a>(line: &Line, gpus: &'a [Gpu]) -> anyhow::Result<Vec<&'a Gpu>> {
    let find = |file: String| {
        let minor = file
            .rsplit(|c: char| !c.is_ascii_digit())
            .next()
            .and_then(|digits| digits.parse().ok());
        let gpu = gpus.iter().find(|gpu| minor.is_some() && gpu.minor == minor);
        gpu.with_context(|| {
            format!("{} names {file}, and the driver has no such GPU", line.file.display())
        })
    };
    hostlist::expand(line.get("File").unwrap_or_default())?.into_iter().map(find).collect()
}

fn count(text: &str) -> anyhow::Result<u64> {
    let (digits, scale) = text.strip_suffix(['k', 'K']).map_or((text, 1), |digits| (digits, 1024));
    let number: u32 = digits.parse().with_context(|| format!("{text:?} is not a count of GRES"))?;
    Ok(u64::from(number) * scale)
}

#[cfg(test)]
pub mod tests {
    use super::super::conf::tests::cluster;
    use super::*;

    /// Their device files run the other way.
    pub fn gpus() -> Vec<Gpu> {
        let gpu = |index| Gpu {
            index,
            uuid: format!("GPU-{index}"),
            minor: Some(2 - index),
            memory: 16 << 30,
            total: 16 << 30,
            free: 0,
        };
        (0..3).map(gpu).collect()
    }

    fn layout(fenced: &str, gres: &str) -> anyhow::Result<Vec<(u32, u64)>> {
        let slurm = "TaskPlugin=task/affinity,task/cgroup\nNodeName=n[1-2] Gres=gpu:a:3,shard:a:25";
        let cgroup = format!("ConstrainDevices={fenced}");
        let (_folder, cluster) =
            cluster(&[("slurm.conf", slurm), ("gres.conf", gres), ("cgroup.conf", &cgroup)]);
        Ok(of(&cluster, &gpus())?.iter().map(|seat| (seat.gpu.index, seat.shards)).collect())
    }

    #[test]
    fn indices_and_counts_follow_slurms_rules() {
        let files = "Name=gpu File=/dev/nvidia[0-2]\nNodeName=n1 Name=shard Count=9\n";
        let uneven =
            "Name=shard Count=8 File=/dev/nvidia[1-2]\nName=shard Count=100 File=/dev/nvidia0";
        for (fenced, gres, expected) in [
            ("yes", files.into(), [(2, 8), (1, 8), (0, 9)]),
            ("no", files.into(), [(0, 8), (1, 8), (2, 9)]),
            ("yes", format!("{files}Name=shard Count=3k"), [(2, 1024), (1, 1024), (0, 1024)]),
            ("yes", format!("{files}{uneven}"), [(2, 100), (1, 4), (0, 4)]),
            ("yes", format!("AutoDetect=nvml\n{uneven}"), [(0, 4), (1, 4), (2, 100)]),
            ("yes", "AutoDetect=nvidia".into(), [(2, 8), (1, 8), (0, 9)]),
            (
                "yes",
                format!("NodeName=n2 AutoDetect=off\nAutoDetect=nvml\n{files}"),
                [(2, 8), (1, 8), (0, 9)],
            ),
        ] {
            assert_eq!(layout(fenced, &gres).unwrap(), expected, "{gres}");
        }
    }

    #[test]
    fn a_layout_that_cannot_be_followed_says_why() {
        for (gres, cause) in [
            ("", "gives n2 no GPU"),
            ("Name=gpu File=/dev/nvidia7", "names /dev/nvidia7, and the driver has no such GPU"),
            ("Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap21", "MIG"),
            ("AutoDetect=nvml\nName=shard Count=many", "\"many\" is not a count"),
        ] {
            let error = format!("{:#}", layout("yes", gres).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
