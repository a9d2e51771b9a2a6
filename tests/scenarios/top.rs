//! The live view, on a terminal.

use std::fs::File;
use std::io::{Read, Write};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::tcgetattr;
use nix::unistd::Pid;

use crate::harness::{Node, eventually};

#[test]
fn keys_change_a_share_and_the_terminal_is_put_back() {
    let node = Node::new();
    let _jobs = [node.burn("--name a --share 30%", ""), node.allocator("--name b --share 20%")];
    for is_killed in [false, true] {
        let size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = openpty(&size, None).unwrap();
        fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let (before, master) = (tcgetattr(&pty.slave).unwrap(), File::from(pty.master));
        let mut command = node.command("TERM=xterm NO_COLOR=1 exec setsid --ctty gpoolctl top");
        command.stdin(pty.slave.try_clone().unwrap()).stdout(pty.slave.try_clone().unwrap());
        let mut top = command.spawn().unwrap();
        let press = |keys: &str, words: &str| {
            (&master).write_all(keys.as_bytes()).unwrap();
            let mut shown = Vec::new();
            let look = || {
                let _ = (&master).read_to_end(&mut shown);
                String::from_utf8_lossy(&shown).into_owned()
            };
            assert!(!eventually(look, |shown| shown.contains(words)).contains("[38;"));
        };
        press("", "> a ");
        if is_killed {
            kill(Pid::from_raw(top.id() as i32), Signal::SIGTERM).unwrap();
        } else {
            press("+", "a now has a share of 35%");
            press("\x1b[B-", "b now has a share of 15%");
            press("s1/x\x7f8\r", "b now has a share of 12.5%");
            press("s150\r", "more than the whole GPU");
            press("p", "b is paused");
            press("w", "would not help: it is paused");
            press("q", "");
            assert_eq!([&node.job("a")["share"], &node.job("b")["share"]], [0.35, 0.125]);
        }
        assert!(eventually(|| top.try_wait().unwrap(), Option::is_some).unwrap().success());
        assert_eq!(tcgetattr(&pty.slave).unwrap(), before);
        top.wait().unwrap();
    }
    let once = node.run("LC_ALL=C gpoolctl top").quiet();
    assert!(once.is_ascii() && once.contains("paused") && once.contains('W'), "{once}");
}
