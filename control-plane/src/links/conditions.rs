//! The values that a rule's conditions name. Each is checked as it is parsed.

use serde::{Deserialize, Serialize};

/// What RFC 5646 asks every implementation to take.
const MAX_LANGUAGE_BYTES: usize = 35;

/// Two letters, in upper case.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Country(pub(crate) [u8; 2]);

impl TryFrom<String> for Country {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.eq_ignore_ascii_case("UK") {
            return Err("the United Kingdom's code is GB");
        }
        let letters = <[u8; 2]>::try_from(text.as_bytes()).ok().filter(|it| it.iter().all(u8::is_ascii_alphabetic));
        letters
            .map(|letters| Self(letters.map(|letter| letter.to_ascii_uppercase())))
            .ok_or("expected a country's two-letter code, such as DE")
    }
}

impl From<Country> for String {
    fn from(country: Country) -> Self {
        country.0.into_iter().map(char::from).collect()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Language(pub(super) String);

impl TryFrom<String> for Language {
    type Error = &'static str;

    fn try_from(tag: String) -> Result<Self, Self::Error> {
        let is_part = |part: &str| (1..=8).contains(&part.len()) && part.bytes().all(|it| it.is_ascii_alphanumeric());
        let is_sound = tag.len() <= MAX_LANGUAGE_BYTES
            && tag.starts_with(|first: char| first.is_ascii_alphabetic())
            && tag.split('-').all(is_part);
        is_sound.then_some(Self(tag)).ok_or("expected a language tag, such as de or pt-BR")
    }
}
