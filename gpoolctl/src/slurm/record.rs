//! A job's record, as `scontrol --details show job` prints it.
//!
//! A job's name comes before the fields that matter and its comment after them, and users can put any
//! text in both, line breaks included. So scontrol is told to print a random word for each time, and
//! fields are found by their place beside the line that has that word.

use anyhow::{Context, bail, ensure};

use super::hostlist;

#[derive(Debug, PartialEq)]
pub struct Record {
    /// As squeue shows it.
    pub id: String,
    pub state: String,
    pub account: Option<String>,
    /// More than one only if some are forged.
    pub qos: Vec<String>,
    pub partition: Option<String>,
    /// What it has on the node that was asked about, or `None` if it is not there.
    pub gpus: Option<Vec<Given>>,
    /// A batch job's file.
    pub stderr: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Given {
    /// Slurm's index for the GPU.
    pub index: usize,
    /// `None` for all of it.
    pub shards: Option<u64>,
    /// How many shards the GPU has, which Slurm says from 23.11.
    pub of: Option<u64>,
}

impl Record {
    /// Asked about an array's own number, scontrol prints every task, and one task's text can pass for
    /// the start of another's record. So where there is a choice, the job gets the least.
    pub fn parse(text: &str, job: u32, node: &str, word: &str) -> anyhow::Result<Self> {
        let lines: Vec<_> = text.lines().collect();
        let heads = (0..lines.len()).filter(|at| lines[*at].starts_with(&format!("JobId={job} ")));
        let size = |record: &anyhow::Result<Self>| {
            let gpus = record.as_ref().ok().and_then(|record| record.gpus.as_ref());
            let shards = |it: &Given| it.shards.unwrap_or(u32::MAX.into());
            gpus.filter(|gpus| !gpus.is_empty())
                .map_or(u64::MAX, |gpus| gpus.iter().map(shards).sum())
        };
        let records = heads.map(|head| Self::at_start(&lines[head..], job, node, word));
        records.min_by_key(size).context("scontrol did not print the job")?
    }

    fn at_start(lines: &[&str], job: u32, node: &str, word: &str) -> anyhow::Result<Self> {
        let is_anchor = |line: &&str| line.trim_start().starts_with(&format!("SubmitTime={word}"));
        let anchor = lines.iter().position(is_anchor).context("scontrol printed no SubmitTime")?;
        let (before, after) = lines.split_at(anchor);

        let ids = lines[0].split(" JobName=").next().unwrap_or_default();
        let id = match (field(ids, "ArrayJobId"), field(ids, "ArrayTaskId")) {
            (Some(array), Some(task)) if task.parse::<u32>().is_ok() => format!("{array}_{task}"),
            _ => job.to_string(),
        };
        let all = |start, key| starting(before, start).filter_map(move |line| field(line, key));
        let is_batch = all("Requeue=", "BatchFlag").last().is_some_and(|flag| flag != "0");

        let details = after.iter().skip_while(|line| !line.trim_start().starts_with("Socks/Node="));
        let details = details.take_while(|line| !line.trim_start().starts_with("MinCPUsNode="));
        let is_here = |line: &&&str| {
            field(line, "Nodes").is_some_and(|nodes| hostlist::contains(nodes, node))
        };
        let here =
            details.clone().find(is_here).map(|line| field(line, "GRES").unwrap_or_default());
        Ok(Self {
            id,
            state: all("JobState=", "JobState")
                .last()
                .context("scontrol printed no JobState")?
                .into(),
            account: all("Priority=", "Account").last().map(String::from),
            qos: all("Priority=", "QOS").map(String::from).collect(),
            partition: starting(after, "Partition=")
                .next()
                .and_then(|it| field(it, "Partition"))
                .map(String::from),
            gpus: here.map(gpus).transpose()?,
            stderr: is_batch.then(|| stderr(after)).flatten(),
        })
    }
}

fn starting<'a>(lines: &'a [&str], start: &'a str) -> impl Iterator<Item = &'a str> {
    lines.iter().map(|line| line.trim_start()).filter(move |line| line.starts_with(start))
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let value = line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
    value.filter(|value| *value != "(null)")
}

/// Newer releases leave `StdErr` empty when it goes with `StdOut`.
fn stderr(lines: &[&str]) -> Option<String> {
    let path = |key| starting(lines, key).next()?.strip_prefix(key).filter(|path| !path.is_empty());
    path("StdErr=").or_else(|| path("StdOut=")).map(String::from)
}

/// Reads `gpu:a100:2(IDX:0,3)`, `shard:30(IDX:1)` and `shard:30(0/100,30/100)`.
fn gpus(gres: &str) -> anyhow::Result<Vec<Given>> {
    let mut given = Vec::new();
    for item in
        hostlist::split(gres).filter(|it| it.starts_with("gpu:") || it.starts_with("shard:"))
    {
        let mut read = || {
            let (head, detail) =
                item.strip_suffix(')').and_then(|it| it.rsplit_once('(')).context("no (…)")?;
            let count: u64 = head.rsplit(':').next().unwrap_or_default().parse()?;
            match (head.starts_with("shard"), detail.strip_prefix("IDX:")) {
                (_, Some("")) => {}
                (is_shard, Some(ranges)) => {
                    let indices = hostlist::expand(&format!("[{ranges}]"))?;
                    ensure!(
                        !is_shard || indices.len() == 1,
                        "it does not say how many are on each GPU"
                    );
                    for index in indices {
                        given.push(Given {
                            index: index.parse()?,
                            shards: is_shard.then_some(count),
                            of: None,
                        });
                    }
                }
                (true, None) => {
                    for (index, part) in detail.split(',').enumerate() {
                        let (shards, of) = part.split_once('/').context("no /")?;
                        let (shards, of) = (shards.parse()?, Some(of.parse()?));
                        given.extend((shards > 0).then_some(Given {
                            index,
                            shards: Some(shards),
                            of,
                        }));
                    }
                }
                (false, None) => bail!("no IDX"),
            }
            anyhow::Ok(())
        };
        read().with_context(|| format!("scontrol printed GRES={item}, which gpool cannot read"))?;
    }
    Ok(given)
}

#[cfg(test)]
mod tests;
