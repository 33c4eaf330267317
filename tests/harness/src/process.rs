//! Runs programs, either to their end or in the background.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{eventually, sandbox};

pub trait Run {
    /// Runs the command, and returns whether it succeeded, its stdout and its stderr.
    fn outcome(&mut self) -> (bool, String, String);

    /// Asserts that the command succeeds, and returns its stdout.
    #[track_caller]
    fn succeeds(&mut self) -> String {
        let (succeeded, stdout, stderr) = self.outcome();
        assert!(succeeded, "a command failed:\n{stdout}{stderr}");
        stdout
    }

    /// Asserts that the command fails, and returns its stderr.
    #[track_caller]
    fn fails(&mut self) -> String {
        let (succeeded, stdout, stderr) = self.outcome();
        assert!(!succeeded, "a command should have failed:\n{stdout}{stderr}");
        stderr
    }
}

impl Run for Command {
    fn outcome(&mut self) -> (bool, String, String) {
        let output = self.output().unwrap_or_else(|error| {
            panic!(
                "cannot run {:?}: {error}; `make test` installs what is needed",
                self.get_program()
            )
        });
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        (output.status.success(), text(&output.stdout), text(&output.stderr))
    }
}

/// Builds a command whose arguments are `words`, split at white space.
pub fn command(program: impl AsRef<std::ffi::OsStr>, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split_whitespace());
    command
}

/// A background process, which is killed when it is dropped. If the test is failing, the end of its
/// log is printed.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(name: &str, command: &mut Command) -> Self {
        let log =
            tempfile::Builder::new().prefix(name).suffix(".log").tempfile_in(sandbox::path(""));
        let (file, log): (File, _) = log.expect("a log file").keep().expect("a log file");
        let stderr = file.try_clone().expect("a second handle");
        let child = command.stdin(Stdio::null()).stdout(file).stderr(stderr).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {name}: {error}")), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into()
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) -> String {
        eventually(|| self.log(), |log| log.contains(part))
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("the daemon is our child");
    }

    /// Sends the signal, and says whether the daemon then ended with success.
    pub fn end(&mut self, signal: Signal) -> bool {
        self.signal(signal);
        self.wait()
    }

    pub fn wait(&mut self) -> bool {
        let status =
            eventually(|| self.child.try_wait().expect("the daemon is our child"), Option::is_some);
        status.is_some_and(|status| status.success())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}

/// Reads a memory figure of a process, in MiB. `field` is one of `/proc/PID/status`, such as `VmRSS`.
pub fn mib(pid: u32, field: &str) -> f64 {
    let kib = sandbox::shell(&format!("awk '/^{field}:/ {{ print $2 }}' /proc/{pid}/status"));
    kib.trim().parse::<f64>().expect("the field is a number") / 1024.0
}

/// Wraps a command so that it reads the time from the file `clock`, and cannot set the machine's clock.
pub fn with_fake_clock(inner: &Command, clock: &str) -> Command {
    let mut outer = command(
        "setpriv",
        "--bounding-set -sys_time --inh-caps -sys_time env FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1",
    );
    outer.arg(format!(
        "LD_PRELOAD={}",
        sandbox::shell("ls /usr/lib/*/faketime/libfaketimeMT.so.1").trim()
    ));
    outer.arg(format!("FAKETIME_TIMESTAMP_FILE={}", sandbox::path(clock).display()));
    under(&mut outer, inner);
    outer
}

/// Appends the program and arguments of `inner` to `outer`, so that `outer` runs it.
pub fn under<'a>(outer: &'a mut Command, inner: &Command) -> &'a mut Command {
    outer.arg(inner.get_program()).args(inner.get_args())
}
