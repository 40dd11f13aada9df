//! One drill, from the servers' start to the verdict.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, fs, thread};

use shortstop_harness::Node;

use crate::audit::audit;
use crate::check::{Verdict, check};
use crate::crew::Crew;
use crate::history::{Episode, Event, History};
use crate::load::{Load, Visitor};
use crate::recorder::Recorder;
use crate::rig::{Rig, Setup, run_directory};
use crate::schedule::{Round, rounds};
use crate::strike::Strike;
use crate::time::{Span, Time};
use crate::watch::{Watcher, settle};

const WRITERS: usize = 4;
const VISITORS_PER_PROXY: usize = 2;
const WRITER_REST: Duration = Duration::from_millis(60);
const VISITOR_REST: Duration = Duration::from_millis(15);
const WATCHER_REST: Duration = Duration::from_millis(100);
/// Between rounds, when no fault excuses anything.
const CALM: Duration = Duration::from_millis(200);
/// How often a proxy spools its clicks, as `docs/analytics.md` states.
const SPOOL_INTERVAL: Duration = Duration::from_millis(200);

pub struct Drill {
    pub binary: PathBuf,
    pub setup: Setup,
    pub seed: u64,
    pub faults: usize,
    /// The run gets a new directory in this one.
    pub out: PathBuf,
    /// How long a proxy may take over spooling its clicks, once they are due.
    pub spool_slack: Duration,
}

pub struct Findings {
    pub history: History,
    pub verdict: Verdict,
    /// Why the drill ended early, as when something never recovered.
    pub breakdown: Option<String>,
    /// It holds the history, the logs and this report, and after a failure the data directories.
    pub directory: PathBuf,
}

impl Drill {
    pub fn run(&self) -> anyhow::Result<Findings> {
        self.run_and_tamper(|_| {})
    }

    /// `tamper` gets a node with the API, after the last write and before the last look.
    pub fn run_and_tamper(&self, tamper: impl FnOnce(&Node)) -> anyhow::Result<Findings> {
        let directory = run_directory(&self.out, &format!("{:?}-{}", self.setup, self.seed))?;
        println!("{:?}, seed {}, {} faults, in {}", self.setup, self.seed, self.faults, directory.display());
        let recorder = Recorder::create(&directory.join("history.jsonl"))?;
        recorder.record(Event::ClickWindow(SPOOL_INTERVAL + self.spool_slack));
        let mut rig = Rig::start(self.setup, &self.binary, &directory, None)?;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let load = Load::stock(&rig.api_nodes()[0], &recorder);
            crew(&rig, &load, &recorder).work_during(self.seed, || self.play_all(&mut rig, &recorder));
            tamper(&rig.api_nodes()[0]);
            audit(&rig, &load.links(), &recorder);
        }));
        rig.keep_logs();

        let history = recorder.finish();
        let findings = Findings { verdict: check(&history), history, breakdown: outcome.err().map(reason), directory };
        fs::write(findings.directory.join("report.txt"), findings.to_string())?;
        if !findings.passed() {
            rig.keep_data();
        }
        Ok(findings)
    }

    fn play_all(&self, rig: &mut Rig, recorder: &Recorder) {
        settle(rig, recorder);
        thread::sleep(CALM);
        for round in rounds(self.setup, self.seed, self.faults) {
            play(&round, rig, recorder);
            thread::sleep(CALM);
        }
    }
}

fn crew<'a>(rig: &Rig, load: &'a Load<'a>, recorder: &'a Recorder) -> Crew<'a> {
    let mut crew = Crew::default();
    // Each writer keeps to one node, so that a paused node does not catch them all.
    for (node, api) in rig.apis().into_iter().enumerate().cycle().take(WRITERS) {
        crew.add(WRITER_REST, move |random| load.write(node, api, random));
    }
    for (proxy, node) in rig.proxies.iter().enumerate() {
        let watcher = Watcher::new(proxy, node);
        crew.add(WATCHER_REST, move |_| watcher.sample(recorder));
        for _ in 0..VISITORS_PER_PROXY {
            let mut visitor = Visitor::new(proxy, node);
            crew.add(VISITOR_REST, move |random| visitor.visit(&load.draw(random), recorder));
        }
    }
    crew
}

fn play(round: &Round, rig: &mut Rig, recorder: &Recorder) {
    let mut strikes = Vec::new();
    // Before any strike, while every shard answers.
    let owned: Vec<_> = round.faults.iter().map(|fault| rig.partitions_behind(fault.part)).collect();
    for (&fault, partitions) in round.faults.iter().zip(owned) {
        let (number, start) = (recorder.look(|history| history.episodes.len()) + 1, recorder.now());
        println!("{start:?} {number:>4} {:?} {:?} for {:?}", fault.action, fault.part, round.hold);
        let span = Span { start, end: Time::NEVER };
        let episode =
            Episode { number, fault, span, struck: Time::NEVER, healed: Time::NEVER, dropped_clicks: 0, partitions };
        recorder.record(Event::Episode(episode.clone()));
        let strike = Strike::begin(rig, fault);
        strikes.push((strike, Episode { struck: recorder.now(), ..episode }));
    }
    thread::sleep(round.hold);
    strikes.sort_by_key(|(strike, _)| strike.healing_order());
    for (strike, episode) in &mut strikes {
        strike.heal(rig);
        episode.healed = recorder.now();
    }
    strikes.iter().for_each(|(strike, _)| strike.wait_for_repair());
    settle(rig, recorder);
    for (strike, mut episode) in strikes {
        episode.span.end = recorder.now();
        episode.dropped_clicks = strike.dropped_clicks(rig);
        recorder.record(Event::Episode(episode));
    }
}

fn reason(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic").to_owned()
}

impl Findings {
    pub fn passed(&self) -> bool {
        self.breakdown.is_none() && self.verdict.passed()
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.verdict)?;
        if let Some(breakdown) = &self.breakdown {
            writeln!(out, "The drill ended early: {breakdown}")?;
        }
        writeln!(out, "The history and the logs are in {}", self.directory.display())
    }
}
