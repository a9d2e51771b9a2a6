//! Which Slurm job a process is in. The kernel says, and the process's environment has no part.

use std::fs;

/// The job's number or, from Slurm 26.05, its SLUID. `pid` is a name in `/proc`.
pub fn job_of(pid: &str) -> Option<String> {
    let cgroups = read(pid, "cgroup")?;
    cgroups.lines().find_map(in_cgroup).map(String::from).or_else(|| by_ancestry(pid))
}

/// Reads one line of `/proc/PID/cgroup`.
fn in_cgroup(line: &str) -> Option<&str> {
    let path = line.splitn(3, ':').nth(2)?;
    // Below `user@UID.service`, a user can name cgroups as they like.
    let names: Vec<_> = path.split('/').take_while(|name| !name.starts_with("user@")).collect();
    (0..names.len()).find_map(|start| match &names[start..] {
        [slurm, uid, job, ..] if slurm.starts_with("slurm") && uid.starts_with("uid_") => {
            job.strip_prefix("job_")
        }
        [scope, job, ..] if scope.ends_with("slurmstepd.scope") => {
            job.strip_prefix("job_").or(is_sluid(job).then_some(job))
        }
        _ => None,
    })
}

fn is_sluid(name: &str) -> bool {
    name.len() == 14
        && name.starts_with('s')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// The job's number, even where there are no cgroups, unless the process has been orphaned. Each step
/// runs under a process of root's, titled `slurmstepd: [JOB.STEP]`.
pub fn by_ancestry(pid: &str) -> Option<String> {
    const DEEPEST: usize = 256;
    let mut pid = pid.to_owned();
    for _ in 0..DEEPEST {
        let status = read(&pid, "status")?;
        let field =
            |name| status.lines().find_map(|line| line.strip_prefix(name)?.split('\t').nth(1));
        if field("Name:") == Some("slurmstepd") && field("Uid:") == Some("0") {
            return in_title(&read(&pid, "cmdline")?).map(String::from);
        }
        pid = field("PPid:")?.into();
    }
    None
}

fn in_title(title: &str) -> Option<&str> {
    Some(title.strip_prefix("slurmstepd: [")?.split_once('.')?.0)
}

fn read(pid: &str, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_releases_cgroups_name_the_job() {
        for (line, job) in [
            ("6:freezer:/slurm_node1/uid_1001/job_3/step_batch", Some("3")),
            ("5:cpu,cpuacct:/slurm/uid_1001/job_3/step_0/task_0", Some("3")),
            ("0::/system.slice/slurmstepd.scope/job_123/step_0/user/task_0", Some("123")),
            ("0::/system.slice/node1_slurmstepd.scope/job_123/step_extern/user", Some("123")),
            (
                "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user",
                Some("sEKNKTV3WPV500"),
            ),
            ("0::/system.slice/slurmstepd.scope/job_1/step_0/slurmstepd.scope/job_2", Some("1")),
            ("0::/system.slice/slurmstepd.scope/system", None),
            ("0::/system.slice/slurmd.service", None),
            ("0::/user.slice/user-7.slice/user@7.service/slurmstepd.scope/job_123", None),
            ("0::/", None),
        ] {
            assert_eq!(in_cgroup(line), job, "{line}");
        }
    }

    #[test]
    fn a_steps_title_names_the_job() {
        assert_eq!(in_title("slurmstepd: [12.batch]\0\0"), Some("12"));
        assert_eq!(in_title("slurmstepd: [12.0 stepmgr]"), Some("12"));
        assert_eq!(in_title("/usr/sbin/slurmstepd\0infinity"), None);
    }
}
