//! What the proxies have answered, and what excuses a wrong answer.

use std::collections::HashMap;

use super::model::Model;
use super::store::judge_origin;
use super::verdict::{Case, Invariant, Verdict};
use crate::fault::{Action, Part};
use crate::history::{Answer, CREATED, Episode, State, Visit};
use crate::rig::CONTROLS;
use crate::time::{Span, Time};

/// The circumstances of one visit.
struct Standing {
    /// The newest state that was acknowledged before it began.
    acknowledged: Option<State>,
    /// The newest that its proxy had vouched for.
    held: Option<State>,
    may_be_deleted: bool,
    /// A look-up of this link may not get through.
    is_separated: bool,
    /// By its own account, or at a time when it could give none.
    is_stale: bool,
    /// It has lost part of its journal and is separated too, so it has nothing better than an old version.
    has_forgotten: bool,
    was_down: bool,
    is_damaged: bool,
    is_in_budget: bool,
    /// No fault is under way anywhere, so look-ups get through.
    is_calm: bool,
}

/// The states that one proxy has shown for one link, with when each had first been seen.
type Shown = Vec<(State, Time)>;

pub(super) fn judge(model: &Model<'_>, verdict: &mut Verdict) {
    let mut visits: Vec<&Visit> = model.history.visits.iter().collect();
    visits.sort_by_key(|visit| visit.span.end);
    let mut shown = HashMap::<(usize, usize), Shown>::new();
    for visit in visits {
        let case = Case { model, span: visit.span, link: Some(visit.link), proxy: Some(visit.proxy), subject: visit };
        let standing = Standing::of(model, visit);
        judge_origin(&case, visit.link, &visit.answer, verdict);
        if standing.acknowledged.is_some() && !standing.may_be_deleted {
            judge_presence(&case, &visit.answer, &standing, verdict);
        }
        // Without a delete, a 404 is no version of the link.
        if let Some(state) = visit.answer.state().filter(|state| *state != State::Gone || standing.may_be_deleted) {
            judge_currency(&case, state, &standing, verdict);
            judge_order(&case, state, &standing, shown.entry((visit.proxy, visit.link)).or_default(), verdict);
        }
    }
}

/// For a link that certainly exists.
fn judge_presence(case: &Case<'_>, answer: &Answer, standing: &Standing, verdict: &mut Verdict) {
    if !matches!(answer, Answer::Silence | Answer::NoConnection) {
        let may_lack_it = standing.has_forgotten || (standing.is_separated && standing.held.is_none());
        verdict.weigh(Invariant::Known, case, answer.state() != Some(State::Gone), may_lack_it);
    }
    if standing.held.is_some() && (standing.is_in_budget || standing.is_calm) {
        let (is_right, is_excused) = match answer {
            Answer::Silence | Answer::NoConnection => (false, standing.was_down),
            Answer::Shows(State::Live(_)) => (true, standing.has_forgotten || standing.is_damaged || standing.was_down),
            Answer::Status(503) => (false, standing.has_forgotten || standing.is_damaged),
            _ => (false, standing.has_forgotten),
        };
        verdict.weigh(Invariant::Resident, case, is_right, is_excused);
    }
}

fn judge_currency(case: &Case<'_>, state: State, standing: &Standing, verdict: &mut Verdict) {
    if let Some(owed) = standing.acknowledged.filter(|owed| *owed > CREATED) {
        let may_trail = standing.is_stale && standing.held < Some(owed) && standing.held <= Some(state);
        verdict.weigh(Invariant::Live, case, state >= owed, may_trail || standing.has_forgotten);
    }
}

/// Visits come in the order of their ends, so `shown` rises in both state and time.
fn judge_order(case: &Case<'_>, state: State, standing: &Standing, shown: &mut Shown, verdict: &mut Verdict) {
    let earlier = shown.iter().rfind(|(_, seen)| *seen < case.span.start).map(|(state, _)| *state);
    if let Some(earlier) = earlier.filter(|earlier| *earlier > CREATED) {
        verdict.weigh(Invariant::Forward, case, state >= earlier, standing.has_forgotten);
    }
    // A proxy that cannot ask gives the same 404 for a link that it never had as for one that is deleted.
    let may_be_ignorance =
        state == State::Gone && (standing.has_forgotten || shown.is_empty() && standing.is_separated);
    if !may_be_ignorance && shown.last().is_none_or(|(newest, _)| *newest < state) {
        shown.push((state, case.span.end));
    }
}

impl Standing {
    fn of(model: &Model<'_>, visit: &Visit) -> Self {
        let Visit { span, link, proxy, partition, connected, .. } = *visit;
        let (episodes, samples) = (model.episodes_during(span), model.samples_around(proxy, span));
        let is_own = |episode: &&Episode| episode.fault.part == Part::Proxy(proxy);
        let own = || episodes.iter().copied().filter(is_own).map(|episode| episode.fault);
        let is_separated =
            (0..CONTROLS).all(|node| episodes.iter().any(|episode| episode.separates(proxy, partition, node)));
        // A new or resumed process can answer a visit, and then catch up before it answers for a sample.
        let is_unwatched =
            own().any(|fault| fault.ends_process() || matches!(fault.action, Action::Upgrade | Action::Pause));
        let ended_connection = |episode: &Episode| {
            let down = Span { start: episode.span.start, end: episode.healed };
            episode.fault.ends_process() && down.overlaps(Span { start: connected, end: span.end })
        };
        Self {
            acknowledged: model.acknowledged(link, span.start),
            held: model.held(proxy, link, span.start),
            may_be_deleted: model.may_be(link, State::Gone, span.end),
            is_separated,
            is_stale: is_unwatched || samples.iter().any(|sample| !sample.is_fresh),
            has_forgotten: is_separated && own().any(|fault| fault.action == Action::SpoilJournal),
            was_down: model.history.episodes.iter().filter(is_own).any(ended_connection),
            is_damaged: own().any(|fault| fault.damages_segment(partition)),
            is_calm: episodes.is_empty(),
            is_in_budget: samples.iter().all(|sample| !sample.partial.contains(&partition)),
        }
    }
}
