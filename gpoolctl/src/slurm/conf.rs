//! Slurm's config files, as they apply to one node.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, ensure};

use super::{hostlist, variable};

/// Where packages put it, and where a node without one keeps the controller's copy.
const USUAL: [&str; 4] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];

/// The `Key=value` pairs of one line.
#[derive(Clone, Debug, Default)]
pub struct Line {
    pub file: PathBuf,
    pairs: Vec<(String, String)>,
}

/// A file's lines, and those of the files that it includes.
#[derive(Default)]
pub struct Conf(pub Vec<Line>);

pub struct Cluster {
    pub path: PathBuf,
    pub node: String,
    pub slurm: Conf,
    pub gres: Conf,
    pub cgroup: Conf,
}

impl Line {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs.iter().rfind(|(it, _)| it.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }

    /// The value, if the line starts with this key.
    fn leading(&self, key: &str) -> Option<&str> {
        self.pairs.first().filter(|(it, _)| it.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }
}

impl Conf {
    /// A file that is not there is empty.
    fn read(path: &Path, cluster: &str) -> anyhow::Result<Self> {
        let mut conf = Self::default();
        match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            _ => conf.include(path, cluster, 0)?,
        }
        Ok(conf)
    }

    fn include(&mut self, path: &Path, cluster: &str, depth: usize) -> anyhow::Result<()> {
        ensure!(depth < 16, "{} includes itself", path.display());
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        for line in logical_lines(&String::from_utf8_lossy(&bytes)) {
            match line.trim().split_once(char::is_whitespace) {
                Some((word, named)) if word.eq_ignore_ascii_case("include") => {
                    let named =
                        named.trim().replace("%c", self.get("ClusterName").unwrap_or(cluster));
                    for file in matching(&path.with_file_name("").join(named)) {
                        self.include(&file, cluster, depth + 1)?;
                    }
                }
                _ => self.0.push(Line { file: path.into(), pairs: pairs(&line) }),
            }
        }
        Ok(())
    }

    /// The lines that set a key for the whole cluster.
    pub fn setting<'a>(
        &'a self,
        key: &'a str,
    ) -> impl DoubleEndedIterator<Item = (&'a Line, &'a str)> {
        let is_record =
            |line: &&Line| line.leading("NodeName").or(line.leading("PartitionName")).is_some();
        self.0
            .iter()
            .filter(move |line| !is_record(line))
            .filter_map(move |line| Some((line, line.get(key)?)))
    }

    pub fn get<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.setting(key).next_back().map(|(_, value)| value)
    }

    /// Whether a list has this item, with or without its kind in front.
    pub fn lists(&self, key: &str, item: &str) -> bool {
        let is_it = |it: &str| it == item || it.split_once('/').is_some_and(|(_, it)| it == item);
        self.get(key).is_some_and(|list| list.split(',').any(is_it))
    }

    /// The lines that start with `NodeName` or `PartitionName`, each with the defaults set before it.
    pub fn records(&self, kind: &str) -> Vec<Line> {
        let (mut defaults, mut records) = (Vec::new(), Vec::new());
        for line in &self.0 {
            match line.leading(kind) {
                Some(name) if name.eq_ignore_ascii_case("default") => {
                    defaults.extend(line.pairs.clone())
                }
                Some(_) => records
                    .push(Line { pairs: [&defaults[..], &line.pairs].concat(), ..line.clone() }),
                None => {}
            }
        }
        records
    }
}

impl Cluster {
    /// The slurm.conf that Slurm's commands would read.
    pub fn find() -> Option<PathBuf> {
        let usual = || USUAL.iter().map(PathBuf::from).find(|path| path.exists());
        variable("SLURM_CONF").map(PathBuf::from).or_else(usual)
    }

    /// By default the node is the one with this machine's name.
    pub fn read(path: &Path, node: Option<String>) -> anyhow::Result<Self> {
        let mut slurm = Conf::default();
        slurm.include(path, "", 0)?;
        let beside =
            |name| Conf::read(&path.with_file_name(name), slurm.get("ClusterName").unwrap_or(""));
        let (gres, cgroup) = (beside("gres.conf")?, beside("cgroup.conf")?);
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let node = node.unwrap_or_else(|| node_at(&slurm, &host));
        Ok(Self { path: path.into(), node, slurm, gres, cgroup })
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.path.with_file_name(name)
    }

    pub fn node_line(&self) -> Option<Line> {
        self.slurm.records("NodeName").into_iter().find(|line| self.is_for_node(line))
    }

    pub fn is_for_node(&self, line: &Line) -> bool {
        line.get("NodeName").is_none_or(|nodes| hostlist::contains(nodes, &self.node))
    }

    pub fn partition(&self, name: &str) -> Option<Line> {
        self.slurm
            .records("PartitionName")
            .into_iter()
            .find(|line| line.get("PartitionName") == Some(name))
    }

    /// Whether a job can open only its own GPUs.
    pub fn constrains_devices(&self) -> bool {
        self.slurm.lists("TaskPlugin", "cgroup")
            && self.cgroup.get("ConstrainDevices").is_some_and(is_yes)
    }
}

pub fn is_yes(value: &str) -> bool {
    ["yes", "up", "true", "1"].iter().any(|yes| value.eq_ignore_ascii_case(yes))
}

/// The files that a path names, where its last part may have one `*`.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    let Some((head, tail)) = name.split_once('*') else { return vec![pattern.into()] };
    let fits = |name: &str| {
        !name.starts_with('.') && name.strip_prefix(head).is_some_and(|rest| rest.ends_with(tail))
    };
    let entries = fs::read_dir(pattern.with_file_name("")).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.filter(|it| fits(&it.file_name().to_string_lossy())).map(|it| it.path()).collect();
    files.sort();
    files
}

fn node_at(slurm: &Conf, host: &str) -> String {
    let short = host.split('.').next().unwrap_or(host);
    let in_line = |line: &Line| {
        let names = hostlist::expand(line.get("NodeName")?).ok()?;
        let hosts =
            line.get("NodeHostname").map_or(Some(names.clone()), |it| hostlist::expand(it).ok())?;
        names.into_iter().zip(hosts).find(|(_, it)| it == host || it == short).map(|(name, _)| name)
    };
    slurm.records("NodeName").iter().find_map(in_line).unwrap_or(short.into())
}

/// Without comments, and with continued lines joined.
fn logical_lines(text: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for line in text.trim_start_matches('\u{feff}').lines() {
        let comment = line.match_indices('#').find(|(at, _)| !line[..*at].ends_with('\\'));
        let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_end().replace("\\#", "#");
        let last = lines.last_mut().expect("never empty");
        last.push_str(line.strip_suffix('\\').unwrap_or(&line));
        if !line.ends_with('\\') {
            lines.push(String::new());
        }
    }
    lines
}

fn pairs(mut line: &str) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    while let Some((key, rest)) = line.split_once('=') {
        let rest = rest.trim_start();
        let (value, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        pairs.push((key.trim().into(), value.into()));
        line = after;
    }
    pairs
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The node `n2`, of a cluster with these files.
    pub fn cluster(files: &[(&str, &str)]) -> (tempfile::TempDir, Cluster) {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.replace("$HERE", folder.path().to_str().unwrap())).unwrap();
        }
        let cluster = Cluster::read(&folder.path().join("slurm.conf"), Some("n2".into())).unwrap();
        (folder, cluster)
    }

    #[test]
    fn files_are_read_as_slurm_reads_them() {
        let main = "\u{feff}ClusterName=c\r\n#Prolog=/no\r\nprolog = \"/a b\" # why\r\nInclude %c.d/*.conf\r\n";
        let nodes = "NodeName=DEFAULT Gres=gpu:4\nNodeName=n[1-2] \\\n  NodeHostname=h[7-8]\nNodeName=m Gres=gpu:1";
        let (_folder, cluster) =
            cluster(&[("slurm.conf", main), ("c.d/nodes.conf", nodes), ("c.d/old", "Prolog=/no")]);
        assert_eq!(cluster.slurm.get("Prolog"), Some("/a b"));
        assert_eq!(
            (cluster.node_line().unwrap().get("gres"), cluster.slurm.get("Gres")),
            (Some("gpu:4"), None)
        );
        assert_eq!(node_at(&cluster.slurm, "h8.campus"), "n2");
    }
}
