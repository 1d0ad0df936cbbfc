//! What a run has cost.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

pub struct Stopwatch {
    started: Instant,
    cpu_before: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { started: Instant::now(), cpu_before: cpu_time() }
    }

    /// The seconds, the CPU seconds and the peak memory in KiB.
    pub fn read(&self) -> String {
        let (time, cpu) = (self.started.elapsed(), cpu_time() - self.cpu_before);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak = peak.trim_end_matches("kB").trim();
        format!("{} {} {peak}", time.as_secs_f64(), cpu.as_secs_f64())
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}
