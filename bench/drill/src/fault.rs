//! What can go wrong, and where.

use serde::{Deserialize, Serialize};

/// Each kind is numbered from 0. The single process is proxy 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Proxy(usize),
    Control(usize),
    Shard(usize),
    Redis,
    Kafka,
    /// From that proxy to every control node.
    FeedPath(usize),
    /// From the last control node to that shard.
    ShardPath(usize),
    /// From the proxy with a memory budget to Redis.
    RedisPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// `kill -9`, and a start later. A path hangs up on everyone.
    Kill,
    /// `SIGSTOP`. A path takes connections and delivers nothing.
    Pause,
    /// `SIGTERM`, and a start later.
    Restart,
    Upgrade,
    Delay,
    FillDisk,
    /// Changes a segment's bytes under the running process.
    ScrambleSegment,
    /// Kills the process, and cuts or changes the file before it starts again.
    SpoilSegment,
    SpoilJournal,
    MovePartition,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub part: Part,
    pub action: Action,
    /// Whose segment is damaged, if one is.
    pub partition: u32,
    /// For the details, such as which byte.
    pub seed: u64,
}

impl Fault {
    pub(crate) fn kills(self) -> bool {
        matches!(self.action, Action::Kill | Action::SpoilSegment | Action::SpoilJournal)
    }

    pub(crate) fn ends_process(self) -> bool {
        self.kills() || self.action == Action::Restart
    }

    pub(crate) fn damages_segment(self, partition: u32) -> bool {
        matches!(self.action, Action::ScrambleSegment | Action::SpoilSegment) && self.partition == partition
    }

    /// Whether it breaks a control node or a shard, or the path between them.
    pub(crate) fn breaks_control_plane(self) -> bool {
        match self.part {
            Part::Control(_) => matches!(self.action, Action::Kill | Action::Pause | Action::Restart),
            Part::Shard(_) | Part::ShardPath(_) => {
                matches!(self.action, Action::Kill | Action::Pause | Action::FillDisk)
            }
            _ => false,
        }
    }
}
