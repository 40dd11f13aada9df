//! Causes a fault, and undoes it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rand::prelude::*;
use shortstop_harness::{Node, Outage, Process, Signal, wait_until};

use crate::damage::{Scramble, spoil_journal, spoil_segment};
use crate::fault::{Action, Fault, Part};
use crate::rig::{PARTITIONS, Rig, SHARDS};
use crate::watch::segment_path;

const BROKER: i32 = 1;
/// Added round trips. Each is short of the timeouts on its path, so a delay excuses nothing.
const PROXY_DELAY: Duration = Duration::from_millis(150);
const SHARD_DELAY: Duration = Duration::from_millis(20);
const KAFKA_DELAY: Duration = Duration::from_secs(1);
const JOURNAL: &str = "replica/journal";
/// Less than an entry, so that the next one is torn.
const LAST_FREE_BYTES: u64 = 7;
const DROPPED_CLICKS: &str = "clicks_dropped_total{reason=\"disk_error\"}";

/// A fault in force.
pub(crate) struct Strike {
    pub(crate) fault: Fault,
    trace: Trace,
}

enum Trace {
    None,
    Scrambled(Scramble),
    Spoiled(PathBuf, Vec<u8>),
    DroppedBefore(f64),
    Mover(Process),
}

impl Strike {
    pub(crate) fn begin(rig: &mut Rig, fault: Fault) -> Self {
        let random = &mut StdRng::seed_from_u64(fault.seed);
        let outage = if fault.action == Action::Pause { Outage::Paused } else { Outage::Killed };
        let mut trace = Trace::None;
        match (fault.part, fault.action) {
            (Part::Proxy(_) | Part::Control(_), _) => trace = strike_node(rig.node(fault.part), fault, random),
            (Part::Shard(shard), Action::MovePartition) => trace = Trace::Mover(start_move(rig, shard, random)),
            // A node's heartbeat is a write, so this does not wait on the load.
            (Part::Shard(shard), Action::FillDisk) => rig.shards[shard].fill_disk(),
            (Part::Shard(shard), _) => rig.shards[shard].fail(outage),
            (Part::Redis, _) => rig.redis.as_mut().expect("Redis").fail(outage),
            (Part::Kafka, action) => set_kafka(rig, action, true),
            (path, Action::Delay) => {
                let delay = if matches!(path, Part::ShardPath(_)) { SHARD_DELAY } else { PROXY_DELAY };
                rig.relays(path).for_each(|relay| relay.set_round_trip(delay));
            }
            (path, _) => rig.relays(path).for_each(|relay| relay.fail(outage)),
        }
        Self { fault, trace }
    }

    /// Proxies come back first, to start while other things are down. Control nodes come last, as they need a shard.
    pub(crate) fn healing_order(&self) -> u8 {
        match self.fault.part {
            Part::Proxy(_) => 0,
            Part::Control(_) if self.fault.ends_process() => 2,
            _ => 1,
        }
    }

    pub(crate) fn heal(&mut self, rig: &mut Rig) {
        let fault = self.fault;
        match (fault.part, fault.action, &mut self.trace) {
            (_, _, Trace::Scrambled(scramble)) => scramble.undo().expect("the segment can be written"),
            (_, _, Trace::Mover(mover)) => {
                let (status, output) = (mover.wait(), mover.output());
                assert!(status.success() && output.contains("Moved partition"), "the move failed: {output}");
            }
            (_, Action::Upgrade, _) => {}
            (part @ (Part::Proxy(_) | Part::Control(_)), Action::FillDisk, _) => {
                rig.node(part).process.limit_file_size(None)
            }
            (part @ (Part::Proxy(_) | Part::Control(_)), ..) => {
                if fault.ends_process() {
                    let output = rig.node(part).process.output();
                    rig.keep_log(part, &output);
                }
                rig.node(part).recover();
            }
            (Part::Shard(shard), ..) => rig.shards[shard].recover(),
            (Part::Redis, ..) => rig.redis.as_mut().expect("Redis").recover(),
            (Part::Kafka, action, _) => set_kafka(rig, action, false),
            (path, Action::Delay, _) => rig.relays(path).for_each(|relay| relay.set_round_trip(Duration::ZERO)),
            (path, ..) => rig.relays(path).for_each(|relay| relay.recover()),
        }
    }

    /// Call it once all else is healed too.
    pub(crate) fn wait_for_repair(&self) {
        if let Trace::Spoiled(path, spoiled) = &self.trace {
            wait_until("the damaged segment to be replaced", || fs::read(path).is_ok_and(|bytes| bytes != *spoiled));
        }
    }

    pub(crate) fn dropped_clicks(&self, rig: &mut Rig) -> u64 {
        match self.trace {
            Trace::DroppedBefore(before) => (rig.node(self.fault.part).metric(DROPPED_CLICKS) - before) as u64,
            _ => 0,
        }
    }
}

fn strike_node(node: &mut Node, fault: Fault, random: &mut StdRng) -> Trace {
    let data_dir = node.launch.data_dir();
    let (segment, journal) = (segment_path(&data_dir, fault.partition), data_dir.join(JOURNAL));
    if fault.kills() {
        node.fail(Outage::Killed);
    }
    match fault.action {
        Action::Kill => {}
        Action::Pause => node.fail(Outage::Paused),
        Action::Restart => assert!(node.process.end_with(Signal::TERM).success(), "{:?} stopped badly", fault.part),
        Action::Upgrade => node.process.upgrade(),
        Action::FillDisk if matches!(fault.part, Part::Control(_)) => node.process.limit_file_size(Some(0)),
        Action::FillDisk => {
            let before = node.metric(DROPPED_CLICKS);
            let torn = fs::metadata(journal).expect("a journal").len() + LAST_FREE_BYTES;
            node.process.limit_file_size(Some(if random.random_bool(0.5) { 0 } else { torn }));
            return Trace::DroppedBefore(before);
        }
        Action::ScrambleSegment => return Trace::Scrambled(Scramble::start(&segment, random).expect("a segment")),
        Action::SpoilSegment => {
            let spoiled = spoil_segment(&segment, random).expect("a segment");
            return Trace::Spoiled(segment, spoiled);
        }
        Action::SpoilJournal => spoil_journal(&journal, random).expect("a journal"),
        Action::Delay | Action::MovePartition => panic!("{fault:?} is not a fault of a process"),
    }
    Trace::None
}

/// No command moves a partition between shards that are even. So this marks one as moving, which is a mover's own first
/// step, and `shards rebalance` finishes that move and evens the shards out again with a second.
fn start_move(rig: &Rig, shard: usize, random: &mut StdRng) -> Process {
    // The store numbers its shards from 1.
    let to = (shard + random.random_range(1..SHARDS)) % SHARDS + 1;
    let skipped = random.random_range(0..PARTITIONS as usize / SHARDS);
    rig.shards[shard].sql(&format!(
        "UPDATE shortstop.partitions SET moving_to = {to}
         WHERE part = (SELECT part FROM shortstop.partitions WHERE owned = 1 ORDER BY part OFFSET {skipped} LIMIT 1)"
    ));
    rig.spawn_rebalance()
}

fn set_kafka(rig: &Rig, action: Action, is_struck: bool) {
    let kafka = rig.kafka.as_ref().expect("Kafka");
    let outcome = match (action, is_struck) {
        (Action::Delay, true) => kafka.broker_round_trip_time(BROKER, KAFKA_DELAY),
        (Action::Delay, false) => kafka.broker_round_trip_time(BROKER, Duration::ZERO),
        (_, true) => kafka.broker_down(BROKER),
        (_, false) => kafka.broker_up(BROKER),
    };
    outcome.expect("the mock has that broker");
}
