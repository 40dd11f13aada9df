//! Several control nodes on one store.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use shortstop_harness::{
    ClickSource, MadeClick, Message, Node, OUTAGES, Outage, Relay, Signal, eventually, wait_until,
};
use shortstop_model::time::Millis;

use crate::databases::Shards;
use crate::fleet::{self, add_domain, assert_serves, client, each, in_parallel, link_with, listed, numbered_links};

fn two_nodes(shards: &Shards) -> [Node; 2] {
    ["east", "west"].map(|name| shards.control().flag("--node-name", name).start())
}

#[test]
fn a_write_on_either_node_holds_on_every_node_and_proxy_once_it_is_answered() {
    let shards = Shards::start(2);
    let nodes = two_nodes(&shards);
    let proxies =
        [0, 1].map(|at| fleet::proxy(nodes[at].api()).flag("--node-name", format!("edge-{at}")).start_fresh());
    let generated = in_parallel(4, |client| {
        let (near, far) = (&nodes[client % 2], &nodes[1 - client % 2]);
        for round in 0..10 {
            let alias = format!("link-{client}-{round}");
            let seen = || proxies.each_ref().map(|proxy| proxy.follow(&format!("/{alias}")));
            near.alias(&alias, "tel:1");
            assert_eq!(seen(), [Ok("tel:1".into()), Ok("tel:1".into())]);
            far.edit(&alias, json!({ "long_url": "tel:2" }));
            assert_eq!(seen(), [Ok("tel:2".into()), Ok("tel:2".into())]);
            near.ban(&alias);
            assert_eq!(seen(), [Err(410), Err(410)]);
        }
        numbered_links(near, 200)
    })
    .concat();
    assert_eq!(generated.iter().map(|(path, _)| path).collect::<BTreeSet<_>>().len(), 800);
    proxies.iter().for_each(|proxy| assert_serves(proxy, &generated));

    add_domain(&nodes[0], "t.example");
    link_with(&nodes[1], "abroad", json!({ "domain": "t.example" }));
    let key = nodes[0].call("POST", "/v1/keys", json!({ "name": "k", "scopes": ["links:read"] })).expect(201).json();
    let read = Message::request("GET", "/v1/links", "api")
        .with("authorization", format!("Bearer {}", key["key"].as_str().unwrap()));
    nodes[1].send(&read).expect(200);
    nodes[0].call("DELETE", &format!("/v1/keys/{}", key["id"]), Value::Null).expect(204);
    nodes[1].send(&read).expect(401);

    wait_until("each node to show the other's proxy", || {
        nodes.iter().all(|node| {
            let status = node.get("/v1/status");
            let pairs = each(&status["proxies"], "name").into_iter().zip(each(&status["proxies"], "node"));
            pairs.collect::<BTreeSet<_>>() == BTreeSet::from([("edge-0", "east"), ("edge-1", "west")])
        })
    });
    let (succeeded, said) = client(&nodes[0], &["status"]);
    assert!(succeeded && ["edge-0", "edge-1", "east", "west"].iter().all(|name| said.contains(name)), "{said}");
}

#[test]
fn claims_that_race_over_two_nodes_and_three_shards_give_one_link_each() {
    const COUNT: usize = 40;
    let shards = Shards::start(3);
    let nodes = two_nodes(&shards);
    let bulk = |link: fn(usize) -> Value| {
        Message::api("POST", "/v1/bulk/links", &json!({ "links": (0..COUNT).map(link).collect::<Value>() }))
    };
    let calls = [
        bulk(|number| json!({ "long_url": format!("tel:{number}") })).with("idempotency-key", "once"),
        bulk(|number| json!({ "long_url": "tel:1", "external_id": format!("row-{number}") })),
        bulk(|number| json!({ "long_url": format!("sms:{number}"), "reuse_existing": true })),
        bulk(|number| json!({ "long_url": "tel:1", "custom_alias": format!("a{number}"), "reuse_existing": true })),
    ];
    for (earlier, call) in calls.iter().enumerate() {
        let answers = in_parallel(12, |client| nodes[client % 2].send(call).expect(200).json());
        for answer in &answers {
            assert_eq!(each(&answer["results"], "code"), each(&answers[0]["results"], "code"), "way {earlier}");
        }
        assert_eq!(listed(&nodes[0], "").len(), (earlier + 1) * COUNT);
    }
    let rivals = in_parallel(12, |client| {
        let link = json!({ "long_url": "tel:1", "custom_alias": format!("rival-{client}"), "external_id": "wanted" });
        nodes[client % 2].call("POST", "/v1/links", link).status()
    });
    assert_eq!([201, 200].map(|status| rivals.iter().filter(|got| **got == status).count()), [1, 11], "{rivals:?}");
    assert_eq!(listed(&nodes[1], "q=rival-").len(), 1);
}

#[test]
fn nodes_cannot_deadlock_over_their_leases() {
    let shards = Shards::start(1);
    let nodes = two_nodes(&shards);
    // Any two transactions that write leases at once now wait for each other, as they do by chance in opposite orders.
    shards.servers[0].sql(
        "CREATE SEQUENCE public.turns;
         CREATE FUNCTION public.entangle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM nextval('public.turns'), pg_advisory_xact_lock(1, pg_backend_pid()), pg_sleep(0.1);
             PERFORM pg_advisory_xact_lock(1, pid) FROM pg_stat_activity;
             RETURN NEW;
         END $$;
         CREATE TRIGGER entangle BEFORE INSERT ON shortstop.leases FOR EACH ROW EXECUTE FUNCTION public.entangle()",
    );
    wait_until("many renewals", || {
        nodes.iter().for_each(|node| drop(node.shorten_all(["tel:1"])));
        shards.servers[0].sql("SELECT last_value >= 40 FROM public.turns") == "t"
    });
    assert!(!shards.servers[0].output().contains("deadlock"));
}

#[test]
fn the_survivor_takes_over_the_jobs_and_the_proxies_of_a_lost_node() {
    for outage in OUTAGES {
        let shards = Shards::start(1);
        let mut nodes = two_nodes(&shards);
        let holds = |node: &Node, job: &str| node.metric(&format!("job_held{{name=\"{job}\"}}")) == 1.0;
        let holder = eventually("a holder", || nodes.iter().position(|node| holds(node, "tidy")));
        nodes.swap(0, holder);
        let urls = nodes.each_ref().map(|node| format!("http://{}", node.api()));
        let [mut lost, survivor] = nodes;
        assert!(!holds(&survivor, "tidy"));
        let proxy = fleet::proxy(lost.api()).repeated_flag("--control", urls).start_fresh();
        let mut links = numbered_links(&lost, 50);

        lost.fail(outage);
        links.extend(numbered_links(&survivor, 50));
        proxy.wait_until_fresh();
        assert_serves(&proxy, &links);
        let jobs = ["segments", "tidy", "leaderboard"];
        wait_until("the jobs to pass on", || jobs.iter().all(|job| holds(&survivor, job)));
        survivor.rebuild_snapshots();
        assert_eq!(proxy.metric("snapshot_records"), 100.0);

        lost.recover();
        assert!(!jobs.iter().any(|job| holds(&lost, job)), "{outage:?}: it still takes a job for its own");
        assert_serves(&proxy, &numbered_links(&lost, 50));
        assert!(jobs.iter().all(|job| holds(&survivor, job)));
    }
}

#[test]
fn the_leaderboard_on_any_node_has_the_clicks_of_all_and_counts_a_batch_once() {
    let shards = Shards::start(2);
    let nodes = two_nodes(&shards);
    let aliases = shards.aliases(&nodes[0], "a");
    let [first, second] = [0, 1].map(|at| {
        let born = nodes[at].alias(&aliases[at], "tel:1")["version"].as_u64().unwrap();
        MadeClick { code: &aliases[at], born, time: Millis::now(), visitor: 1, labels: [""; 6] }
    });
    let mut source = ClickSource::new(&nodes[0]);
    nodes[0].deliver(&source.batches([first, first, second]));
    nodes[1].deliver(&source.batches([second, second, second]));
    let repeated = source.batches([first, second]);
    in_parallel(8, |client| nodes[client % 2].deliver(&repeated));
    for node in &nodes {
        assert_eq!(node.get("/v1/stats")["clicks"], 8);
        wait_until("the leaderboard", || {
            let top = &node.get("/v1/top?window=all")["links"];
            each(top, "code") == [second.code, first.code] && top[0]["clicks"] == 5 && top[1]["clicks"] == 3
        });
    }
}

#[test]
fn a_proxy_leaves_a_node_that_has_lost_its_database() {
    let shards = Shards::start(1);
    let (whole, server) = (shards.control().start(), shards.servers[0].address);
    let relay = Relay::start(server, Duration::ZERO);
    let relayed = shards.urls()[0].replace(&server.to_string(), &relay.address.to_string());
    let cut_off = fleet::control().flag("--database", relayed).start();
    let both = [&cut_off, &whole].map(|node| format!("http://{}", node.api()));
    let proxy = fleet::proxy(cut_off.api()).repeated_flag("--control", both).start_fresh();
    relay.fail(Outage::Killed);
    whole.wait_for_metric("feed_followers", |followers| followers == 1.0);
    whole.alias("new", "tel:1");
    assert_eq!(proxy.follow("/new").as_deref(), Ok("tel:1"));
}

#[test]
fn edits_on_one_node_show_at_once_on_a_proxy_whose_own_node_is_stopping() {
    let shards = Shards::start(1);
    let mut nodes = two_nodes(&shards);
    // The delay leaves time for several edits while the proxy is between nodes.
    let relays = nodes.each_ref().map(|node| Relay::start(node.api(), Duration::from_millis(100)));
    let urls = relays.each_ref().map(|relay| format!("http://{}", relay.address));
    let proxy = fleet::proxy(relays[0].address).repeated_flag("--control", urls).start_fresh();
    nodes[0].alias("edited", "tel:0");
    let followed = eventually("its node", || nodes.iter().position(|node| node.metric("feed_followers") == 1.0));
    nodes.swap(0, followed);
    let [mut stopping, staying] = nodes;

    stopping.process.signal(Signal::TERM);
    let mut edits = 0;
    wait_until("the proxy to change nodes, and the first to end", || {
        edits += 1;
        let target = format!("tel:{edits}");
        staying.edit("edited", json!({ "long_url": target }));
        assert_eq!(proxy.follow("/edited"), Ok(target));
        stopping.process.has_ended() && staying.metric("feed_followers") == 1.0
    });
    assert!(stopping.process.wait().success(), "{}", stopping.process.output());
}
