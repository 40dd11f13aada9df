//! Churn without faults on a fixed set of aliases, under which memory, descriptors and disk must level off.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use rand::prelude::*;
use serde_json::{Value, json};
use shortstop_harness::{Message, Wire};

use crate::client::{STOCK, click, target};
use crate::crew::Crew;
use crate::fault::Part;
use crate::rig::{Rig, Setup, run_directory};

const READINGS: u32 = 60;
const WRITERS: usize = 4;
const WRITER_REST: Duration = Duration::from_millis(10);
const VISITOR_REST: Duration = Duration::from_millis(20);
/// Short, so that the audit log has reached its working size within the first third.
const AUDIT_RETENTION: &str = "10s";
const VISITS_PER_CONNECTION: usize = 40;
/// From the middle third of the run to the last, a peak may rise by this share of itself and its gauge's slack.
const TOLERATED_SHARE: u64 = 10;

pub struct Soak {
    pub binary: PathBuf,
    pub setup: Setup,
    pub seed: u64,
    pub duration: Duration,
    /// The run gets a new directory in this one.
    pub out: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gauge {
    MemoryBytes,
    Descriptors,
    DiskBytes,
}

pub struct Levels {
    /// The readings of each part's gauges, at even intervals.
    pub series: BTreeMap<(String, Gauge), Vec<u64>>,
    pub directory: PathBuf,
}

impl Soak {
    pub fn run(&self) -> anyhow::Result<Levels> {
        let directory = run_directory(&self.out, &format!("soak-{:?}-{}", self.setup, self.seed))?;
        println!("{:?}, seed {}, a soak of {:?}, in {}", self.setup, self.seed, self.duration, directory.display());
        let rig = Rig::start(self.setup, &self.binary, &directory, Some(AUDIT_RETENTION))?;
        let (mut levels, started) = (Levels { series: BTreeMap::new(), directory }, Instant::now());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            churn(&rig).work_during(self.seed, || {
                for reading in 1..=READINGS {
                    thread::sleep((self.duration * reading / READINGS).saturating_sub(started.elapsed()));
                    levels.read(&rig);
                }
            });
        }));
        rig.keep_logs();
        let readings = levels.series.iter().map(|((part, gauge), values)| format!("{part} {gauge:?} {values:?}"));
        let report = format!("{levels}\n{}\n", readings.collect::<Vec<_>>().join("\n"));
        fs::write(levels.directory.join("report.txt"), report)?;
        anyhow::ensure!(outcome.is_ok(), "the churn failed; the logs are in {}", levels.directory.display());
        Ok(levels)
    }
}

/// With no faults, any failure is a panic.
fn churn(rig: &Rig) -> Crew<'static> {
    let mut crew = Crew::default();
    for (writer, api) in rig.apis().into_iter().cycle().take(WRITERS).enumerate() {
        let mut steps = vec![0; STOCK / WRITERS];
        crew.add(WRITER_REST, move |random| {
            let own = random.random_range(0..steps.len());
            advance(api, own * WRITERS + writer, steps[own]);
            steps[own] += 1;
        });
    }
    for address in rig.proxies.iter().map(|proxy| proxy.redirects()) {
        crew.add(VISITOR_REST, move |random| {
            let mut wire = Wire::connect(address);
            for _ in 0..VISITS_PER_CONNECTION {
                let answer = wire.exchange(&click(&alias(random.random_range(0..STOCK)))).expect("an answer");
                assert!([302, 404].contains(&answer.status()), "a visit got {}", answer.first_line);
            }
        });
    }
    crew
}

fn alias(link: usize) -> String {
    format!("link-{link}")
}

/// Takes an alias one step through its life: creation, three edits, deletion and purge.
fn advance(api: SocketAddr, link: usize, step: u32) {
    let (path, target) = (format!("/v1/links/{}", alias(link)), target(link, step));
    let request = match step % 6 {
        0 => Message::api("POST", "/v1/links", &json!({ "custom_alias": alias(link), "long_url": target })),
        1..=3 => Message::api("PATCH", &path, &json!({ "long_url": target })),
        4 => Message::api("DELETE", &path, &Value::Null),
        _ => Message::api("POST", &format!("{path}/purge"), &Value::Null),
    };
    let answer = Wire::connect(api).exchange(&request).expect("an answer");
    assert!(answer.status() < 300, "{} got {} {}", request.first_line, answer.first_line, answer.text());
}

impl Gauge {
    /// For what comes and goes: an allocator's pages, pooled connections, a journal between rewrites.
    fn slack(self) -> u64 {
        match self {
            Self::MemoryBytes => 4 << 20,
            Self::Descriptors => 8,
            Self::DiskBytes => 2 << 20,
        }
    }

    /// How far its floor may rise in every sixth of the run. A database grows for longer than that between vacuums.
    fn creep(self) -> u64 {
        match self {
            Self::MemoryBytes => 1 << 20,
            Self::Descriptors => 1,
            Self::DiskBytes => u64::MAX,
        }
    }

    /// The first third is for warming up. A slow leak hides among the peaks, but lifts the floor time after time.
    pub fn levels_off(self, readings: &[u64]) -> bool {
        let [_, middle, last] = peaks(readings);
        let floors = stretches::<6>(readings).map(|sixth| sixth.iter().copied().min().unwrap_or_default());
        let creeps = floors[2..].windows(2).all(|pair| pair[1].saturating_sub(pair[0]) > self.creep());
        !creeps && last.saturating_sub(middle + middle / TOLERATED_SHARE) <= self.slack()
    }
}

fn stretches<const COUNT: usize>(readings: &[u64]) -> [&[u64]; COUNT] {
    let start = |stretch: usize| readings.len() * stretch / COUNT;
    std::array::from_fn(|stretch| &readings[start(stretch)..start(stretch + 1)])
}

fn peaks(readings: &[u64]) -> [u64; 3] {
    stretches::<3>(readings).map(|third| third.iter().copied().max().unwrap_or_default())
}

impl Levels {
    pub fn passed(&self) -> bool {
        self.series.iter().all(|((_, gauge), readings)| gauge.levels_off(readings))
    }

    fn read(&mut self, rig: &Rig) {
        for (part, node) in rig.nodes() {
            self.add(part, Gauge::MemoryBytes, node.process.own_memory_bytes());
            self.add(part, Gauge::Descriptors, node.process.open_descriptors());
            self.add(part, Gauge::DiskBytes, file_bytes(&node.launch.data_dir()));
        }
        for (number, shard) in rig.shards.iter().enumerate() {
            self.add(Part::Shard(number), Gauge::DiskBytes, shard.stored_bytes());
        }
        if let Some(redis) = &rig.redis {
            self.add(Part::Redis, Gauge::MemoryBytes, redis.primaries[0].process().own_memory_bytes());
        }
    }

    fn add(&mut self, part: Part, gauge: Gauge, value: u64) {
        self.series.entry((format!("{part:?}"), gauge)).or_default().push(value);
    }
}

/// A file that goes meanwhile counts for nothing.
fn file_bytes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| file_bytes(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("PART        PEAK OF        FIRST THIRD       MIDDLE         LAST\n")?;
        for ((part, gauge), readings) in &self.series {
            let (name, [first, middle, last]) = (format!("{gauge:?}"), peaks(readings));
            let remark = if gauge.levels_off(readings) { "" } else { "  FAILED: still rising" };
            writeln!(out, "{part:<12}{name:<13}{first:>13}{middle:>13}{last:>13}{remark}")?;
        }
        writeln!(out, "The readings and the logs are in {}", self.directory.display())
    }
}
