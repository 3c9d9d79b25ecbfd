//! A child process with captured output, killed when it is dropped.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::Pid;
pub use rustix::process::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{wait_for, wait_until};

/// Sends `Signal::STOP`, `CONT`, `KILL`, `TERM` or `HUP` to a process that the test started.
pub fn signal(pid: u32, which: Signal) {
    let pid = Pid::from_raw(pid as i32).expect("a process id");
    rustix::process::kill_process(pid, which).expect("sending a signal");
}

/// A running process's `VmRSS` (now) or `VmHWM` (peak), in bytes.
pub fn memory_of(pid: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<u64>().ok()? * 1024)
}

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_input(command, b"")
    }

    pub fn spawn_with_input(command: &mut Command, input: &[u8]) -> Self {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| NamedTempFile::new().unwrap());
        stdin.write_all(input).unwrap();
        let stream = |file: &NamedTempFile| Stdio::from(file.reopen().unwrap());
        let child = command
            .stdin(stream(&stdin))
            .stdout(stream(&stdout))
            .stderr(stream(&stderr))
            .spawn()
            .unwrap_or_else(|error| {
                panic!(
                    "cannot run {:?}: {error}; scripts/test installs what the tests need",
                    command.get_program()
                )
            });
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        read(&self.stderr)
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        Output { code: status.code().unwrap_or(Output::SIGNALLED), stdout: self.stdout(), stderr: self.log() }
    }

    /// SIGTERM, then waits.
    #[track_caller]
    pub fn terminate(&mut self) -> Output {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// SIGKILL, then waits.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- end of the log of process {}:\n{}",
                self.pid(),
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned()
}

#[derive(Debug, Clone)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The `code` of a process that a signal ended.
    pub const SIGNALLED: i32 = -1;

    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "exit code\n--- stdout:\n{}\n--- stderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.expect_code(0)
    }

    /// Standard output, then standard error.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// The one JSON value on standard output.
    #[track_caller]
    pub fn json(&self) -> Value {
        let mut values = self.json_values();
        assert_eq!(values.len(), 1, "expected one JSON value in {self:?}");
        values.remove(0)
    }

    /// Every JSON value on standard output.
    #[track_caller]
    pub fn json_values(&self) -> Vec<Value> {
        let values: Result<_, _> = serde_json::Deserializer::from_str(&self.stdout).into_iter().collect();
        values.unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}
