//! From a seed to the faults, their order and their length.

use std::ops::Range;
use std::time::Duration;

use rand::prelude::*;

use crate::fault::{Action, Fault, Part};
use crate::rig::{CONTROLS, PARTITIONS, PROXIES, SHARDS, Setup};

const PAIRED_SHARE: f64 = 0.5;
const BRIEF_MS: Range<u64> = 200..800;
/// These outlast a lease of 2 s, and some a node's registration of 3 s.
const LONG_MS: Range<u64> = 2200..3600;
const LONG_SHARE: f64 = 0.3;

/// One fault, or two that overlap.
pub(crate) struct Round {
    pub(crate) faults: Vec<Fault>,
    pub(crate) hold: Duration,
}

/// Deals from a shuffled deck, so that every fault comes once before any comes twice. A longer drill with the same seed
/// begins with the same faults.
pub(crate) fn rounds(setup: Setup, seed: u64, count: usize) -> Vec<Round> {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut deck, mut rounds) = (Vec::new(), Vec::<Round>::new());
    for _ in 0..count {
        if deck.is_empty() {
            deck = kinds(setup);
            deck.shuffle(&mut random);
        }
        let (part, action) = deck.pop().expect("a card");
        let fault = Fault { part, action, partition: random.random_range(0..PARTITIONS), seed: random.random() };
        let (is_paired, is_long) = (random.random_bool(PAIRED_SHARE), random.random_bool(LONG_SHARE));
        let hold = Duration::from_millis(random.random_range(if is_long { LONG_MS } else { BRIEF_MS }));
        match rounds.last_mut() {
            Some(last) if is_paired && last.faults.len() == 1 && can_overlap(last.faults[0], fault) => {
                last.faults.push(fault);
            }
            _ => rounds.push(Round { faults: vec![fault], hold }),
        }
    }
    rounds
}

fn kinds(setup: Setup) -> Vec<(Part, Action)> {
    use Action::*;
    let mut kinds = Vec::new();
    let mut add = |part: Part, actions: &[Action]| kinds.extend(actions.iter().map(|action| (part, *action)));
    let on_proxies = [Kill, Pause, Restart, Upgrade, FillDisk, ScrambleSegment, SpoilSegment, SpoilJournal];
    let on_paths = [Kill, Pause, Delay];
    match setup {
        Setup::Single => add(Part::Proxy(0), &on_proxies),
        Setup::Fleet => {
            for proxy in 0..PROXIES {
                add(Part::Proxy(proxy), &on_proxies);
                add(Part::FeedPath(proxy), &on_paths);
            }
            for node in 0..CONTROLS {
                add(Part::Control(node), &[Kill, Pause, Restart, FillDisk]);
            }
            for shard in 0..SHARDS {
                add(Part::Shard(shard), &[Kill, Pause, FillDisk, MovePartition]);
                add(Part::ShardPath(shard), &on_paths);
            }
            add(Part::Redis, &[Kill, Pause]);
            add(Part::RedisPath, &on_paths);
            add(Part::Kafka, &[Kill, Delay]);
        }
    }
    kinds
}

/// A move needs every shard and node, and the shards to itself.
fn can_overlap(first: Fault, second: Fault) -> bool {
    let is_move = |fault: Fault| fault.action == Action::MovePartition;
    let hinders_moves = |fault: Fault| is_move(fault) || fault.breaks_control_plane();
    let clashes = [(first, second), (second, first)].into_iter().any(|(a, b)| is_move(a) && hinders_moves(b));
    first.part != second.part && !clashes
}
