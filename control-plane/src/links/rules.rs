//! A link's rules as the API spells them, and their checks.

use serde::{Deserialize, Deserializer, Serialize};
use shortstop_model::agent::{Device, System};
use shortstop_model::smart::{MAX_NAME_BYTES, MAX_RULES, MAX_VARIANTS, Outcome, Parameter, Rule, Variant};
use shortstop_model::time::Millis;
use utoipa::ToSchema;

use super::conditions::{Country, Language};
use super::smart::TargetField;
use super::text;
use crate::Service;
use crate::capped::Capped;
use crate::error::{Error, Result};
use crate::time::Time;

const MAX_COUNTRIES: usize = 250;
/// Of languages, and of devices and systems with their repeats.
const MAX_ENTRIES: usize = 50;
const MAX_PARAMETER_BYTES: usize = 500;
const MAX_WEIGHT: u16 = 10_000;

pub(crate) type Rules = Capped<RuleFields, MAX_RULES>;

/// It matches if all its conditions hold, and any one entry of a list is enough. It has either long_url or split.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = Rule)]
pub(crate) struct RuleFields {
    /// For statistics. Up to 64 bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(deserialize_with = "capped::<_, _, MAX_ENTRIES>", skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1)]
    device: Option<Vec<Device>>,
    #[serde(deserialize_with = "capped::<_, _, MAX_ENTRIES>", skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1)]
    os: Option<Vec<System>>,
    /// Two-letter codes, such as DE. They match only on a proxy that has a location database.
    #[serde(deserialize_with = "capped::<_, _, MAX_COUNTRIES>", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>, min_items = 1, max_items = 250)]
    country: Option<Vec<Country>>,
    /// Matched against the visitor's first choice. The tag pt covers pt-BR.
    #[serde(deserialize_with = "capped::<_, _, MAX_ENTRIES>", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>, min_items = 1, max_items = 50)]
    language: Option<Vec<Language>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<ParameterFields>,
    /// Included.
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<Time>,
    /// Excluded.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1)]
    long_url: Option<String>,
    /// Shares visitors out by weight. Each stays on one variant.
    #[serde(deserialize_with = "capped::<_, _, MAX_VARIANTS>", skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 2, max_items = 10)]
    split: Option<Vec<VariantFields>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = QueryCondition)]
struct ParameterFields {
    #[schema(min_length = 1)]
    name: String,
    /// Without it, any value matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Variant)]
struct VariantFields {
    /// A, B, C and so on by default. Up to 64 bytes.
    name: Option<String>,
    #[schema(min_length = 1)]
    long_url: String,
    /// 1 by default.
    #[schema(maximum = 10_000)]
    weight: Option<u16>,
}

fn capped<'de, T: Deserialize<'de>, D: Deserializer<'de>, const LIMIT: usize>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::<Capped<T, LIMIT>>::deserialize(deserializer)?.map(|list| list.0))
}

impl From<&Rule> for RuleFields {
    fn from(rule: &Rule) -> Self {
        fn given<T>(list: Vec<T>) -> Option<Vec<T>> {
            Some(list).filter(|list| !list.is_empty())
        }
        let Rule { name, devices, systems, countries, languages, query, from, until, outcome } = rule.clone();
        let variant = |it: Variant| VariantFields { name: Some(it.name), long_url: it.target, weight: Some(it.weight) };
        let (long_url, split) = match outcome {
            Outcome::Target(target) => (Some(target), None),
            Outcome::Split(variants) => (None, Some(variants.into_iter().map(variant).collect())),
        };
        Self {
            name,
            device: given(devices),
            os: given(systems),
            country: given(countries.into_iter().filter_map(|code| Country::try_from(code).ok()).collect()),
            language: given(languages.into_iter().map(Language).collect()),
            query: query.map(|Parameter { name, value }| ParameterFields { name, value }),
            from: from.map(Time),
            until: until.map(Time),
            long_url,
            split,
        }
    }
}

impl RuleFields {
    fn has_conditions(&self) -> bool {
        let lists = [self.device.is_some(), self.os.is_some(), self.country.is_some(), self.language.is_some()];
        lists.contains(&true) || self.query.is_some() || self.from.or(self.until).is_some()
    }
}

impl Service {
    pub(super) fn check_rules(&self, Capped(rules): Rules) -> Result<Vec<Rule>> {
        if rules.len() > MAX_RULES {
            return Err(Error::invalid("rules", format_args!("has more than {MAX_RULES} items")));
        }
        if let Some(number) = rules.iter().position(|rule| !rule.has_conditions()).filter(|at| at + 1 < rules.len()) {
            let complaint = "has no conditions, so it always matches and must be last";
            return Err(Error::invalid(&format!("rules[{number}]"), complaint));
        }
        rules.into_iter().enumerate().map(|(number, rule)| self.check_rule(number, rule)).collect()
    }

    fn check_rule(&self, number: usize, rule: RuleFields) -> Result<Rule> {
        let field = |name: &str| format!("rules[{number}].{name}");
        let (from, until) = (rule.from.map(Millis::from), rule.until.map(Millis::from));
        if from.zip(until).is_some_and(|(from, until)| until <= from) {
            return Err(Error::invalid(&field("until"), "must be later than from"));
        }
        if let Some(ParameterFields { name, value }) = &rule.query {
            let value = value.as_deref().unwrap_or_default();
            text::check(&field("query.name"), name, name.len(), 1, MAX_PARAMETER_BYTES)?;
            text::check(&field("query.value"), value, value.len(), 0, MAX_PARAMETER_BYTES)?;
        }
        let devices = entries(&field("device"), rule.device, MAX_ENTRIES)?;
        let systems = entries(&field("os"), rule.os, MAX_ENTRIES)?;
        let countries = entries(&field("country"), rule.country, MAX_COUNTRIES)?;
        let languages = entries(&field("language"), rule.language, MAX_ENTRIES)?;
        Ok(Rule {
            name: label(&field("name"), rule.name)?,
            // As the store will give them back, so that the same rules again are no change.
            devices: Device::ALL.into_iter().filter(|device| devices.contains(device)).collect(),
            systems: System::ALL.into_iter().filter(|system| systems.contains(system)).collect(),
            countries: countries.into_iter().map(String::from).collect(),
            languages: languages.into_iter().map(|language| language.0).collect(),
            query: rule.query.map(|ParameterFields { name, value }| Parameter { name, value }),
            from,
            until,
            outcome: match (rule.long_url, rule.split) {
                (Some(target), None) => Outcome::Target(self.rule_target(TargetField::Rule(number), &target)?),
                (None, Some(split)) => Outcome::Split(self.check_split(number, split)?),
                (Some(_), Some(_)) => return Err(Error::invalid(&field("split"), "cannot go with long_url")),
                (None, None) => return Err(Error::invalid(&field("long_url"), "or split is required")),
            },
        })
    }

    fn check_split(&self, number: usize, split: Vec<VariantFields>) -> Result<Vec<Variant>> {
        let field = format!("rules[{number}].split");
        if !(2..=MAX_VARIANTS).contains(&split.len()) {
            return Err(Error::invalid(&field, format_args!("must have from 2 to {MAX_VARIANTS} variants")));
        }
        let mut variants: Vec<Variant> = Vec::with_capacity(split.len());
        for ((place, VariantFields { name, long_url, weight }), letter) in split.into_iter().enumerate().zip('A'..='Z')
        {
            let (name_field, weight) = (format!("{field}[{place}].name"), weight.unwrap_or(1));
            let name = label(&name_field, name)?.unwrap_or_else(|| letter.to_string());
            if variants.iter().any(|earlier| earlier.name == name) {
                return Err(Error::invalid(&name_field, format_args!("is {name:?}, as an earlier variant's is")));
            }
            if weight > MAX_WEIGHT {
                let complaint = format!("must be from 0 to {MAX_WEIGHT}");
                return Err(Error::invalid(&format!("{field}[{place}].weight"), complaint));
            }
            let target = self.rule_target(TargetField::Variant(number, place), &long_url)?;
            variants.push(Variant { name, target, weight });
        }
        if variants.iter().all(|variant| variant.weight == 0) {
            return Err(Error::invalid(&field, "needs a variant whose weight is above 0"));
        }
        Ok(variants)
    }

    fn rule_target(&self, field: TargetField, text: &str) -> Result<String> {
        self.parse_target(&field.to_string(), text).map(String::from)
    }
}

/// An empty list could mean everyone or no one, so it is refused.
fn entries<T>(field: &str, list: Option<Vec<T>>, most: usize) -> Result<Vec<T>> {
    match list {
        Some(list) if list.is_empty() => {
            Err(Error::invalid(field, "must not be empty; leave it out to match everyone"))
        }
        Some(list) if list.len() > most => Err(Error::invalid(field, format_args!("has more than {most} items"))),
        list => Ok(list.unwrap_or_default()),
    }
}

/// The name of a rule or a variant. An empty one is none.
fn label(field: &str, name: Option<String>) -> Result<Option<String>> {
    let name = name.as_deref().unwrap_or_default().trim();
    text::check(field, name, name.len(), 0, MAX_NAME_BYTES).map(|()| (!name.is_empty()).then(|| name.to_owned()))
}
