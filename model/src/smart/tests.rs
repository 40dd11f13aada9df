use std::net::Ipv4Addr;

use super::*;
use crate::key::{DomainId, Key};

fn rule(outcome: Outcome) -> Rule {
    let (devices, systems, countries, languages) = Default::default();
    Rule { name: None, devices, systems, countries, languages, query: None, from: None, until: None, outcome }
}

fn split(weights: [u16; 2]) -> Outcome {
    let variant = |(name, weight): (&str, u16)| Variant { name: name.into(), target: format!("tel:{name}"), weight };
    Outcome::Split(["A", "B"].into_iter().zip(weights).map(variant).collect())
}

fn target_for(rule: Rule, address: u32, accept_language: &str) -> Option<Vec<u8>> {
    let bytes = Smart { rules: vec![rule], ..Smart::default() }.encode();
    let visitor = Visitor {
        address: Ipv4Addr::from_bits(address).into(),
        user_agent: b"Mozilla/5.0",
        device: None,
        system: None,
        accept_language: accept_language.as_bytes(),
        query: b"",
        now: Millis(0),
    };
    Some(View::read(&bytes).ok()?.choose(Key::new(DomainId(1), "a"), &visitor, || None)?.target.to_vec())
}

#[test]
fn settings_come_back_as_they_were_and_no_part_of_them_passes_for_the_whole() {
    let full = Rule {
        name: Some("phones".into()),
        devices: vec![Device::Mobile, Device::Tv],
        systems: vec![System::Ios, System::Chromeos],
        countries: vec!["DE".into(), "AT".into()],
        languages: vec!["pt-BR".into()],
        query: Some(Parameter { name: "a,b".into(), value: Some(String::new()) }),
        from: Some(Millis(-1)),
        until: Some(Millis(2)),
        outcome: split([0, 7]),
    };
    let smart = Smart {
        rules: vec![full, rule(Outcome::Target("https://example.com/".into()))],
        forward_path: true,
        max_clicks: Some(3),
        password_hash: Some("hash".into()),
        preview: Some(Preview { description: Some("café".into()), ..Preview::default() }),
    };
    let bytes = smart.encode();
    assert_eq!(Smart::decode(&bytes).as_ref(), Ok(&smart));
    assert!(Smart::is_sound(&bytes));
    assert!((0..bytes.len()).all(|end| Smart::decode(&bytes[..end]).as_ref() != Ok(&smart)));
    assert!(Smart::default().encode().is_empty());
}

#[test]
fn a_dead_link_keeps_only_whether_it_forwards_and_had_a_password() {
    for (forward_path, has_password) in [(false, false), (true, false), (false, true), (true, true)] {
        let kept = Smart { forward_path, password_hash: has_password.then(String::new), ..Smart::default() };
        let live = Smart { max_clicks: Some(1), password_hash: has_password.then(|| "hash".into()), ..kept.clone() };
        assert_eq!(View::read(&live.encode()).unwrap().remains(), kept.encode());
    }
}

#[test]
fn a_target_that_would_break_a_header_is_unsound() {
    for outcome in [Outcome::Target("https://example.com/\r\nA: b".into()), split([0, 0])] {
        assert!(!Smart::is_sound(&Smart { rules: vec![rule(outcome)], ..Smart::default() }.encode()));
    }
}

#[test]
fn only_the_most_preferred_language_counts() {
    let german = || Rule { languages: vec!["de".into()], ..rule(Outcome::Target("tel:1".into())) };
    let cases = [
        ("de", true),
        ("DE-at,en;q=0.5", true),
        ("en;q=0.5, de ; q=0.8", true),
        ("*,de;q=0.1", true),
        ("en,de", false),
        ("de;q=0", false),
        ("deu", false),
        ("", false),
    ];
    for (header, matches) in cases {
        assert_eq!(target_for(german(), 1, header).is_some(), matches, "{header}");
    }
}

#[test]
fn a_change_of_weights_moves_only_the_visitors_that_it_must() {
    let on_a = |weights| {
        let is_on_a = |address: &u32| target_for(rule(split(weights)), *address, "").as_deref() == Some(b"tel:A");
        (0..4000).filter(is_on_a).collect::<Vec<_>>()
    };
    let (before, after) = (on_a([1, 3]), on_a([50, 50]));
    assert!((900..1100).contains(&before.len()) && (1900..2100).contains(&after.len()));
    assert!(before.iter().all(|visitor| after.contains(visitor)));
    assert!(on_a([0, 1]).is_empty());
}
