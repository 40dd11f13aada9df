//! All that happened in a drill. Its file has one event to a line, as JSON.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::fault::{Action, Fault, Part};
use crate::rig::CONTROLS;
use crate::time::{Span, Time};

#[derive(Clone, Default)]
pub struct History {
    /// How long before a kill a click may still have been in memory only.
    pub click_window: Duration,
    pub writes: Vec<Write>,
    pub reads: Vec<Read>,
    pub visits: Vec<Visit>,
    pub samples: Vec<Sample>,
    pub episodes: Vec<Episode>,
    pub total: Option<Total>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    ClickWindow(Duration),
    Write(Write),
    Read(Read),
    Visit(Visit),
    Sample(Sample),
    /// Once as it begins, and again when it is over.
    Episode(Episode),
    Total(Total),
}

/// A link's states only rise, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    /// With the number in its target, which is 0 at creation and higher with each edit.
    Live(u32),
    Gone,
}

pub const CREATED: State = State::Live(0);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub span: Span,
    pub link: usize,
    pub node: usize,
    pub state: State,
    pub outcome: Outcome,
    /// What a creation was given.
    pub code: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Acknowledged,
    /// A 4xx, or no connection: it never takes effect.
    Refused,
    /// A 5xx, or no answer: it may take effect at any later time.
    Unknown,
}

/// What the API says of a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub span: Span,
    pub link: usize,
    pub node: usize,
    pub answer: Answer,
    /// Only in the last reading, when every click should have been counted.
    pub clicks: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visit {
    pub span: Span,
    pub link: usize,
    pub proxy: usize,
    pub answer: Answer,
    pub partition: u32,
    /// When its connection was opened.
    pub connected: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// A 404 shows `Gone`.
    Shows(State),
    /// A target that is none of this link's.
    Stray(String),
    Status(u16),
    /// The connection ended after the request.
    Silence,
    NoConnection,
}

impl Answer {
    pub(crate) fn state(&self) -> Option<State> {
        if let Self::Shows(state) = self { Some(*state) } else { None }
    }
}

/// What a proxy says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub span: Span,
    pub proxy: usize,
    /// False too if it did not answer.
    pub is_fresh: bool,
    /// Under a memory budget, the partitions that it does not hold whole.
    pub partial: Vec<u32>,
}

/// A fault as it went. What has not happened yet is at `Time::NEVER`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Episode {
    pub number: usize,
    pub fault: Fault,
    /// Until every node has answered a write again and every proxy is fresh.
    pub span: Span,
    /// By then it was in force.
    pub struck: Time,
    /// By then it was undone.
    pub healed: Time,
    /// What the proxy's metric owned up to.
    pub dropped_clicks: u64,
    /// For a shard or the path to one, the partitions that it owned beforehand.
    pub partitions: Vec<u32>,
}

impl Episode {
    /// Whether it keeps that proxy's look-ups in that partition from the store, by way of that control node.
    pub(crate) fn separates(&self, proxy: usize, partition: u32, node: usize) -> bool {
        let is_broken = self.fault.breaks_control_plane();
        match self.fault.part {
            Part::FeedPath(struck) => struck == proxy && self.fault.action != Action::Delay,
            Part::Control(struck) => is_broken && struck == node,
            Part::Shard(_) => is_broken && self.partitions.contains(&partition),
            Part::ShardPath(_) => is_broken && self.partitions.contains(&partition) && node == CONTROLS - 1,
            _ => false,
        }
    }
}

/// The installation's count in the end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Total {
    pub span: Span,
    pub clicks: u64,
}

impl History {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        let mut history = Self::default();
        for (index, line) in BufReader::new(file).lines().enumerate() {
            let event = serde_json::from_str::<Event>(&line?);
            history.add(event.with_context(|| format!("line {} of {}", index + 1, path.display()))?);
        }
        Ok(history)
    }

    pub(crate) fn add(&mut self, event: Event) {
        match event {
            Event::ClickWindow(window) => self.click_window = window,
            Event::Write(write) => self.writes.push(write),
            Event::Read(read) => self.reads.push(read),
            Event::Visit(visit) => self.visits.push(visit),
            Event::Sample(sample) => self.samples.push(sample),
            Event::Episode(episode) => {
                self.episodes.retain(|earlier| earlier.number != episode.number);
                self.episodes.push(episode);
            }
            Event::Total(total) => self.total = Some(total),
        }
    }
}
