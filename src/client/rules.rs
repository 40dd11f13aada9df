//! A link's rules: reading them from a file, showing them, and trying a visit against them.

use std::fs::File;
use std::io::{Read, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use shortstop_model::agent::{Device, System};

use super::output::{cell, columns, items, record};
use super::patch::given;

/// The most that the API takes in one body.
const MAX_FILE_BYTES: u64 = 256 << 10;
const CONDITIONS: [&str; 7] = ["device", "os", "country", "language", "query", "from", "until"];

#[derive(clap::Args)]
pub(crate) struct Visit {
    /// The visitor's User-Agent
    #[arg(long, value_name = "TEXT")]
    user_agent: Option<String>,
    /// The device, whatever the user agent says
    #[arg(long, value_parser = Device::ALL.map(Device::name))]
    device: Option<String>,
    /// The system, whatever the user agent says
    #[arg(long, value_parser = System::ALL.map(System::name))]
    os: Option<String>,
    /// The visitor's country, such as DE
    #[arg(long, value_name = "CODE")]
    country: Option<String>,
    /// The visitor's Accept-Language, such as pt-BR
    #[arg(long, value_name = "TAGS")]
    language: Option<String>,
    /// The visit's query, such as utm_source=mail
    #[arg(long, value_name = "TEXT")]
    query: Option<String>,
    /// What follows the code in the visit's path
    #[arg(long, value_name = "REST")]
    path: Option<String>,
    /// The visit's RFC 3339 time [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// The visitor's address, which with the user agent decides a split
    #[arg(long, value_name = "IP")]
    address: Option<String>,
    /// Try the rules in this file in place of the link's own; - is standard input
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl Visit {
    pub(super) fn body(&self) -> anyhow::Result<Value> {
        let rules = self.rules.as_deref().map(read).transpose()?;
        let fields = json!({
            "user_agent": self.user_agent,
            "device": self.device,
            "os": self.os,
            "country": self.country,
            "accept_language": self.language,
            "query": self.query,
            "path": self.path,
            "at": self.at,
            "address": self.address,
            "rules": rules,
        });
        Ok(given(fields).into())
    }
}

pub(super) fn read(path: &Path) -> anyhow::Result<Value> {
    parse(path).with_context(|| format!("cannot read the rules in {}", path.display()))
}

/// Takes a list of rules, or a link that has some, as `link get --json` prints it.
fn parse(path: &Path) -> anyhow::Result<Value> {
    let file: Box<dyn Read> = if path == "-" { Box::new(stdin()) } else { Box::new(File::open(path)?) };
    let mut text = String::new();
    file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "the file is over {MAX_FILE_BYTES} bytes long");
    let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).context("it is not JSON")?;
    match json.get("rules").unwrap_or(&json) {
        Value::Array(rules) if rules.is_empty() => bail!("there are none; `link edit --clear rules` removes a link's"),
        rules @ Value::Array(_) => Ok(rules.clone()),
        _ => bail!(r#"expected a list, as in [{{"os": ["ios"], "long_url": "https://example.com/"}}]"#),
    }
}

/// A line for each rule, or for each variant of its split.
pub(super) fn describe(rules: &Value) -> String {
    let mut rows = Vec::new();
    for (index, rule) in items(rules).iter().enumerate() {
        let variant = |variant: &Value| {
            let weight = variant["weight"].as_u64().unwrap_or(1);
            format!("{} ({}, weight {weight})", cell(&variant["long_url"]), cell(&variant["name"]))
        };
        let targets: Vec<String> = match items(&rule["split"]) {
            [] => vec![cell(&rule["long_url"])],
            split => split.iter().map(variant).collect(),
        };
        let mut start = [(index + 1).to_string(), cell(&rule["name"]), conditions(rule)];
        for target in targets {
            rows.push(std::mem::take(&mut start).into_iter().chain([target]).collect::<Vec<_>>());
        }
    }
    columns(rows)
}

fn conditions(rule: &Value) -> String {
    let condition = |name: &str| {
        let value = match &rule[name] {
            query @ Value::Object(_) if query["value"].is_null() => cell(&query["name"]),
            query @ Value::Object(_) => format!("{}={}", cell(&query["name"]), cell(&query["value"])),
            other => cell(other),
        };
        (!value.is_empty()).then(|| format!("{name} {value}"))
    };
    let all: Vec<_> = CONDITIONS.into_iter().filter_map(condition).collect();
    if all.is_empty() { "always".to_owned() } else { all.join("; ") }
}

/// Rules are numbered from 1 for people, as in the statistics.
pub(super) fn describe_match(answer: &Value) -> String {
    let mut shown = answer.clone();
    shown["rule"] = answer["rule"].as_u64().map_or_else(|| json!("none"), |index| json!(index + 1));
    record(&shown, &["long_url", "rule", "name", "variant", "device", "os", "state"])
}
