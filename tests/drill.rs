//! A short fault drill of each set-up, and proof that its checker can fail.

use std::time::Duration;

use shortstop_drill::check::{Invariant, check};
use shortstop_drill::fault::{Action, Fault, Part};
use shortstop_drill::history::{Answer, CREATED, Episode, History, Outcome, Sample, State, Visit, Write};
use shortstop_drill::soak::{Gauge, Soak};
use shortstop_drill::time::{Span, Time};
use shortstop_drill::{Drill, Setup};

const BINARY: &str = env!("CARGO_BIN_EXE_shortstop");
/// A run that fails leaves its history and logs here.
const OUT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/drill");
/// Every kind that the single process has.
const FAULTS: usize = 8;
const GONE: Answer = Answer::Shows(State::Gone);

fn drill(setup: Setup, faults: usize) -> Drill {
    // A debug build among other tests can be slow to reach its spool.
    Drill { binary: BINARY.into(), setup, seed: 1, faults, out: OUT.into(), spool_slack: Duration::from_millis(1500) }
}

fn assert_survives(setup: Setup) {
    let findings = drill(setup, FAULTS).run().unwrap();
    assert!(findings.passed(), "{findings}");
    let history = History::load(&findings.directory.join("history.jsonl")).unwrap();
    assert_eq!((history.episodes.len(), history.visits.len()), (FAULTS, findings.history.visits.len()));
    assert!(check(&history).passed());
    assert_planted_violations_are_found(&history);
    assert_excuses_are_narrow(&history);
    assert_only_separation_excuses_ignorance(&history);
    std::fs::remove_dir_all(findings.directory).unwrap();
}

#[test]
fn a_fleet_keeps_its_promises_and_planted_violations_are_found() {
    assert_survives(Setup::Fleet);
}

#[test]
fn the_single_process_keeps_its_promises_and_planted_violations_are_found() {
    assert_survives(Setup::Single);
}

/// One of the last visits to the first proxy, for a link that was edited and never deleted, and that the proxy has
/// vouched for since.
fn visit_to_edited_link(history: &History) -> Visit {
    let vouched = history.samples.iter().rfind(|sample| sample.proxy == 0 && sample.is_fresh).unwrap().span.start;
    let is_settled = |link: usize| {
        let mut writes = history.writes.iter().filter(|write| write.link == link);
        writes.all(|write| {
            write.state != State::Gone && write.outcome == Outcome::Acknowledged && write.span.end < vouched
        })
    };
    let is_edited = |visit: &Visit| matches!(visit.answer, Answer::Shows(State::Live(1..)));
    history.visits.iter().rfind(|visit| visit.proxy == 0 && is_edited(visit) && is_settled(visit.link)).unwrap().clone()
}

/// A moment after everything else.
fn afterwards(history: &History) -> Span {
    let start = history.total.unwrap().span.end.plus(Duration::from_secs(60));
    Span { start, end: start.plus(Duration::from_millis(1)) }
}

#[track_caller]
fn assert_found(history: &History, invariant: Invariant, plant: impl FnOnce(&mut History)) {
    let mut history = history.clone();
    plant(&mut history);
    let verdict = check(&history);
    assert!(verdict.tally(invariant).violations == 1 && !verdict.passed(), "{invariant:?}:\n{verdict}");
    assert!(verdict.to_string().contains(&format!("VIOLATION of {invariant:?}")), "{verdict}");
}

fn assert_planted_violations_are_found(history: &History) {
    let (visit, span) = (visit_to_edited_link(history), afterwards(history));
    for (invariant, answer) in [
        (Invariant::Known, GONE),
        (Invariant::Live, Answer::Shows(CREATED)),
        (Invariant::Forward, Answer::Shows(CREATED)),
        (Invariant::Resident, Answer::Status(503)),
        (Invariant::Resident, Answer::NoConnection),
        (Invariant::Genuine, Answer::Stray("https://example.com/".to_owned())),
        (Invariant::Genuine, Answer::Shows(State::Live(u32::MAX))),
    ] {
        assert_found(history, invariant, |history| history.visits.push(Visit { span, answer, ..visit }));
    }

    let read = history.reads.iter().rposition(|read| read.link == visit.link).unwrap();
    for answer in [GONE, Answer::Shows(CREATED)] {
        assert_found(history, Invariant::Durable, |history| history.reads[read].answer = answer);
    }
    assert_found(history, Invariant::Unique, |history| history.writes[1].code = history.writes[0].code.clone());

    let visits = history.visits.iter().filter(|other| other.link == visit.link).count() as u64;
    let all_visits = history.visits.len() as u64;
    for (invariant, of_link, in_all) in
        [(Invariant::NoClickInvented, visits + 1, all_visits + 1), (Invariant::NoClickLost, 0, 1)]
    {
        assert_found(history, invariant, |history| history.reads[read].clicks = Some(of_link));
        assert_found(history, invariant, |history| history.total.as_mut().unwrap().clicks = in_all);
    }

    let unvisited = check(&History { visits: Vec::new(), reads: Vec::new(), total: None, ..history.clone() });
    assert!(!unvisited.passed() && unvisited.to_string().contains("it judged nothing"), "{unvisited}");
}

fn assert_excuses_are_narrow(history: &History) {
    let (visit, span) = (visit_to_edited_link(history), afterwards(history));
    let (cut, forgetting) = ((Part::FeedPath(0), Action::Kill), (Part::Proxy(0), Action::SpoilJournal));
    let (killed, damaged) = ((Part::Proxy(0), Action::Kill), (Part::Proxy(0), Action::SpoilSegment));
    for (faults, answer, invariant, violations) in [
        (vec![cut], GONE, Invariant::Known, 1),
        (vec![cut], Answer::Shows(CREATED), Invariant::Live, 1),
        (vec![(Part::Shard(0), Action::Kill)], Answer::Status(503), Invariant::Resident, 1),
        (vec![killed], Answer::NoConnection, Invariant::Resident, 0),
        (vec![killed], Answer::Status(503), Invariant::Resident, 1),
        (vec![(Part::Proxy(0), Action::Upgrade)], Answer::Silence, Invariant::Resident, 1),
        (vec![(Part::Proxy(1), Action::Kill)], Answer::NoConnection, Invariant::Resident, 1),
        (vec![damaged], Answer::Status(503), Invariant::Resident, 0),
        (vec![damaged, cut], GONE, Invariant::Known, 1),
        (vec![forgetting], Answer::Shows(CREATED), Invariant::Forward, 1),
        (vec![forgetting, cut], Answer::Shows(CREATED), Invariant::Forward, 0),
    ] {
        let verdict = check(&with_faults(history, &faults, visit.partition, Visit { span, answer, ..visit }));
        assert_eq!(verdict.tally(invariant).violations, violations, "{faults:?}:\n{verdict}");
    }
}

/// For writes that the proxy has not vouched for, though it was fresh when last asked.
fn assert_only_separation_excuses_ignorance(history: &History) {
    let (visit, span) = (visit_to_edited_link(history), afterwards(history));
    let (mut history, link) = (history.clone(), usize::MAX);
    let written =
        Span { start: span.start.minus(Duration::from_secs(2)), end: span.start.minus(Duration::from_secs(1)) };
    for state in [CREATED, State::Live(1)] {
        history.writes.push(Write { span: written, link, node: 0, state, outcome: Outcome::Acknowledged, code: None });
    }
    history.samples.push(Sample { span, proxy: 0, is_fresh: true, partial: Vec::new() });
    history.samples.iter_mut().rfind(|sample| sample.proxy == 0 && sample.span.end < span.start).unwrap().is_fresh =
        true;

    let (own, other) = (visit.partition, visit.partition + 1);
    let (cut, paused) = ((Part::FeedPath(0), Action::Kill), (Part::Proxy(0), Action::Pause));
    let (hung, full) = ((Part::Shard(0), Action::Pause), (Part::Shard(0), Action::FillDisk));
    let (lost_node, lost_path) = ((Part::Control(0), Action::Kill), (Part::ShardPath(0), Action::Kill));
    for (faults, partition, answer, invariant, violations) in [
        (vec![cut], other, GONE, Invariant::Known, 0),
        (vec![paused], own, GONE, Invariant::Known, 1),
        (vec![hung], own, GONE, Invariant::Known, 0),
        (vec![full], own, GONE, Invariant::Known, 0),
        (vec![hung], other, GONE, Invariant::Known, 1),
        (vec![lost_path], own, GONE, Invariant::Known, 1),
        (vec![lost_path, lost_node], own, GONE, Invariant::Known, 0),
        (vec![lost_path, lost_node], other, GONE, Invariant::Known, 1),
        (vec![cut], own, Answer::Shows(CREATED), Invariant::Live, 1),
        (vec![hung], own, Answer::Shows(CREATED), Invariant::Live, 1),
        (vec![paused], own, Answer::Shows(CREATED), Invariant::Live, 0),
    ] {
        let verdict = check(&with_faults(&history, &faults, partition, Visit { span, link, answer, ..visit }));
        assert_eq!(verdict.tally(invariant).violations, violations, "{faults:?} in {partition}:\n{verdict}");
    }
}

/// Adds a visit, and faults in that partition for as long as it lasts.
fn with_faults(history: &History, faults: &[(Part, Action)], partition: u32, visit: Visit) -> History {
    let (mut history, span) = (history.clone(), visit.span);
    history.episodes.extend(faults.iter().map(|&(part, action)| Episode {
        number: 0,
        fault: Fault { part, action, partition, seed: 0 },
        span,
        struck: span.start,
        healed: Time::NEVER,
        dropped_clicks: 0,
        partitions: vec![partition],
    }));
    history.visits.push(visit);
    history
}

#[test]
fn a_row_deleted_behind_the_servers_back_is_found_and_the_evidence_is_kept() {
    let findings = drill(Setup::Single, 0).run_and_tamper(|server| {
        let database = rusqlite::Connection::open(server.launch.data_dir().join("control/links.db")).unwrap();
        let oldest = "SELECT code FROM links WHERE deleted_at IS NULL AND rank IS NOT NULL ORDER BY created_at LIMIT 1";
        assert_eq!(database.execute(&format!("DELETE FROM links WHERE code = ({oldest})"), []).unwrap(), 1);
    });
    let findings = findings.unwrap();
    assert!(findings.breakdown.is_none() && !findings.passed(), "{findings}");
    assert_eq!(findings.verdict.tally(Invariant::Durable).violations, 1, "{findings}");
    let kept = |name: &str| std::fs::read_to_string(findings.directory.join(name)).unwrap();
    assert!(kept("report.txt").contains("outcome: Acknowledged") && kept("proxy-0.log").contains("listening"));
    assert!(findings.directory.join("proxy-0.data/control/links.db").exists());
    std::fs::remove_dir_all(&findings.directory).unwrap();
}

#[test]
fn a_soak_reads_every_gauge_and_tells_a_leak_from_a_sawtooth() {
    let duration = Duration::from_secs(3);
    let levels =
        Soak { binary: BINARY.into(), setup: Setup::Single, seed: 1, duration, out: OUT.into() }.run().unwrap();
    assert_eq!(levels.series.len(), 3, "{levels}");
    assert!(levels.series.values().flatten().all(|reading| *reading > 0), "{levels}");
    std::fs::remove_dir_all(levels.directory).unwrap();

    let (leak, sawtooth): (Vec<u64>, Vec<u64>) = (0..60u64).map(|step| (40 + step, 40 + step % 15)).unzip();
    assert!(!Gauge::Descriptors.levels_off(&leak) && Gauge::Descriptors.levels_off(&sawtooth));
    // Over 20 minutes, that is 22 MB an hour, and one rise of 8 MB.
    let (creep, jump): (Vec<u64>, Vec<u64>) =
        (0..60u64).map(|step| (180_000_000 + step * 120_000, 180_000_000 + step / 45 * 8_000_000)).unzip();
    assert!(!Gauge::MemoryBytes.levels_off(&creep) && Gauge::MemoryBytes.levels_off(&jump));
}
