use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::private_daemon::{self, Environment, Home};
use crate::{args, embedded};

#[derive(clap::Args)]
pub struct Args {
    /// How many GPUs the node has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=i64::from(simgpu::MAX_GPUS)))]
    gpus: u32,
    /// Each GPU's memory
    #[arg(long, value_name = "SIZE", default_value = "16G", value_parser = args::bytes)]
    gpu_memory: u64,
    /// Put the first card in MIG mode, with these instances, such as 3g,2g,1g or 1c.3g,2c.3g
    #[arg(long, value_name = "LAYOUT")]
    mig: Option<simgpu::MigLayout>,
    /// A config file for its daemon
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Start no daemon. Inside, `gpoold` with no arguments starts one
    #[arg(long)]
    no_daemon: bool,
    /// [default: a shell]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    // Blocked from the start, so that no signal can end this process before it has cleaned up.
    use Signal::*;
    let signals = SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]);
    let unblocked = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // Whatever is started inside stays a descendant, and so can be found at the end.
    nix::sys::prctl::set_child_subreaper(true)?;

    let home = Home::new(args.config.as_deref())?;
    let environment = furnish(&home, &args)?;
    let _daemon = if args.no_daemon { None } else { Some(home.start_daemon(&environment)?) };

    if args.command.is_empty() {
        args.command.push(env::var_os("SHELL").unwrap_or_else(|| "sh".into()));
        if io::stdin().is_terminal() {
            eprintln!(
                "This shell has simulated GPUs. Try `gpoolctl run --share 30% -- gpoolctl burn &`, then `gpoolctl status`.\n`exit` leaves, and ends all that was started here."
            );
        }
    }
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).envs(environment);
    // These name the machine's own GPUs.
    command.env_remove("CUDA_VISIBLE_DEVICES").env_remove(gpool_wire::env::MEMORY_LIMITS);
    command.env_remove(gpool_wire::env::REQUEST);
    // SAFETY: between fork and exec it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(unblocked.thread_set_mask()?)) };

    let status = match command.spawn() {
        Ok(child) => supervise(Pid::from_raw(child.id() as i32), &signals),
        Err(error) => Ok(super::cannot_run(&args.command[0], &error)),
    };
    end_descendants();
    status
}

/// Makes the node, and gives the environment that leads to it.
fn furnish(home: &Home, args: &Args) -> anyhow::Result<Environment> {
    let config = simgpu::Config {
        gpus: args.gpus,
        memory_bytes: args.gpu_memory,
        mig: args.mig.unwrap_or_default(),
        ..Default::default()
    };
    let mut environment = home.simulate(&config)?;

    let bin = home.path().join("bin");
    fs::create_dir(&bin)?;
    symlink(env::current_exe()?, bin.join("gpoolctl"))?;
    symlink(private_daemon::gpoold()?, bin.join("gpoold"))?;

    environment.extend([
        ("GPOOL_SANDBOX", home.path().into()),
        ("PATH", embedded::prepended("PATH", &bin)),
    ]);
    Ok(environment)
}

/// Passes signals on to the command until it ends, and gives its status as a shell would.
fn supervise(command: Pid, signals: &SigSet) -> anyhow::Result<ExitCode> {
    let signals = SignalFd::with_flags(signals, SfdFlags::SFD_CLOEXEC)?;
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(pid, status) if pid == command => return Ok((status as u8).into()),
            WaitStatus::Signaled(pid, signal, _) if pid == command => {
                return Ok((128 + signal as u8).into());
            }
            WaitStatus::StillAlive => {}
            _ => continue,
        }
        let Some(info) = signals
            .read_signal()
            .or_else(|error| (error == Errno::EINTR).then_some(None).ok_or(error))?
        else {
            continue;
        };
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        // The terminal sends Ctrl-C and Ctrl-\ to the command as well.
        let typed = info.ssi_code == nix::libc::SI_KERNEL && signal != Signal::SIGHUP;
        if signal != Signal::SIGCHLD && !typed {
            let _ = kill(command, signal);
        }
    }
}

/// Their GPUs are about to vanish. Only children are signalled, because only their pids cannot be
/// reused meanwhile; as each ends, its own children become ours.
fn end_descendants() {
    let start = Instant::now();
    let mut asked = Vec::new();
    while start.elapsed() < Duration::from_secs(10) {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => {}
            Err(Errno::ECHILD) => return,
            _ => continue,
        }
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        let stats = all.filter_map(|process| process.stat().ok());
        for child in stats
            .filter(|stat| stat.ppid == Pid::this().as_raw())
            .map(|stat| Pid::from_raw(stat.pid))
        {
            if start.elapsed() > Duration::from_secs(2) {
                let _ = kill(child, Signal::SIGKILL);
            } else if !asked.contains(&child) {
                let _ = kill(child, Signal::SIGTERM).and_then(|()| kill(child, Signal::SIGCONT));
                asked.push(child);
            }
        }
        thread::sleep(Duration::from_millis(5));
    }
}
