//! Runs a command as root on the board itself, free of the restrictions on the agent's unit.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use anyhow::Context;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

/// The agent's own variables are not passed on, because they may hold a join token.
const VARIABLES: [(&str, &str); 3] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("HOME", "/root"),
    ("TERM", "xterm-256color"),
];

/// A running command. Dropping it ends the command, and the processes that the command started.
pub struct HostProcess {
    pub child: Child,
    /// The transient systemd unit in which the command runs.
    unit: Option<String>,
    terminal: Option<OwnedFd>,
}

pub struct Channels {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    /// It is empty with a terminal, which has only one output.
    pub errors: Box<dyn AsyncRead + Send + Unpin>,
}

/// Wraps the command so that it runs in the unit, if there is one, and controls its terminal.
fn wrap(command: &[String], unit: Option<&str>, tty: bool) -> Vec<String> {
    let mut words = if tty { vec!["setsid".into(), "-c".into()] } else { Vec::new() };
    let Some(unit) = unit else { return [&words, command].concat() };
    let mode = if tty { "--pty" } else { "--pipe" };
    let flags = ["systemd-run", "--quiet", "--wait", "--collect", "--description=Drupe", mode];
    words.extend(flags.map(String::from));
    words.extend(VARIABLES.iter().map(|(name, value)| format!("--setenv={name}={value}")));
    words.extend([format!("--unit={unit}"), "--".into()]);
    // systemd would replace variables in the words.
    words.extend(command.iter().map(|word| word.replace('$', "$$")));
    words
}

impl HostProcess {
    pub fn start(command: &[String], tty: bool) -> anyhow::Result<Self> {
        let unit = std::env::var_os("NOTIFY_SOCKET")
            .map(|_| format!("drupe-command-{:08x}", fastrand::u32(..)));
        let words = wrap(command, unit.as_deref(), tty);
        let (program, arguments) = words.split_first().context("the command is empty")?;
        let (mut command, mut terminal) = (Command::new(program), None);
        command.args(arguments).env_clear().envs(VARIABLES).current_dir("/");
        if tty {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let ours = terminal.insert(openpt(flags).context("cannot open a terminal")?);
            unlockpt(&*ours)?;
            fcntl_setfl(&*ours, OFlags::NONBLOCK)?;
            let theirs = ioctl_tiocgptpeer(&*ours, flags)?;
            command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        } else {
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            command.process_group(0);
        }
        let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        Ok(Self { child, unit, terminal })
    }

    /// Takes the command's input and outputs. This works once.
    pub fn channels(&mut self) -> anyhow::Result<Channels> {
        if let Some(terminal) = &self.terminal {
            return Ok(Channels {
                input: Box::new(pipe::Sender::from_owned_fd_unchecked(terminal.try_clone()?)?),
                output: Box::new(pipe::Receiver::from_owned_fd_unchecked(terminal.try_clone()?)?),
                errors: Box::new(tokio::io::empty()),
            });
        }
        let Child { stdin, stdout, stderr, .. } = &mut self.child;
        let pipes = stdin.take().zip(stdout.take()).zip(stderr.take());
        let ((input, output), errors) = pipes.context("the command has no pipes")?;
        Ok(Channels { input: Box::new(input), output: Box::new(output), errors: Box::new(errors) })
    }

    pub fn resize(&self, width: u16, height: u16) {
        let size = Winsize { ws_col: width, ws_row: height, ws_xpixel: 0, ws_ypixel: 0 };
        self.terminal.iter().for_each(|terminal| _ = tcsetwinsize(terminal, size));
    }

    /// Waits for the command. As in a shell, one that a signal ended has 128 plus that signal.
    pub async fn exit_code(&mut self) -> io::Result<i32> {
        let status = self.child.wait().await?;
        Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
    }
}

impl Drop for HostProcess {
    fn drop(&mut self) {
        // A child that has been waited for has no id, so this cannot reach another process.
        let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) else {
            return;
        };
        // A shell passes a hang-up on to its jobs, which are in other groups.
        let signal = if self.terminal.is_some() { Signal::HUP } else { Signal::KILL };
        _ = kill_process_group(group, signal);
        if let Some(unit) = &self.unit {
            let mut stop = Command::new("systemctl");
            stop.args(["stop", "--no-block", unit]).env_remove("NOTIFY_SOCKET");
            _ = stop.stderr(Stdio::null()).spawn();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systemd_gets_the_commands_words_after_its_own_flags_with_no_variable_to_replace() {
        let command = ["sh", "-c", "echo ${A} $B"].map(String::from);
        assert_eq!(wrap(&command, None, false), command);
        let line = wrap(&command, Some("one"), true).join(" ");
        assert!(line.starts_with("setsid -c systemd-run "), "{line}");
        assert!(line.ends_with(" --unit=one -- sh -c echo $${A} $$B"), "{line}");
    }
}
