//! A real PostgreSQL server on a directory and a port of its own.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::daemon::{Daemon, output_of, text_of};
use crate::{Authority, Outage, Signal, unused_address};

/// With `mmap`, a killed server leaves nothing in `/dev/shm`.
const SETTINGS: [&str; 3] = ["unix_socket_directories=", "max_connections=300", "dynamic_shared_memory_type=mmap"];
/// Killing a process loses nothing that the kernel holds, so tests need no flushes.
const FOR_TESTS: [&str; 3] = ["fsync=off", "full_page_writes=off", "shared_buffers=32MB"];
const FOR_BENCHMARKS: [&str; 2] = ["shared_buffers=1GB", "max_wal_size=4GB"];

/// PostgreSQL refuses to run as root, so root runs it with this user and group.
static OWNER: LazyLock<Option<[u32; 2]>> = LazyLock::new(|| {
    let id = |flag: &str| text_of(Command::new("id").args([flag, "postgres"])).parse::<u32>().expect("an id");
    rustix::process::geteuid().is_root().then(|| ["-u", "-g"].map(id))
});

/// An archive of a new data directory. It is held in memory because nothing would remove a static's files.
static TEMPLATE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let directory = owned_directory();
    let mut initdb = as_owner(program("initdb"), &directory);
    initdb.args(["--pgdata", "data", "--username", "shortstop", "--auth", "trust", "--encoding", "UTF8", "--no-sync"]);
    // Like most real servers, it does not sort text by its bytes.
    output_of(initdb.args(["--locale", "C", "--locale-provider", "icu", "--icu-locale", "en"]));
    output_of(as_owner("tar", &directory).args(["-cf", "-", "data"]))
});

pub struct Postgres {
    pub address: SocketAddr,
    databases: usize,
    daemon: Daemon,
    directory: TempDir,
}

impl Postgres {
    /// With that many empty databases.
    pub fn start(databases: usize) -> Self {
        Self::new(databases, &FOR_TESTS, None)
    }

    /// Flushes each commit, as PostgreSQL does by default.
    pub fn durable(databases: usize) -> Self {
        Self::new(databases, &FOR_BENCHMARKS, None)
    }

    /// Refuses connections without TLS.
    pub fn encrypted(databases: usize, authority: &Authority) -> Self {
        Self::new(databases, &[&FOR_TESTS[..], &["ssl=on"]].concat(), Some(authority))
    }

    fn new(databases: usize, settings: &[&str], authority: Option<&Authority>) -> Self {
        let (directory, address) = (owned_directory(), unused_address());
        let mut tar = as_owner("tar", &directory).args(["-xf", "-"]).stdin(Stdio::piped()).spawn().expect("tar");
        tar.stdin.take().expect("piped").write_all(&TEMPLATE).expect("tar takes the template");
        assert!(tar.wait().expect("its status").success(), "cannot unpack the template");
        let data = directory.path().join("data");
        let kind = if authority.is_some() { "hostssl" } else { "host" };
        fs::write(data.join("pg_hba.conf"), format!("{kind} all all 127.0.0.0/8 trust\n")).expect("the access rule");
        if let Some(authority) = authority {
            let leaf = authority.issue(&[&address.ip().to_string()]);
            for (file, copy) in [(leaf.certificate, data.join("server.crt")), (leaf.key, data.join("server.key"))] {
                fs::copy(file, &copy).expect("a copy");
                hand_over(&copy, 0o600);
            }
        }

        let mut command = as_owner(program("postgres"), &directory);
        command.args(["-D", "data", "-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
        command.args(SETTINGS.iter().chain(settings).flat_map(|setting| ["-c", *setting]));
        let daemon = Daemon::start(command, "database system is ready to accept connections");
        let server = Self { address, databases, daemon, directory };
        server.release_shared_memory();
        server.administer((1..=databases).map(|number| format!("CREATE DATABASE shard{number}")));
        server
    }

    /// Of its first database, with indexes.
    pub fn stored_bytes(&self) -> u64 {
        self.sql("SELECT pg_database_size(current_database())").parse().expect("a size")
    }

    /// Runs a statement in its first database, and returns the rows as text.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        let mut psql = as_owner(program("psql"), &self.directory);
        text_of(psql.args(["--no-psqlrc", "--tuples-only", "--command", statement, &self.url()]))
    }

    /// All that it has printed, through its restarts.
    pub fn output(&self) -> String {
        self.daemon.output()
    }

    /// Stands for a backup or a restore. Nobody may be using either database.
    pub fn copy_database(&self, from: &str, to: &str) {
        self.administer([format!("DROP DATABASE IF EXISTS {to}"), format!("CREATE DATABASE {to} TEMPLATE {from}")]);
    }

    fn administer(&self, statements: impl IntoIterator<Item = String>) {
        let mut psql = as_owner(program("psql"), &self.directory);
        psql.args(["--no-psqlrc", "--set", "ON_ERROR_STOP=1", &self.url_of("postgres")]);
        output_of(psql.args(statements.into_iter().map(|statement| format!("--command={statement}"))));
    }

    pub fn urls(&self) -> Vec<String> {
        (1..=self.databases).map(|number| self.url_of(&format!("shard{number}"))).collect()
    }

    /// Of its first database.
    pub fn url(&self) -> String {
        self.url_of("shard1")
    }

    fn url_of(&self, database: &str) -> String {
        format!("postgres://shortstop@{}/{database}", self.address)
    }

    /// Its write-ahead log, which has all that was lately stored.
    pub fn log_directory(&self) -> PathBuf {
        self.directory.path().join("data/pg_wal")
    }

    /// Strikes every one of its processes.
    pub fn fail(&mut self, outage: Outage) {
        self.daemon.fail(outage);
    }

    /// Lets none of its processes write to a file, and returns once it has shut down. It panics at its next write to the
    /// log, and then has no room to start over. `recover` brings it back with room.
    pub fn fill_disk(&mut self) {
        let process = &mut self.daemon.process;
        // Paused, it neither starts children nor reaps them.
        process.pause();
        for id in process.family() {
            // Even root may lack the right to limit another user's process.
            let mut prlimit = as_owner("prlimit", &self.directory);
            output_of(prlimit.args(["--fsize=0:", "--pid", &id.as_raw_nonzero().to_string()]));
        }
        process.signal(Signal::CONT);
        process.wait();
    }

    pub fn recover(&mut self) {
        let restarts = self.daemon.process.has_ended();
        self.daemon.recover();
        if restarts {
            self.release_shared_memory();
        }
    }

    /// Has the kernel free this server's System V segment with its last process. After `kill -9` it would stay.
    fn release_shared_memory(&self) {
        let lock = fs::read_to_string(self.directory.path().join("data/postmaster.pid")).expect("its lock file");
        let segment = lock.lines().nth(6).and_then(|line| line.split_whitespace().nth(1)).expect("a segment's id");
        output_of(Command::new("ipcrm").args(["--shmem-id", segment]));
    }
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let installed = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
    installed.max().unwrap_or_default().join(name)
}

/// Without the caller's `PG*` variables, which could name another server.
fn as_owner(program: impl AsRef<Path>, directory: &TempDir) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).current_dir(directory);
    if let Some([user, group]) = *OWNER {
        command.uid(user).gid(group);
    }
    command
}

fn owned_directory() -> TempDir {
    let directory = TempDir::with_prefix("shortstop-postgres-").expect("a temporary directory");
    hand_over(directory.path(), 0o700);
    directory
}

fn hand_over(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).expect("its mode");
    if let Some([user, group]) = *OWNER {
        chown(path, Some(user), Some(group)).expect("its owner");
    }
}
