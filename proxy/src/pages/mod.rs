//! The pages that visitors see in place of a redirect.

use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use html_escape::encode_quoted_attribute as escape;

use crate::answer::Notice;

const MAX_PAGE_BYTES: u64 = 64 << 10;
/// Every miss sends this, so what only some pages need is apart.
const STYLE: &str = include_str!("page.css");
const CONTROLS: &str = include_str!("controls.css");
const PROBLEM: &str = "{{problem}}";
/// A hidden field, which tells a link's form from a site's when the link can no longer be found.
pub(crate) const FORM_MARK: &str = "shortstop-link";
const PASSWORD_FORM: &str = "<form method=post><input type=hidden name=shortstop-link>\
    <label>Enter its password to go on.\
    <input type=password name=password required autofocus></label>\
    <p role=alert>{{problem}}</p><button>Open the link</button></form>";

/// Those that are the same for every link.
pub struct Pages {
    pub(crate) not_found: String,
    pub(crate) banned: String,
    notices: [String; Notice::ALL.len()],
}

impl Default for Pages {
    fn default() -> Self {
        Self::with(None, None, None)
    }
}

impl Pages {
    /// A file that `directory` lacks leaves our own page.
    pub fn read(directory: &Path) -> anyhow::Result<Self> {
        let read = |name: &str| {
            let path = directory.join(name);
            read_page(&path).with_context(|| format!("cannot use {}", path.display()))
        };
        let (not_found, banned, password) = (read("not-found.html")?, read("banned.html")?, read("password.html")?);
        ensure!(
            not_found.is_some() || banned.is_some() || password.is_some(),
            "{} has none of not-found.html, banned.html and password.html",
            directory.display()
        );
        ensure!(
            password.as_deref().is_none_or(posts_password),
            "password.html needs a form with method=\"post\", the default enctype, a field named password \
             and a hidden one named {FORM_MARK}"
        );
        Ok(Self::with(not_found, banned, password))
    }

    fn with(not_found: Option<String>, banned: Option<String>, password: Option<String>) -> Self {
        let plain = |title, text| page(title, "", "", &format!("<p>{text}"));
        let password = password.unwrap_or_else(|| page("This link is protected", CONTROLS, "", PASSWORD_FORM));
        Self {
            not_found: not_found.unwrap_or_else(|| {
                plain("There is no link here", "Check the address. The link may also have expired or been removed.")
            }),
            banned: banned
                .unwrap_or_else(|| plain("This link has been blocked", "It led to something that may do you harm.")),
            notices: Notice::ALL.map(|notice| match notice {
                Notice::Password => password.replace(PROBLEM, ""),
                Notice::WrongPassword => password.replace(PROBLEM, "That is not the password."),
                Notice::TooManyAttempts => password.replace(PROBLEM, "Too many attempts. Try again in a minute."),
                Notice::Withheld => {
                    plain("This link has no preview", "To follow it, open it in a browser, with no + at the end.")
                }
            }),
        }
    }

    pub(crate) fn notice(&self, notice: Notice) -> &str {
        &self.notices[notice as usize]
    }
}

/// A form without a method would put the password in the address, and so in logs and the browser's history.
fn posts_password(page: &str) -> bool {
    let bare = page.to_ascii_lowercase().replace(|it: char| it.is_whitespace() || matches!(it, '"' | '\''), "");
    ["<form", "method=post", "name=password"].into_iter().all(|part| bare.contains(part))
        && bare.contains(&format!("name={FORM_MARK}"))
        && !bare.contains("enctype=multipart")
}

fn read_page(path: &Path) -> anyhow::Result<Option<String>> {
    let file = match std::fs::File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut bytes = Vec::new();
    file.take(MAX_PAGE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_PAGE_BYTES, "it is over the limit of {MAX_PAGE_BYTES} bytes");
    Ok(Some(String::from_utf8(bytes).context("it must be saved as UTF-8")?))
}

/// `head` and `body` are HTML, and `title` is text.
fn page(title: &str, style: &str, head: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        "<!doctype html><html lang=en><meta name=viewport content=\"width=device-width\"><title>{title}</title>{head}\
         <style>{STYLE}{style}</style><h1>{title}</h1>{body}\n"
    )
}

/// Shows where a link leads.
pub(crate) fn inspection(target: &str, has_rules: bool) -> String {
    let (target, others) =
        (escape(target), if has_rules { "<p>Other visitors may be sent elsewhere.</p>" } else { "" });
    let body = format!("<code>{target}</code>{others}<a href=\"{target}\" rel=nofollow>Go there</a>");
    page("This link leads to", CONTROLS, "<meta name=robots content=noindex>", &body)
}

/// The card that chat and social apps draw.
pub(crate) fn social([title, description, image]: [Option<&str>; 3], target: &str) -> String {
    let card = if image.is_some() { "summary_large_image" } else { "summary" };
    let mut head = format!("<meta name=\"twitter:card\" content=\"{card}\">");
    for (name, text) in [("type", Some("website")), ("title", title), ("description", description), ("image", image)] {
        head.extend(text.map(|text| format!("<meta property=\"og:{name}\" content=\"{}\">", escape(text))));
    }
    let body = format!("<p>{}</p><a href=\"{}\">Open the link</a>", escape(description.unwrap_or("")), escape(target));
    page(title.unwrap_or(target), CONTROLS, &head, &body)
}
