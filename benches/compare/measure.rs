//! The time and memory of one run.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::support::memory_of;

#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub seconds: f64,
    pub peak_bytes: Option<u64>,
}

/// Times work in this process, or a wait for another.
pub fn time(work: impl FnOnce()) -> Sample {
    let started = Instant::now();
    work();
    Sample { seconds: started.elapsed().as_secs_f64(), peak_bytes: None }
}

/// Times a program, which must succeed, from start to exit. Also returns its standard output.
pub fn process(command: &mut Command) -> (Sample, String) {
    let started = Instant::now();
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let pid = child.id();
    let (running, ended) = mpsc::channel::<()>();
    let watcher = std::thread::spawn(move || {
        let mut peak = None;
        while ended.recv_timeout(Duration::from_millis(10)) == Err(mpsc::RecvTimeoutError::Timeout) {
            peak = peak.max(memory_of(pid, "VmHWM"));
        }
        peak
    });
    let output = child.wait_with_output().unwrap();
    let seconds = started.elapsed().as_secs_f64();
    drop(running);
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    (Sample { seconds, peak_bytes: watcher.join().unwrap() }, stdout)
}

/// Times a shell pipeline, every part of which must succeed.
pub fn pipeline(script: &str) -> Sample {
    process(Command::new("bash").args(["-o", "pipefail", "-c", script])).0
}
