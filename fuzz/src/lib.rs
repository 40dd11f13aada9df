//! Fuzz targets for the parsers that this project wrote. Whatever an input must never cause is a panic.

/// The proxy's core, which has no sockets. It is compiled from its source, since its crate would bring Pingora and
/// librdkafka into the build and keeps most of this private.
#[allow(clippy::all, dead_code, unreachable_pub, unused_imports)]
#[path = "../../proxy/src"]
mod proxy {
    pub(crate) mod answer;
    #[path = "clicks/visitor.rs"]
    pub(crate) mod clicks;
    pub(crate) mod metrics;
    pub(crate) mod pages;
    pub(crate) mod question;
    pub(crate) mod raw;
    pub(crate) mod replica;
    pub(crate) mod resolve;
}

#[path = "../../proxy/src/front/foresight.rs"]
mod foresight;
#[path = "../../proxy/src/front/forwarding.rs"]
mod forwarding;
#[path = "../../proxy/src/front/head.rs"]
mod head;
mod relayed;
#[path = "../../proxy/src/front/rewrite.rs"]
mod rewrite;
mod rig;
mod samples;
mod seal;
mod targets;
mod visits;

use std::fs;
use std::path::Path;

use self::proxy::{answer, clicks, metrics, pages, question, raw, replica, resolve};
pub use self::targets::{CLICKS, FEED, IMPORT, JOURNAL, LANE, RECORD, SEGMENT};

/// An input may take this much memory, and so much more for each of its bytes. The limit on resident memory would miss
/// an allocation that is never touched.
const FIXED_MEMORY_BYTES: u64 = 16 << 20;
const MEMORY_PER_INPUT_BYTE: u64 = 1024;

pub struct Target {
    name: &'static str,
    seeds: fn() -> Vec<Vec<u8>>,
    /// Returns whether the parser accepted the input.
    check: fn(&[u8]) -> bool,
}

impl Target {
    /// Puts them where `cargo fuzz run` looks.
    pub fn write_seeds(&self) {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(self.name);
        fs::create_dir_all(&corpus).expect("a directory for the corpus");
        for (number, seed) in (self.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).expect("room for a seed");
        }
    }

    pub fn run(&self, input: &[u8]) -> bool {
        let mut is_accepted = false;
        let peak = allocation_counter::measure(|| is_accepted = (self.check)(input)).bytes_max;
        let limit = FIXED_MEMORY_BYTES + MEMORY_PER_INPUT_BYTE * input.len() as u64;
        assert!(peak <= limit, "{} bytes of input took {peak} bytes of memory", input.len());
        is_accepted
    }
}

/// After a change of format, a target would otherwise stop at the first checksum and find nothing.
#[test]
fn every_seed_is_accepted() {
    for target in [CLICKS, FEED, IMPORT, JOURNAL, LANE, RECORD, SEGMENT] {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{}", target.name);
        for seed in seeds {
            assert!(target.run(&seed), "{}: {}", target.name, seed.escape_ascii());
        }
    }
}
