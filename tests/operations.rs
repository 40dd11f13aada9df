//! What an operator is given: `check-config`, examples, units, the package, metrics, alerts and the dashboard.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use shortstop_harness::{
    Authority, Launch, Message, Node, Process, Redis, Wire, free_address, unused_address, wait_until,
};
use tempfile::TempDir;

use crate::fleet::{self, each, serve};

const UNITS: [(&str, &str); 3] =
    [("shortstop", "serve"), ("shortstop-control", "control"), ("shortstop-proxy", "proxy")];

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(shipped(path)).unwrap()
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}:\n{printed}{errors}");
    printed
}

fn check_config(launch: &Launch, role: &str, config: &str) -> Result<(), String> {
    fs::write(launch.scratch("checked.toml"), config).unwrap();
    let output = fleet::run(launch, &["check-config", role, "--config", "checked.toml"]);
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[test]
fn check_config_finds_faults_and_disturbs_nothing() {
    let server = serve().start();
    let in_use = format!("listen = '{}'\napi_listen = '{}'\ndata_dir = 'data'", server.redirects(), server.api());
    assert_eq!(check_config(&server.launch, "serve", &in_use), Ok(()));
    assert_eq!(check_config(&server.launch, "control", "data_dir = 'new'\ngeoip = 'only for a proxy'"), Ok(()));
    assert!(!server.launch.scratch("new").exists());
    let faults = [
        ("serve", "lisen = 1", "\"lisen\""),
        ("serve", "threads = 0", "\"threads\""),
        ("serve", "listen = '0.0.0.0:8081'", "--listen and --api-listen"),
        ("serve", "upstream = 'http://127.0.0.1:8080'", "own --listen"),
        ("serve", "listen = '[::]:8080'\ndomain_upstream = 'a.example=http://127.0.0.2:8080'", "own --listen"),
        ("serve", "tls_listen = '127.0.0.1:8443'\nupstream = 'https://localhost:8443'", "own --tls-listen"),
        ("serve", "geoip = 'checked.toml'", "--geoip"),
        ("serve", "tls_listen = '127.0.0.1:0'\ntls_cert = 'absent.pem'\ntls_key = 'absent.pem'", "absent.pem"),
        ("control", "api_tls_cert = 'absent.pem'\napi_tls_key = 'absent.pem'", "absent.pem"),
        ("control", "database = 'mysql://db.example'", "postgres://"),
        ("control", "feed_token = 'secret'\napi_listen = '0.0.0.0:8081'", "unencrypted"),
        ("proxy", "", "SHORTSTOP_FEED_TOKEN"),
    ];
    for (role, config, cause) in faults {
        let error = check_config(&server.launch, role, config).expect_err(config);
        assert!(error.contains(cause), "{config}: {error}");
    }
}

#[test]
fn each_example_is_valid_with_and_without_its_commented_settings() {
    let authority = Authority::generate();
    let leaf = authority.issue(&["s.example"]);
    let examples = [("serve", "shortstop"), ("control", "fleet/control"), ("proxy", "fleet/proxy")];
    for (role, name) in examples {
        let launch = if role == "serve" { serve() } else { fleet::control() };
        let example = read(&format!("conf/{name}.toml"))
            .replace("/var/log/shortstop/access.log", launch.scratch("access.log").to_str().unwrap())
            .replace("/etc/shortstop/chain.pem", leaf.certificate.to_str().unwrap())
            .replace("/etc/shortstop/key.pem", leaf.key.to_str().unwrap());
        let uncommented: Vec<_> = example
            .lines()
            .map(|line| line.strip_prefix("# ").filter(|rest| rest.contains(" = ")).unwrap_or(line))
            .collect();
        for config in [uncommented.join("\n"), example.clone()] {
            assert_eq!(check_config(&launch, role, &config), Ok(()), "{config}");
        }
    }
}

#[test]
fn the_install_pages_configuration_is_valid() {
    let page = read("docs/install.md");
    let config = page.split_once("<<'EOF'\n").unwrap().1.split_once("EOF\n").unwrap().0;
    assert_eq!(check_config(&serve(), "serve", config), Ok(()));
}

#[test]
fn the_units_pass_systemds_checks() {
    for (unit, _) in UNITS {
        let unit = shipped(&format!("systemd/{unit}.service"));
        succeed(Command::new("systemd-analyze").args(["verify", "--recursive-errors=no"]).arg(&unit));
        // An exposure of 2 out of 10.
        succeed(Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=20"]).arg(&unit));
    }
}

#[test]
fn the_package_holds_a_server_that_runs_and_the_files_that_its_units_name() {
    let root = TempDir::new().unwrap();
    let package =
        succeed(Command::new(shipped("scripts/package")).arg(env!("CARGO_BIN_EXE_shortstop")).arg(root.path()));
    succeed(Command::new("dpkg-deb").args(["--extract", package.trim()]).arg(root.path()));
    let fields = succeed(Command::new("dpkg-deb").args(["--field", package.trim(), "Version", "Depends"]));
    assert!(fields.contains(env!("CARGO_PKG_VERSION")) && fields.contains("libc6"), "{fields}");
    for (unit, role) in UNITS {
        let unit = fs::read_to_string(root.path().join(format!("lib/systemd/system/{unit}.service"))).unwrap();
        let config = unit.split_once(&format!("shortstop {role} --config /")).unwrap().1.lines().next().unwrap();
        assert!(root.path().join(config).is_file(), "{config}");
    }
    let config = root.path().join("etc/shortstop/shortstop.toml");
    let server = Launch::serve(root.path().join("usr/bin/shortstop")).flag("--config", config.display()).start_fresh();
    assert_eq!(server.alias("a", "tel:1")["short_url"], "https://s.example/a");
    assert_eq!(server.follow("/a"), Ok("tel:1".to_owned()));
}

/// Both planes, with what it takes to have every metric, and a little traffic.
fn monitored(redis: &Redis, authority: &Authority) -> Node {
    let leaf = authority.issue(&["s.example"]);
    let launch = serve().flag("--redis", &redis.url).flag("--tls-listen", free_address());
    let server =
        launch.flag("--tls-cert", leaf.certificate.display()).flag("--tls-key", leaf.key.display()).start_fresh();
    stir(&server, "first");
    server
}

/// Puts `word` everywhere that a client can put text.
fn stir(server: &Node, word: &str) {
    server.alias(word, &format!("https://{word}.example/"));
    server.get(&format!("/v1/links/{word}"));
    for method in ["GET".to_owned(), word.to_uppercase()] {
        for path in ["/", "/absent-", "/v1/", "/v1/links/absent-"].map(|start| format!("{start}{word}")) {
            let request = Message::request(&method, &path, &format!("{word}.example")).with("user-agent", word);
            server.visit_with(&request.clone().with("referer", format!("https://{word}.example/")));
            server.send(&request.with("authorization", format!("Bearer {word}")));
            server.call(&method, &path, Value::Null);
        }
    }
}

fn series(server: &Node) -> BTreeSet<String> {
    let text = server.operations("/metrics").text();
    text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect()
}

#[test]
fn metrics_are_well_formed_and_documented_and_traffic_adds_no_series() {
    let (redis, authority) = (Redis::single(), Authority::generate());
    let server = monitored(&redis, &authority);
    let (text, file) = (server.operations("/metrics").text(), server.launch.scratch("metrics"));
    fs::write(&file, &text).unwrap();
    succeed(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(file).unwrap()));

    let manual = read("docs/operations.md");
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE shortstop_")?.split(' ').next()) {
        assert!(
            [format!("`{name}`"), format!("`{name}{{")].iter().any(|entry| manual.contains(entry)),
            "{name} is not documented"
        );
    }

    let before = series(&server);
    stir(&server, "second");
    assert_eq!(series(&server).difference(&before).collect::<Vec<_>>(), Vec::<&String>::new());
}

fn rules(file: &str) -> Value {
    serde_yaml::from_str(&read(&format!("conf/monitoring/{file}"))).unwrap()
}

#[test]
fn every_alert_passes_a_test_and_has_a_runbook_entry() {
    succeed(Command::new("promtool").args(["test", "rules"]).arg(shipped("conf/monitoring/alerts.test.yml")));
    let (alerts, tests, runbook) = (rules("alerts.yml"), rules("alerts.test.yml"), read("docs/runbook.md"));
    let alerts = each(&alerts["groups"][0]["rules"], "alert");
    let tested: Vec<_> = tests["tests"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|test| each(&test["alert_rule_test"], "alertname"))
        .collect();
    assert_eq!(tested, alerts);
    assert_eq!(runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect::<Vec<_>>(), alerts);
}

/// `None` until Prometheus is ready. A query that it refuses is a panic.
fn ask(prometheus: SocketAddr, path: &str) -> Option<Value> {
    let answer = Wire::try_connect(prometheus)?.exchange(&Message::request("GET", path, "prometheus"))?;
    (answer.status() != 503).then(|| answer.expect(200).json()["data"].take())
}

#[test]
fn a_real_prometheus_has_data_for_every_query_of_the_dashboard_and_every_metric_of_the_alerts() {
    let (redis, authority) = (Redis::single(), Authority::generate());
    let server = monitored(&redis, &authority);
    let config = read("conf/monitoring/prometheus.yml")
        .replace("15s", "1s")
        .replace("127.0.0.1:8082", &server.ops().to_string());
    fs::write(server.launch.scratch("prometheus.yml"), config).unwrap();
    fs::write(server.launch.scratch("alerts.yml"), read("conf/monitoring/alerts.yml")).unwrap();
    let address = unused_address();
    let _prometheus = Process::spawn(
        Command::new("prometheus")
            .current_dir(server.launch.scratch(""))
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"])
            .arg(format!("--web.listen-address={address}")),
    );

    let dashboard: Value = serde_json::from_str(&read("conf/monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let mut queries: Vec<_> = panels.flat_map(|panel| each(&panel["targets"], "expr")).collect();
    assert!(!queries.is_empty());
    let instances = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    queries.push(instances.strip_prefix("label_values(").unwrap().strip_suffix(", instance)").unwrap());
    let alerts = rules("alerts.yml");
    let words = each(&alerts["groups"][0]["rules"], "expr")
        .into_iter()
        .flat_map(|rule| rule.split(|c: char| c != '_' && !c.is_alphanumeric()));
    queries.extend(words.filter(|word| word.starts_with("shortstop_")));
    for query in queries {
        let query = query.replace("$__rate_interval", "1m").replace("$instance", ".+");
        let path = format!("/api/v1/query?query={}", utf8_percent_encode(&query, NON_ALPHANUMERIC));
        wait_until(&query, || ask(address, &path).is_some_and(|data| !data["result"][0].is_null()));
    }
}
