//! What a user agent says of its browser, system and device, and whether it is a bot.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use memchr::memmem;
use prometheus::IntCounter;
use shortstop_model::agent::Device;
use shortstop_model::clicks::MAX_LABEL_BYTES;
use ua_parser::{Extractor, Regexes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The cache holds between one and two generations.
const GENERATION: usize = 20_000;
/// Parsing is thousands of times slower than a redirect, and anyone can invent user agents. It gets this long at a
/// stretch, and one part in `TIME_SHARE` after that.
const BURST: Duration = Duration::from_millis(750);
const TIME_SHARE: u32 = 10;
/// In digits.
const LONG_NUMBER: usize = 3;

static PARSER: LazyLock<Extractor<'static>> = LazyLock::new(|| {
    let rules: Regexes<'_> = serde_json::from_str(include_str!(concat!(env!("OUT_DIR"), "/user-agent-rules.json")))
        .expect("written by the build");
    rules.try_into().expect("the bundled rules compile")
});

/// What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Agent {
    pub is_bot: bool,
    pub browser: Box<str>,
    pub system: Box<str>,
    pub device: &'static str,
}

pub fn classify(user_agent: &str) -> Agent {
    add_names(user_agent, classify_cheaply(user_agent))
}

fn add_names(user_agent: &str, unnamed: Agent) -> Agent {
    let (browser, system) = (PARSER.ua.extract(user_agent), PARSER.os.extract(user_agent));
    // Some families are cut from the user agent itself, so they are a visitor's own text.
    let label = |family: &str| match family {
        "Other" => Box::default(),
        _ => family[..family.floor_char_boundary(MAX_LABEL_BYTES)].replace(char::is_control, "").into(),
    };
    Agent {
        browser: browser.map(|found| label(&found.family)).unwrap_or_default(),
        system: system.map(|found| label(&found.os)).unwrap_or_default(),
        ..unnamed
    }
}

fn classify_cheaply(user_agent: &str) -> Agent {
    Agent { is_bot: is_bot(user_agent), device: Device::of(user_agent).map_or("", Device::name), ..Agent::default() }
}

/// Every browser names itself.
pub(crate) fn is_bot(user_agent: &str) -> bool {
    user_agent.is_empty() || iscrawl::crawler_info(user_agent).is_some()
}

pub(super) struct Agents {
    current: HashMap<u64, Agent>,
    previous: HashMap<u64, Agent>,
    /// When the time spent on parsing will have been earned back.
    repaid_at: Instant,
    skipped: IntCounter,
    uncached: Agent,
    shape: Vec<u8>,
}

impl Agents {
    pub(super) fn new(skipped: IntCounter) -> Self {
        Self {
            current: HashMap::new(),
            previous: HashMap::new(),
            repaid_at: Instant::now(),
            skipped,
            uncached: Agent::default(),
            shape: Vec::new(),
        }
    }

    /// Compiles the patterns, so that the first clicks do not wait for that.
    pub(super) fn warm_up() {
        classify("Mozilla/5.0");
    }

    pub(super) fn get(&mut self, hash: u64, user_agent: &[u8]) -> &Agent {
        let kin = self.kin(user_agent);
        if let Some(known) = kin.into_iter().chain([hash]).find(|key| self.recall(*key)) {
            return &self.current[&known];
        }
        let Some(agent) = self.parse(user_agent) else { return &self.uncached };
        let owes_nothing_to_numbers = !agent.is_bot && !agent.browser.contains(|c: char| c.is_ascii_digit());
        let key = kin.filter(|_| owes_nothing_to_numbers).unwrap_or(hash);
        self.keep(key, agent);
        &self.current[&key]
    }

    /// A key for all browsers that differ only in long numbers: builds, models, and the ids that apps add. Only in
    /// Apple's CFNetwork do those name the system.
    fn kin(&mut self, user_agent: &[u8]) -> Option<u64> {
        if !user_agent.starts_with(b"Mozilla/5.0 (") || memmem::find(user_agent, b"CFNetwork").is_some() {
            return None;
        }
        self.shape.clear();
        for run in user_agent.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            // No header holds a line break.
            self.shape.extend_from_slice(if run.len() >= LONG_NUMBER && run[0].is_ascii_digit() { b"\n" } else { run });
        }
        Some(xxh3_64_with_seed(&self.shape, 1))
    }

    fn recall(&mut self, key: u64) -> bool {
        self.current.contains_key(&key) || self.previous.remove(&key).map(|agent| self.keep(key, agent)).is_some()
    }

    fn keep(&mut self, key: u64, agent: Agent) {
        if self.current.len() >= GENERATION {
            self.previous = std::mem::take(&mut self.current);
        }
        self.current.insert(key, agent);
    }

    /// `None` leaves what could be had cheaply in `uncached`.
    fn parse(&mut self, user_agent: &[u8]) -> Option<Agent> {
        let (user_agent, started) = (String::from_utf8_lossy(user_agent), Instant::now());
        self.uncached = classify_cheaply(&user_agent);
        // A bot is counted, but not broken down.
        if self.uncached.is_bot {
            return Some(self.uncached.clone());
        }
        if self.repaid_at > started + BURST * TIME_SHARE {
            self.skipped.inc();
            return None;
        }
        let agent = add_names(&user_agent, self.uncached.clone());
        self.repaid_at = self.repaid_at.max(started) + started.elapsed() * TIME_SHARE;
        Some(agent)
    }
}
