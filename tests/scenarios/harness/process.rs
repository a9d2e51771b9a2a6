//! Processes that the tests start.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};

use super::eventually;

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// For tools, which may take as long as they like.
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
        Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Its output, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self.stdout
    }

    /// Its output, given that it succeeded and said nothing on standard error.
    #[track_caller]
    pub fn quiet(self) -> String {
        assert_eq!(self.stderr, "", "{}\n{}", self.status, self.stdout);
        self.ok()
    }

    /// It failed, with a message that has these words.
    #[track_caller]
    pub fn refused(self, words: &str) {
        assert!(self.status.code() == Some(1) && self.stderr.contains(words), "{self:?}");
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

/// A process in a group of its own, all of which is killed when this is dropped.
pub struct Running {
    child: Child,
    outputs: [File; 2],
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| {
            let file = tempfile::NamedTempFile::new().unwrap();
            (File::options().append(true).open(&file).unwrap(), file.reopen().unwrap())
        });
        let [(stdout, read_stdout), (stderr, read_stderr)] = outputs;
        command.process_group(0).stdin(Stdio::piped()).stdout(stdout).stderr(stderr);
        Self { child: command.spawn().unwrap(), outputs: [read_stdout, read_stderr] }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Whether a process in the GPU's record is this one, or a live one in its group.
    pub fn owns(&self, process: &simgpu::ProcessRecord) -> bool {
        let group = getpgid(Some(Pid::from_raw(process.pid as i32)));
        process.pid == self.pid() || group.is_ok_and(|group| group.as_raw() as u32 == self.pid())
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn signal_group(&self, signal: Signal) {
        killpg(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn expect_output(&self, words: &str) {
        eventually(|| (self.stdout(), self.stderr()), |(said, _)| said.contains(words));
    }

    pub fn stdout(&self) -> String {
        read(&self.outputs[0])
    }

    pub fn stderr(&self) -> String {
        read(&self.outputs[1])
    }

    /// Sends a line, and waits for the one that answers it.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        let before = self.stdout().len();
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let look = || (self.stdout().split_off(before), self.stderr());
        eventually(look, |(answer, _)| answer.ends_with('\n')).0.trim().into()
    }

    #[track_caller]
    pub fn assert_untroubled(&mut self) {
        assert_eq!((self.child.try_wait().unwrap(), &*self.stderr()), (None, ""));
    }

    /// Closes its input, and waits for it to end.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        drop(self.child.stdin.take());
        let look = || (self.child.try_wait().unwrap(), read(&self.outputs[1]));
        let (status, stderr) = eventually(look, |(status, _)| status.is_some());
        Finished { status: status.unwrap(), stdout: self.stdout(), stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once it has been reaped, its number may be another's.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

fn read(mut file: &File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into()
}
