//! A link's smart settings as bytes, which a redirect reads in place. `docs/formats.md` has the layout.

use serde::{Deserialize, Serialize};

use super::{Outcome, Parameter, Preview, Rule, Smart, Variant};
use crate::agent::{Device, System};
use crate::record::{RecordError, put, take};
use crate::time::Millis;

const FORMAT_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct View<'a> {
    pub forward_path: bool,
    pub max_clicks: Option<u64>,
    pub password_hash: Option<&'a str>,
    /// Title, description and image.
    #[serde(borrow)]
    pub preview: Option<[Option<&'a str>; 3]>,
    /// The rest of the bytes, rule after rule.
    #[serde(skip)]
    rules: &'a [u8],
}

/// Texts are bytes here, since a redirect has no need to test them for UTF-8.
#[derive(Serialize, Deserialize)]
pub(super) struct PackedRule<'a> {
    /// This and the next have a bit for each member.
    pub(super) devices: u8,
    pub(super) systems: u8,
    /// This and the next are joined by commas.
    pub(super) countries: &'a [u8],
    pub(super) languages: &'a [u8],
    #[serde(borrow)]
    pub(super) query: Option<(&'a [u8], Option<&'a [u8]>)>,
    pub(super) from: Option<Millis>,
    pub(super) until: Option<Millis>,
    pub(super) name: &'a [u8],
    pub(super) is_split: bool,
    /// The target, or the variants laid end to end.
    pub(super) outcome: &'a [u8],
}

#[derive(Serialize, Deserialize)]
pub(super) struct PackedVariant<'a> {
    pub(super) weight: u16,
    pub(super) name: &'a [u8],
    pub(super) target: &'a [u8],
}

impl<'a> View<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Result<Self, RecordError> {
        match bytes {
            [] => Ok(Self::default()),
            [FORMAT_VERSION, rest @ ..] => {
                let mut rules = rest;
                let view: Self = take(&mut rules)?;
                Ok(Self { rules, ..view })
            }
            [version, ..] => Err(RecordError::SmartVersion(*version)),
        }
    }

    /// What a dead link keeps: no target, but its hold on the paths below its code, and an empty hash if it had a password.
    pub fn remains(&self) -> &'static [u8] {
        match (self.forward_path, self.password_hash.is_some()) {
            (false, false) => &[],
            (true, false) => &[FORMAT_VERSION, 1, 0, 0, 0],
            (false, true) => &[FORMAT_VERSION, 0, 0, 1, 0, 0],
            (true, true) => &[FORMAT_VERSION, 1, 0, 1, 0, 0],
        }
    }

    #[inline]
    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    #[inline]
    pub(super) fn rules(&self) -> impl Iterator<Item = Result<PackedRule<'a>, RecordError>> + use<'a> {
        each(self.rules)
    }
}

/// Reads values laid end to end, and stops after the first error.
#[inline]
pub(super) fn each<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> impl Iterator<Item = Result<T, RecordError>> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| take(&mut bytes).inspect_err(|_| bytes = &[])))
}

impl Smart {
    pub fn encode(&self) -> Vec<u8> {
        if self.is_plain() {
            return Vec::new();
        }
        let mut out = vec![FORMAT_VERSION];
        let view = View {
            forward_path: self.forward_path,
            max_clicks: self.max_clicks,
            password_hash: self.password_hash.as_deref(),
            preview: self.preview.as_ref().map(|it| [&it.title, &it.description, &it.image].map(Option::as_deref)),
            rules: &[],
        };
        put(&mut out, &view);
        self.rules.iter().for_each(|rule| rule.encode(&mut out));
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let view = View::read(bytes)?;
        let preview = view.preview.map(|texts| texts.map(|text| text.map(str::to_owned)));
        Ok(Self {
            rules: view.rules().map(|rule| Rule::decode(&rule?)).collect::<Result<_, _>>()?,
            forward_path: view.forward_path,
            max_clicks: view.max_clicks,
            password_hash: view.password_hash.map(str::to_owned),
            preview: preview.map(|[title, description, image]| Preview { title, description, image }),
        })
    }
}

impl Rule {
    fn encode(&self, out: &mut Vec<u8>) {
        let mut outcome = Vec::new();
        match &self.outcome {
            Outcome::Target(target) => outcome.extend_from_slice(target.as_bytes()),
            Outcome::Split(variants) => variants.iter().for_each(|Variant { name, target, weight }| {
                put(&mut outcome, &PackedVariant { weight: *weight, name: name.as_bytes(), target: target.as_bytes() });
            }),
        }
        let (countries, languages) = (self.countries.join(","), self.languages.join(","));
        let packed = PackedRule {
            devices: self.devices.iter().fold(0, |bits, device| bits | 1 << *device as u8),
            systems: self.systems.iter().fold(0, |bits, system| bits | 1 << *system as u8),
            countries: countries.as_bytes(),
            languages: languages.as_bytes(),
            query: self.query.as_ref().map(|query| (query.name.as_bytes(), query.value.as_deref().map(str::as_bytes))),
            from: self.from,
            until: self.until,
            name: self.name.as_deref().unwrap_or_default().as_bytes(),
            is_split: matches!(self.outcome, Outcome::Split(_)),
            outcome: &outcome,
        };
        put(out, &packed);
    }

    fn decode(packed: &PackedRule<'_>) -> Result<Self, RecordError> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).map_err(|_| RecordError::Malformed);
        let list = |bytes: &[u8]| text(bytes).map(|joined| joined.split_terminator(',').map(str::to_owned).collect());
        let variant = |packed: Result<PackedVariant<'_>, RecordError>| {
            let PackedVariant { weight, name, target } = packed?;
            Ok(Variant { name: text(name)?, target: text(target)?, weight })
        };
        let parameter = |(name, value): (&[u8], Option<&[u8]>)| {
            Ok::<_, RecordError>(Parameter { name: text(name)?, value: value.map(text).transpose()? })
        };
        Ok(Self {
            name: Some(text(packed.name)?).filter(|name| !name.is_empty()),
            devices: Device::ALL.into_iter().filter(|device| packed.devices & 1 << *device as u8 != 0).collect(),
            systems: System::ALL.into_iter().filter(|system| packed.systems & 1 << *system as u8 != 0).collect(),
            countries: list(packed.countries)?,
            languages: list(packed.languages)?,
            query: packed.query.map(parameter).transpose()?,
            from: packed.from,
            until: packed.until,
            outcome: match packed.is_split {
                true => Outcome::Split(each(packed.outcome).map(variant).collect::<Result<_, RecordError>>()?),
                false => Outcome::Target(text(packed.outcome)?),
            },
        })
    }
}
