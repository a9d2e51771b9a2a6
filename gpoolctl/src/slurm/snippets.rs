//! What a site must add to its Slurm files for this node, given what they hold already.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use gpool_api::quantity::Share;
use gpool_config::Config;
use gpool_wire::size::Bytes;
use serde::Serialize;

use super::conf::{self, Cluster};
use super::{hostlist, layout};
use crate::installation;
use crate::local::Gpu;

/// Each key of slurm.conf, and what `slurm/hook` calls it.
pub const HOOKS: [(&str, &str); 3] =
    [("Prolog", "prolog"), ("TaskProlog", "task-prolog"), ("Epilog", "epilog")];

/// Each key of slurm.conf, its script's name, and the functions that Slurm needs such a script to have.
pub const FILTERS: [(&str, &str, &[&str]); 2] = [
    ("JobSubmitPlugins", "job_submit", &["slurm_job_submit", "slurm_job_modify"]),
    (
        "CliFilterPlugins",
        "cli_filter",
        &["slurm_cli_setup_defaults", "slurm_cli_pre_submit", "slurm_cli_post_submit"],
    ),
];

/// A job inherits its submitter's variables, and Apptainer fails if a library that they list is absent.
/// So this is in the site's own TaskProlog, which also runs on the nodes that do not have gpool.
const FORGET_SUBMITTER: &str = r"env | sed -nE '/^(LD_PRELOAD|APPTAINER\w+)=.*gpool/{s#[^=,:]*/(libgpool\.so|gpoold\.sock)[,:]?##g;s/[,:]$//;s/^/export /p}' || true";

const USUAL_SHARDS: u64 = 100;

#[derive(Debug, Serialize)]
pub struct Snippet {
    pub file: PathBuf,
    pub action: Action,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    CreateExecutable,
    /// After the `#!` line, since the script may exit anywhere below.
    InsertAtTop,
    /// At the end, but before a `return` that ends a Lua file.
    Append,
    /// In place of the line that has the same key, if there is one.
    Set,
    /// In place of the same key in the node's line.
    SetForNode,
    /// On each of the node's `Name=shard` lines that lacks the key.
    AddToShards,
    /// In place of the lines that gpool printed before.
    Replace,
}

pub struct Wish {
    /// For each GPU that has none yet.
    pub shards: Option<u64>,
    /// Partitions, and the slice that a job gets in each.
    pub shared: Vec<(String, Share)>,
}

/// Nothing, once all is in place.
pub fn missing(
    cluster: &Cluster,
    gpus: &[Gpu],
    config: &Config,
    wish: &Wish,
) -> anyhow::Result<Vec<Snippet>> {
    let mut plan = Plan { cluster, snippets: Vec::new() };
    let shards = plan.shards(gpus, wish.shards)?;
    HOOKS.into_iter().for_each(|(key, hook)| plan.hook(key, hook));
    if !wish.shared.is_empty() {
        let row = |(name, slice): &(String, Share)| plan.partition(name, *slice, &shards, config);
        let table = wish.shared.iter().map(row).collect::<anyhow::Result<String>>()?;
        FILTERS
            .into_iter()
            .for_each(|(key, script, functions)| plan.filter(key, script, functions, &table));
    }
    let mut snippets = plan.snippets;
    // slurm.conf last, so that it never names a file that is not there yet.
    snippets
        .sort_by_key(|it| (it.file.extension().is_some_and(|it| it == "conf"), it.file.clone()));
    Ok(snippets)
}

pub fn installed(name: &str) -> PathBuf {
    let folder = installation::library_folder();
    folder.unwrap_or(Path::new(installation::PACKAGED).join("lib/gpool")).join("slurm").join(name)
}

/// The site's scripts for a key of slurm.conf.
pub fn scripts(cluster: &Cluster, key: &str) -> Vec<PathBuf> {
    cluster.slurm.setting(key).flat_map(|(_, pattern)| conf::matching(Path::new(pattern))).collect()
}

/// Whether a script calls gpool's hook before it can have ended.
pub fn calls(script: &Path, hook: &str) -> bool {
    let (text, call) =
        (read(script).unwrap_or_default(), format!("{} {hook}", installed("hook").display()));
    let is_end = |line: &&str| line.starts_with("exit") || line.starts_with("exec /");
    text.lines()
        .take_while(|line| !is_end(line))
        .any(|line| line.split('#').next().is_some_and(|it| it.contains(&call)))
}

/// The rows of the table that a Lua script gives to `gpool.lua`.
pub fn table_in(script: &Path) -> Option<String> {
    let text = read(script)?;
    let mut lines = text.lines().skip_while(|line| !line.starts_with("if found then gpool."));
    lines.next()?;
    Some(
        lines
            .take_while(|line| !line.starts_with('}'))
            .map(|line| format!("{}\n", line.trim_end()))
            .collect(),
    )
}

fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}

fn is_shell(script: &Path) -> bool {
    let text = read(script).unwrap_or_default();
    let words = text
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("#!"))
        .unwrap_or_default()
        .split([' ', '/']);
    words.into_iter().any(|word| ["sh", "bash", "dash", "ksh", "zsh"].contains(&word))
}

struct Plan<'a> {
    cluster: &'a Cluster,
    snippets: Vec<Snippet>,
}

impl Plan<'_> {
    fn add(&mut self, file: &Path, action: Action, text: String) {
        self.snippets.push(Snippet { file: file.into(), action, text });
    }

    fn set(&mut self, key: &str, value: &str) {
        let cluster = self.cluster;
        let file =
            cluster.slurm.setting(key).next_back().map_or(&cluster.path, |(line, _)| &line.file);
        self.add(file, Action::Set, format!("{key}={value}"));
    }

    /// Adds items to one of slurm.conf's lists.
    fn list(&mut self, key: &str, items: &[&str]) {
        let slurm = &self.cluster.slurm;
        let new: Vec<_> = items.iter().copied().filter(|item| !slurm.lists(key, item)).collect();
        if !new.is_empty() {
            self.set(key, &slurm.get(key).into_iter().chain(new).collect::<Vec<_>>().join(","));
        }
    }

    /// Gives each GPU that is to have shards, and how many.
    fn shards<'a>(
        &mut self,
        gpus: &'a [Gpu],
        wanted: Option<u64>,
    ) -> anyhow::Result<Vec<layout::Seat<'a>>> {
        let (cluster, node) = (self.cluster, &self.cluster.node);
        let line = cluster.node_line();
        let line = line.with_context(|| {
            format!("{} has no node {node}. Name this one with --node", cluster.path.display())
        })?;
        let mut seats = layout::of(cluster, gpus)?;
        if seats.iter().any(|seat| seat.shards > 0) {
            seats.retain(|seat| seat.shards > 0);
            ensure!(
                seats.iter().all(|seat| wanted.is_none_or(|wanted| wanted == seat.shards)),
                "{node} has shards already, in another number. Leave --shards out, or take them out of \
                 gres.conf and slurm.conf first"
            );
        } else {
            seats.iter_mut().for_each(|seat| seat.shards = wanted.unwrap_or(USUAL_SHARDS));
        }
        // With no count in gres.conf, Slurm spreads these evenly over the node's GPUs.
        if layout::on_node(cluster, "shard")? == 0 || layout::lacks_types(cluster)? {
            let total: u64 = seats.iter().map(|seat| seat.shards).sum();
            let is_even = seats.iter().all(|seat| seat.shards * seats.len() as u64 == total);
            let shards = match &layout::by_type(cluster, "gpu")?[..] {
                [] => vec![format!("gpu:{},shard:{total}", seats.len())],
                [(kind, _)] => vec![format!("shard:{kind}{total}")],
                kinds if is_even && layout::on_node(cluster, "gpu")? == seats.len() as u64 => kinds
                    .iter()
                    .map(|(kind, gpus)| format!("shard:{kind}{}", gpus * seats[0].shards))
                    .collect(),
                _ => bail!(
                    "the GPUs of {node} differ in type and in shards. Add shard:TYPE:COUNT for each type to its Gres in slurm.conf"
                ),
            };
            let others = hostlist::split(line.get("Gres").unwrap_or_default())
                .filter(|it| !it.starts_with("shard:"));
            let gres: Vec<_> = others.map(String::from).chain(shards).collect();
            self.add(&line.file, Action::SetForNode, format!("Gres={}", gres.join(",")));
        }
        if let Some(line) = layout::untyped_line(cluster)? {
            let [(kind, _)] = &layout::by_type(cluster, "gpu")?[..] else {
                bail!(
                    "the GPUs of {node} differ in type. Give each Name=shard line in {} the Type of its GPUs",
                    line.file.display()
                );
            };
            self.add(
                &line.file,
                Action::AddToShards,
                format!("Type={}", kind.trim_end_matches(':')),
            );
        }
        self.list("GresTypes", &["gpu", "shard"]);
        if cluster.slurm.get("SelectType").is_some()
            && !cluster.slurm.lists("SelectType", "cons_tres")
        {
            self.set("SelectType", "select/cons_tres");
        }
        if cluster.slurm.lists("AccountingStorageType", "slurmdbd") {
            self.list("AccountingStorageTRES", &["gres/gpu", "gres/shard"]);
        }
        Ok(seats)
    }

    /// The site's script calls gpool's, and not the other way, so that removing gpool drains no node.
    fn hook(&mut self, key: &str, hook: &str) {
        let (cluster, call) =
            (self.cluster, format!("{} {hook} || true", installed("hook").display()));
        let call = if key == "TaskProlog" { format!("{FORGET_SUBMITTER}\n{call}") } else { call };
        let scripts = scripts(cluster, key);
        if scripts.iter().any(|script| calls(script, hook)) {
            return;
        }
        let script = format!("#!/bin/sh\n{call}");
        let own = cluster.beside(&format!("gpool-{hook}"));
        match cluster.slurm.get(key) {
            Some(pattern) if pattern.contains('*') => self.add(
                Path::new(&pattern.replace('*', "00-gpool")),
                Action::CreateExecutable,
                script,
            ),
            Some(theirs) if is_shell(Path::new(theirs)) => {
                self.add(Path::new(theirs), Action::InsertAtTop, call)
            }
            theirs => {
                let quoted = theirs.and_then(|path| shlex::try_quote(path).ok());
                let then = quoted.map(|path| format!("\nexec {path} \"$@\"")).unwrap_or_default();
                self.add(&own, Action::CreateExecutable, script + &then);
                self.set(key, &own.display().to_string());
            }
        }
    }

    /// Gives the partition's row in the table for `gpool.lua`.
    fn partition(
        &mut self,
        name: &str,
        slice: Share,
        seats: &[layout::Seat<'_>],
        config: &Config,
    ) -> anyhow::Result<String> {
        let cluster = self.cluster;
        let of = seats.first().map_or(0, |seat| seat.shards);
        ensure!(
            seats.iter().all(|seat| seat.shards == of),
            "the GPUs of {} have different numbers of shards, so no one number is {slice} of each",
            cluster.node
        );
        // A third is a hair under, as a share, and is still one shard of three.
        let shards = (slice.fraction() * of as f64 + 0.01) as u64;
        for seat in seats {
            let usable = seat.gpu.usable(config);
            let (memory, context) = (usable / of * shards, config.memory.context.bytes(usable));
            ensure!(
                memory >= context,
                "{slice} of GPU {} is {shards} of {of} shards, or {}, and a CUDA context needs about {}. \
                 Choose a larger slice",
                seat.gpu.index,
                Bytes(memory),
                Bytes(context)
            );
        }
        let line = cluster.partition(name);
        if line.is_none() {
            self.add(
                &cluster.path,
                Action::Append,
                format!("PartitionName={name} Nodes={}", cluster.node),
            );
        }
        let is_default = line.is_some_and(|line| line.get("Default").is_some_and(conf::is_yes));
        let default = if is_default { ", default = true" } else { "" };
        Ok(format!("  [\"{name}\"] = {{ shards = {shards}, of = {of}{default} }},\n"))
    }

    fn filter(&mut self, key: &str, script: &str, functions: &[&str], table: &str) {
        self.list(key, &["lua"]);
        let file = self.cluster.beside(&format!("{script}.lua"));
        let load =
            format!("local found, gpool = pcall(dofile, \"{}\")", installed("gpool.lua").display());
        let text = format!("{load}\nif found then gpool.{script}({{\n{table}}}) end");
        match table_in(&file) {
            Some(present) if present == table => {}
            Some(_) => self.add(&file, Action::Replace, text),
            None if file.exists() => self.add(&file, Action::Append, text),
            None => {
                let empty = functions
                    .iter()
                    .map(|name| format!("function {name}() return slurm.SUCCESS end\n"));
                self.add(&file, Action::Create, empty.chain([text]).collect());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::conf::tests::cluster;
    use super::super::layout::tests::gpus;
    use super::*;

    fn plan(slurm: &str, more: &[(&str, &str)], slice: &str) -> anyhow::Result<Vec<String>> {
        let slurm = format!("NodeName=n2 Gres=gpu:a:2,gpu:b:1\nGresTypes=gpu\n{slurm}");
        let (folder, cluster) =
            cluster(&[&[("slurm.conf", &*slurm), ("gres.conf", "AutoDetect=nvml")], more].concat());
        let wish = Wish {
            shards: Some(12),
            shared: slice.parse().map(|it| ("p".into(), it)).into_iter().collect(),
        };
        let shown = |Snippet { file, action, text }| {
            let shown = format!("{} {action:?} {text}", file.display());
            shown
                .replace(&format!("{}/", folder.path().display()), "")
                .replace(&installed("").display().to_string(), "")
        };
        Ok(missing(&cluster, &gpus(), &Config::default(), &wish)?.into_iter().map(shown).collect())
    }

    #[test]
    fn each_kind_of_hook_keeps_running() {
        let slurm = "Prolog=$HERE/prolog.d/*.sh\nEpilog=$HERE/e\nTaskProlog=$HERE/t";
        let scripts = [("e", "#!/usr/bin/env python3\n"), ("t", "#!/bin/bash -e\nexit 0\n")];
        let expected = [
            "gpool-epilog CreateExecutable #!/bin/sh\nhook epilog || true\nexec e \"$@\"",
            "prolog.d/00-gpool.sh CreateExecutable #!/bin/sh\nhook prolog || true",
            &format!("t InsertAtTop {FORGET_SUBMITTER}\nhook task-prolog || true"),
            "slurm.conf SetForNode Gres=gpu:a:2,gpu:b:1,shard:a:24,shard:b:12",
            "slurm.conf Set GresTypes=gpu,shard",
            "slurm.conf Set Epilog=gpool-epilog",
        ];
        assert_eq!(plan(slurm, &scripts, "").unwrap(), expected);
    }

    #[test]
    fn a_slice_is_whole_shards_with_room_for_a_context() {
        let snippets = plan("PartitionName=p Default=YES\nJobSubmitPlugins=throttle", &[], "1/3")
            .unwrap()
            .join("\n");
        assert!(
            snippets.contains(r#"["p"] = { shards = 4, of = 12, default = true },"#),
            "{snippets}"
        );
        assert!(
            snippets.contains("Set JobSubmitPlugins=throttle,lua")
                && snippets.contains("Set Prolog=gpool-prolog")
        );
        assert!(plan("", &[], "5%").unwrap_err().to_string().contains("0 of 12 shards"));
    }
}
