//! Taking a visitor past a link's password and its limit on clicks, both of which mean waiting.

use http::header::{CONTENT_LENGTH, EXPECT};
use pingora::Result;
use pingora::proxy::Session;
use shortstop_model::feed::ClickUse;
use tokio::time::timeout;
use url::form_urlencoded;

use super::{Shared, exchange, loan};
use crate::answer::{Answer, Notice};
use crate::pages::FORM_MARK;
use crate::resolve::{Found, Moment};
use crate::smart::Guard;

/// Room for the longest password, escaped, and for a few more fields in an operator's own form.
const MAX_FORM_BYTES: usize = 4096;

impl Shared {
    /// The answer, and its location. That was found beforehand, since the link may be dead once its last click is used.
    pub(super) async fn pass_guard(
        &self,
        session: &mut Session,
        guard: Guard,
        found: Found,
    ) -> Result<(Answer, Vec<u8>)> {
        let attempt = match guard.password_hash {
            Some(_) => {
                timeout(self.request_timeout, read_password(session)).await.unwrap_or(Ok(Err(Answer::Timeout)))?
            }
            None => Ok(Vec::new()),
        };
        let visitor = exchange::visitor(session.req_header());
        let call = self.call_from(session.req_header(), &visitor, loan::origin(session));
        let passing = async {
            let mut answer = Answer::Redirect(guard.status);
            if let Some(hash) = guard.password_hash {
                self.passwords.check(guard.click.link.clone(), call.client, attempt?, hash).await?;
                answer = Answer::Unlocked;
            }
            if !guard.is_limited {
                return Ok(answer);
            }
            match self.click_limits.use_click(guard.click).await {
                Some(ClickUse::Granted) => Ok(answer),
                Some(ClickUse::Refused) => Err(Answer::NotFound),
                None => Err(Answer::Unavailable),
            }
        };
        let (Ok(mut answer) | Err(mut answer)) = passing.await;
        let desk = &mut self.workers.this_thread().desk;
        desk.resolver.set_aside(&[]);
        if answer.has_location() {
            *desk.resolver.found() = found;
        } else if answer == Answer::NotFound {
            desk.resolver.set_upstream(self.sites.of(call.visit.host).is_some());
            answer = desk.resolver.answer_as_expired(&self.replica, &call.visit);
        }
        self.record(desk, Moment::now(&self.replica), &call, Some(answer));
        Ok((answer, desk.resolver.location().to_vec()))
    }

    /// An answer, if a form that is bound for the site came from a link's page. That link may have been purged, or lost
    /// its password, or be beyond a look-up just now.
    pub(super) async fn hold_back_password(&self, session: &mut Session) -> Result<Option<Answer>> {
        let length = session.get_header(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        // A browser states the length, and does not wait to be asked for the body.
        if length.is_none_or(|length| length > MAX_FORM_BYTES) || session.get_header(EXPECT).is_some() {
            return Ok(None);
        }
        // Pingora then sends the site what has been read here.
        session.enable_retry_buffering();
        let is_marked = |form: Vec<u8>| form_urlencoded::parse(&form).any(|(name, _)| name == FORM_MARK);
        let answer = match timeout(self.idle_timeout, read_form(session)).await {
            Ok(form) => form?.is_none_or(is_marked).then_some(Answer::NotFound),
            Err(_) => Some(Answer::Timeout),
        };
        if let Some((log, answer)) = self.access_log.as_ref().zip(answer) {
            let visitor = exchange::visitor(session.req_header());
            log.note(&self.call_from(session.req_header(), &visitor, loan::origin(session)), answer.status().as_u16());
        }
        Ok(answer)
    }
}

/// The inner error is what to answer.
async fn read_password(session: &mut Session) -> Result<Result<Vec<u8>, Answer>> {
    if session.get_header(EXPECT).is_some() {
        session.write_continue_response().await?;
    }
    let form = read_form(session).await?.unwrap_or_default();
    let field = form_urlencoded::parse(&form).find(|(name, _)| name == "password");
    Ok(field.map(|(_, password)| password.as_bytes().to_vec()).ok_or(Answer::Notice(Notice::WrongPassword)))
}

/// `None` if it is too large.
async fn read_form(session: &mut Session) -> Result<Option<Vec<u8>>> {
    let mut form = Vec::new();
    while let Some(piece) = session.read_request_body().await? {
        if form.len() + piece.len() > MAX_FORM_BYTES {
            return Ok(None);
        }
        form.extend_from_slice(&piece);
    }
    Ok(Some(form))
}
