//! A machine that runs real Slurm, on two simulated GPUs. It needs root.

use std::fs;

use super::{Machine, eventually, tools};

pub struct Cluster(Machine);

impl std::ops::Deref for Cluster {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.0
    }
}

impl Cluster {
    /// `options` are those of `tests/slurm/up`, and `setup` runs in `/etc/slurm` before Slurm starts.
    pub fn new(options: &str, setup: &str) -> Self {
        let has_v1 = Machine::has_v1();
        let machine = Machine::boot(has_v1.then_some("v1"), 2);
        machine.load_driver();
        machine.install();
        for script in ["up", "adopt"] {
            machine.bring(&tools::workspace().join("tests/slurm").join(script));
        }
        fs::write(machine.share().join("setup"), setup).unwrap();
        let plain = if has_v1 { "" } else { "plain" };
        machine.run(&format!("/share/up {options} {plain} -- '. /share/setup'")).ok();
        Self(machine)
    }

    /// Submits a script, and gives the job's id and what sbatch said. Its output goes to `/share/ID`.
    #[track_caller]
    pub fn submit_telling(&self, user: &str, options: &str, script: &str) -> (String, String) {
        fs::write(self.share().join("script"), format!("#!/bin/bash\nset -eu\n{script}\n"))
            .unwrap();
        let output = if options.contains("--array") { "%A_%a" } else { "%j" };
        let sbatch = self.run_as(
            user,
            &format!("sbatch --parsable --output /share/{output} {options} /share/script"),
        );
        let said = sbatch.stderr.clone();
        (sbatch.ok().trim().into(), said)
    }

    #[track_caller]
    pub fn submit(&self, user: &str, options: &str, script: &str) -> String {
        self.submit_telling(user, options, script).0
    }

    pub fn output(&self, job: &str) -> String {
        fs::read_to_string(self.share().join(job)).unwrap_or_default()
    }

    #[track_caller]
    pub fn expect_output(&self, job: &str, words: &str) -> String {
        eventually(|| self.output(job), |output| output.contains(words))
    }

    /// Waits for a job to end well, Epilog and all, and gives its output.
    #[track_caller]
    pub fn finish(&self, job: &str) -> String {
        let look = || {
            (
                self.run(&format!("squeue --noheader --states all --job {job} --format %T")).stdout,
                self.output(job),
            )
        };
        let (state, output) =
            eventually(look, |(state, _)| ["COMPLETED", "FAILED"].contains(&state.trim()));
        assert_eq!(state.trim(), "COMPLETED", "{output}");
        output
    }

    #[track_caller]
    pub fn cancel_all(&self) {
        self.run("scancel --user user1; scancel --user user2").ok();
        eventually(|| self.run("squeue --noheader").ok(), String::is_empty);
    }

    /// Waits until a job's kernels run, and gives their process.
    #[track_caller]
    pub fn pid_of(&self, job: &str) -> u32 {
        let look = || (self.job(job)["pids"][0].as_u64().map(|pid| pid as u32), self.output(job));
        eventually(look, |(pid, _)| pid.is_some_and(|pid| self.has_run(|it| it.pid == pid)))
            .0
            .unwrap()
    }

    #[track_caller]
    pub fn assert_not_drained(&self) {
        eventually(|| self.run("sinfo --noheader --format %T").ok(), |state| state == "idle\n");
    }
}
