//! A child process that ends with its owner, and what it has printed.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use serde_json::Value;

use crate::daemon::output_of;
use crate::{eventually, wait_until};

/// A killed server refuses, and a paused one never answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Killed,
    Paused,
}

pub const OUTAGES: [Outage; 2] = [Outage::Killed, Outage::Paused];

pub struct Process {
    child: Child,
    /// Whoever has taken over from the child by `upgrade`, until it is seen to end. It writes to the same output.
    successor: Option<Pid>,
    output: Arc<Mutex<String>>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        let output = Arc::<Mutex<String>>::default();
        let streams: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().expect("piped")), Box::new(child.stderr.take().expect("piped"))];
        for stream in streams {
            let output = output.clone();
            thread::spawn(move || {
                BufReader::new(stream).lines().map_while(Result::ok).for_each(|line| *output.lock() += &(line + "\n"))
            });
        }
        Self { child, successor: None, output }
    }

    /// Standard output and standard error together.
    pub fn output(&self) -> String {
        self.output.lock().clone()
    }

    /// Panics if the process ends first.
    pub fn wait_for<T>(&mut self, what: &str, mut check: impl FnMut(&Self) -> Option<T>) -> T {
        eventually(what, || {
            if let Ok(Some(status)) = self.child.try_wait() {
                self.wait();
                panic!("ended with {status} before {what}:\n{}", self.output());
            }
            check(self)
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).expect("the process exists");
    }

    /// Has a server hand over to a new process, which this value stands for from then on. Only the exit status stays
    /// the first one's.
    pub fn upgrade(&mut self) {
        let earlier = self.output.lock().len();
        self.signal(Signal::USR2);
        let is_outcome = |line: &Value| {
            line["message"].as_str().is_some_and(|text| text == "handed over" || text.starts_with("the upgrade failed"))
        };
        let outcome = eventually("the upgrade", || {
            let output = self.output.lock();
            output[earlier..].lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).find(is_outcome)
        });
        self.successor = outcome["successor"].as_i64().and_then(|id| Pid::from_raw(id as i32));
        assert!(self.successor.is_some(), "{outcome}");
    }

    /// Counts what is mapped for writing, used or not. An allocation beyond it aborts the process.
    pub fn limit_memory(&self, bytes: u64) {
        let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
        prlimit(Some(self.id()), Resource::Data, limit).expect("a limit on memory");
    }

    /// No file can then be written past that offset.
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        let inherited = getrlimit(Resource::Fsize);
        let limit = Rlimit { current: bytes.or(inherited.current), maximum: inherited.maximum };
        prlimit(Some(self.id()), Resource::Fsize, limit).expect("a limit on file size");
    }

    /// Returns once every thread has stopped, which `SIGSTOP` alone does not wait for.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        let is_stopped = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("status")).is_ok_and(|status| status.contains("(stopped)"))
        };
        wait_until("the process to pause", || {
            std::fs::read_dir(self.proc_file("task")).expect("its threads").flatten().all(is_stopped)
        });
    }

    pub(crate) fn pause_children(&self) {
        self.signal_children(Signal::STOP);
        wait_until("its children to pause", || self.children().iter().all(|(_, state)| state == "T" || state == "Z"));
    }

    pub(crate) fn signal_children(&self, signal: Signal) {
        for (child, _) in self.children() {
            // It may have ended by itself.
            let _ = kill_process(child, signal);
        }
    }

    /// Its own id, and its children's.
    pub(crate) fn family(&self) -> Vec<Pid> {
        self.children().into_iter().map(|(child, _)| child).chain([self.id()]).collect()
    }

    /// With the letter of each one's state.
    fn children(&self) -> Vec<(Pid, String)> {
        let parent = self.child.id().to_string();
        let child = |entry: std::fs::DirEntry| {
            let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
            let mut fields = stat.rsplit_once(") ")?.1.split(' ');
            let state = fields.next()?.to_owned();
            (fields.next()? == parent).then_some((id, state))
        };
        std::fs::read_dir("/proc").expect("the processes").flatten().filter_map(child).collect()
    }

    pub fn move_to_core(&self, core: usize) {
        let (core, id) = (core.to_string(), self.child.id().to_string());
        output_of(Command::new("taskset").args(["--all-tasks", "--cpu-list", "--pid", &core, &id]));
    }

    pub fn has_ended(&mut self) -> bool {
        if self.successor.is_some() && !self.has_live_threads() {
            self.successor = None;
        }
        self.child.try_wait().expect("its status").is_some() && self.successor.is_none()
    }

    /// A successor is nobody's child here, so it cannot be waited for, and may stay a zombie.
    fn has_live_threads(&self) -> bool {
        std::fs::read_dir(self.proc_file("task")).into_iter().flatten().flatten().any(|task| {
            std::fs::read_to_string(task.path().join("status")).is_ok_and(|status| !status.contains("(zombie)"))
        })
    }

    pub fn end_with(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process to end", || self.has_ended());
        let status = self.child.wait().expect("its status");
        wait_until("the last of its output", || Arc::strong_count(&self.output) == 1);
        status
    }

    /// User and system time, over all threads.
    pub fn cpu_time(&self) -> (Duration, Duration) {
        let stat = std::fs::read_to_string(self.proc_file("stat")).expect("its statistics");
        let fields: Vec<_> = stat.rsplit_once(") ").expect("a name").1.split(' ').collect();
        let time = |field: usize| {
            fields[field].parse::<f64>().expect("ticks") / rustix::param::clock_ticks_per_second() as f64
        };
        (Duration::from_secs_f64(time(11)), Duration::from_secs_f64(time(12)))
    }

    /// Resident memory that is not a mapped file.
    pub fn own_memory_bytes(&self) -> u64 {
        let status = std::fs::read_to_string(self.proc_file("status")).expect("its status");
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).expect("RssAnon");
        line.trim().trim_end_matches(" kB").parse::<u64>().expect("a size") << 10
    }

    pub fn open_descriptors(&self) -> u64 {
        std::fs::read_dir(self.proc_file("fd")).expect("its descriptors").count() as u64
    }

    fn id(&self) -> Pid {
        self.successor.unwrap_or_else(|| Pid::from_child(&self.child))
    }

    fn proc_file(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.id().as_raw_nonzero())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either may have ended already.
        if let Some(successor) = self.successor {
            let _ = kill_process(successor, Signal::KILL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("---- output of process {} ----\n{}", self.child.id(), self.output());
        }
    }
}
