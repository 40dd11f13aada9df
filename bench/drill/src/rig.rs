//! The servers under test, and the paths between them.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::ValueEnum;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use shortstop_harness::{Launch, Node, Postgres, Process, Redis, Relay};

use crate::client::HOST;
use crate::fault::Part;

pub(crate) const SHARDS: usize = 3;
pub(crate) const CONTROLS: usize = 2;
pub(crate) const PROXIES: usize = 3;
pub(crate) const PARTITIONS: u32 = 9;
/// This proxy has room for most of the first links, and for fewer partitions as they grow.
pub(crate) const BUDGETED_PROXY: usize = 2;
const MEMORY_BUDGET: &str = "256KiB";
/// Small, so that segments are rebuilt and swapped all the time.
const DELTA_LIMIT: &str = "128KiB";
/// This one delivers its clicks to the control plane, and the others to Kafka.
const DIRECT_PROXY: usize = 1;
/// The short session lets a killed consumer's successor in quickly.
const KAFKA_OPTIONS: &str = "session.timeout.ms=3000\nheartbeat.interval.ms=300";
const KAFKA_PARTITIONS: i32 = 16;

pub(crate) type Kafka = MockCluster<'static, DefaultProducerContext>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Setup {
    /// Three PostgreSQL shards, Redis, Kafka's mock, two control nodes and three proxies
    Fleet,
    /// One `shortstop serve` on SQLite
    Single,
}

#[derive(Default)]
pub(crate) struct Rig {
    pub(crate) proxies: Vec<Node>,
    pub(crate) controls: Vec<Node>,
    pub(crate) shards: Vec<Postgres>,
    pub(crate) redis: Option<Redis>,
    pub(crate) kafka: Option<Kafka>,
    relays: Vec<(Part, Relay)>,
    /// Where the logs are kept.
    directory: PathBuf,
}

/// Makes a new directory for one run, which outlasts it.
pub(crate) fn run_directory(parent: &Path, name: &str) -> std::io::Result<PathBuf> {
    fs::create_dir_all(parent)?;
    tempfile::TempDir::with_prefix_in(format!("{name}-").to_lowercase(), parent)?.keep().canonicalize()
}

impl Rig {
    pub(crate) fn start(
        setup: Setup,
        binary: &Path,
        directory: &Path,
        audit_retention: Option<&str>,
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(binary.is_file(), "there is no binary at {}", binary.display());
        let binary = binary.canonicalize()?;
        let with_store = |launch: Launch| {
            launch
                .flag("--domain", HOST)
                .flag("--partitions", PARTITIONS)
                .repeated_flag("--audit-retention", audit_retention)
        };
        let mut rig = Self { directory: directory.to_owned(), ..Self::default() };
        if setup == Setup::Single {
            rig.proxies.push(with_store(Launch::serve(&binary)).flag("--delta-limit", DELTA_LIMIT).start_fresh());
            return Ok(rig);
        }

        let (redis, kafka) = (Redis::single(), Kafka::new(1)?);
        for topic in ["shortstop-clicks", "shortstop-clicks-dead"] {
            kafka.create_topic(topic, KAFKA_PARTITIONS, 1)?;
        }
        let with_kafka = |launch: Launch| {
            launch.flag("--kafka", kafka.bootstrap_servers()).variable("SHORTSTOP_KAFKA_OPTION", KAFKA_OPTIONS)
        };
        rig.shards = (0..SHARDS).map(|_| Postgres::start(1)).collect();
        for node in 0..CONTROLS {
            let mut urls = Vec::new();
            for shard in 0..SHARDS {
                let (url, server) = (rig.shards[shard].url(), rig.shards[shard].address);
                let address = if node == CONTROLS - 1 { rig.relay(Part::ShardPath(shard), server) } else { server };
                urls.push(url.replace(&server.to_string(), &address.to_string()));
            }
            let launch = with_kafka(with_store(Launch::control(&binary))).repeated_flag("--database", urls);
            rig.controls
                .push(launch.flag("--redis", &redis.url).flag("--node-name", format!("control-{node}")).start());
        }
        for proxy in 0..PROXIES {
            let mut apis = rig.apis();
            apis.rotate_left(proxy % CONTROLS);
            let paths: Vec<_> = apis.into_iter().map(|api| rig.relay(Part::FeedPath(proxy), api)).collect();
            let mut launch = Launch::proxy(&binary, paths[0])
                .repeated_flag("--control", paths.iter().map(|path| format!("http://{path}")))
                .flag("--node-name", format!("proxy-{proxy}"))
                .flag("--redis", &redis.url);
            if proxy != DIRECT_PROXY {
                launch = with_kafka(launch);
            }
            if proxy == BUDGETED_PROXY {
                let url = format!("redis://{}", rig.relay(Part::RedisPath, redis.primaries[0].address));
                launch = launch.flag("--redis", url).flag("--memory-budget", MEMORY_BUDGET);
                launch = launch.flag("--delta-limit", DELTA_LIMIT);
            }
            rig.proxies.push(launch.start_fresh());
        }
        (rig.redis, rig.kafka) = (Some(redis), Some(kafka));
        Ok(rig)
    }

    fn relay(&mut self, path: Part, server: SocketAddr) -> SocketAddr {
        let relay = Relay::start(server, Duration::ZERO);
        let address = relay.address;
        self.relays.push((path, relay));
        address
    }

    pub(crate) fn relays(&self, path: Part) -> impl Iterator<Item = &Relay> {
        self.relays.iter().filter(move |(part, _)| *part == path).map(|(_, relay)| relay)
    }

    /// The nodes that take writes.
    pub(crate) fn api_nodes(&self) -> &[Node] {
        if self.controls.is_empty() { &self.proxies } else { &self.controls }
    }

    pub(crate) fn apis(&self) -> Vec<SocketAddr> {
        self.api_nodes().iter().map(Node::api).collect()
    }

    /// Every Shortstop process.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (Part, &Node)> {
        let controls = self.controls.iter().enumerate().map(|(number, node)| (Part::Control(number), node));
        controls.chain(self.proxies.iter().enumerate().map(|(number, node)| (Part::Proxy(number), node)))
    }

    pub(crate) fn node(&mut self, part: Part) -> &mut Node {
        match part {
            Part::Proxy(number) => &mut self.proxies[number],
            Part::Control(number) => &mut self.controls[number],
            _ => panic!("{part:?} is not a Shortstop process"),
        }
    }

    /// Those that a shard owns, given the shard or the path to it.
    pub(crate) fn partitions_behind(&self, part: Part) -> Vec<u32> {
        let (Part::Shard(shard) | Part::ShardPath(shard)) = part else { return Vec::new() };
        let rows = self.shards[shard].sql("SELECT part FROM shortstop.partitions WHERE owned = 1");
        rows.split_whitespace().map(|row| row.parse().expect("a partition")).collect()
    }

    pub(crate) fn spawn_rebalance(&self) -> Process {
        let databases = self.shards.iter().map(|shard| format!("--database={}", shard.url()));
        Process::spawn(self.controls[0].launch.command().args(["shards", "rebalance"]).args(databases))
    }

    /// Adds what a process has printed to the log of its part.
    pub(crate) fn keep_log(&self, part: Part, output: &str) {
        let file = OpenOptions::new().create(true).append(true).open(self.path_of(part, "log"));
        file.and_then(|mut file| file.write_all(output.as_bytes())).expect("room for the logs");
    }

    /// Call it once, at the end.
    pub(crate) fn keep_logs(&self) {
        self.nodes().for_each(|(part, node)| self.keep_log(part, &node.process.output()));
        for (number, shard) in self.shards.iter().enumerate() {
            self.keep_log(Part::Shard(number), &shard.output());
        }
        if let Some(redis) = &self.redis {
            self.keep_log(Part::Redis, &redis.primaries[0].output());
        }
    }

    pub(crate) fn keep_data(&self) {
        for (part, node) in self.nodes() {
            let copy = self.path_of(part, "data");
            // `cp` reports its own trouble, such as a file that vanishes under it, and copies the rest.
            Command::new("cp").arg("-a").arg(node.launch.data_dir()).arg(copy).status().expect("cp");
        }
    }

    fn path_of(&self, part: Part, extension: &str) -> PathBuf {
        let name = format!("{part:?}").to_lowercase().replace('(', "-").replace(')', "");
        self.directory.join(name).with_extension(extension)
    }
}
