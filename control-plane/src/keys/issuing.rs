//! Making, editing and revoking keys.

use serde::Deserialize;
use shortstop_model::time::Millis;
use utoipa::ToSchema;

use super::{ApiKey, Caller, Grants, KeyScope, generate, hash};
use crate::Service;
use crate::audit::differences;
use crate::error::{Error, Kind, Result};
use crate::limits::{RateLimit, RateLimitPatch};
use crate::links::{present, text};
use crate::store::Home;
use crate::time::Time;

/// Of the domains, and of the groups, that one key is confined to.
const MAX_LIMITS: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewKey {
    #[schema(min_length = 1, max_length = 64)]
    name: String,
    #[schema(min_items = 1)]
    scopes: Vec<KeyScope>,
    /// Written on the links that the key creates. It outlives the key.
    #[schema(min_length = 1)]
    owner: Option<String>,
    expires_at: Option<Time>,
    /// Confines the key to links on these domains.
    #[schema(min_items = 1, max_items = 1000)]
    domains: Option<Vec<String>>,
    /// Confines the key to links in these groups.
    #[schema(min_items = 1, max_items = 1000)]
    groups: Option<Vec<String>>,
    /// Absent, it is the server's default for new keys. Null is no limit.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<RateLimitPatch>)]
    rate_limit: Option<Option<RateLimitPatch>>,
}

/// A JSON merge patch.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KeyPatch {
    /// Null removes the limit.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<RateLimitPatch>)]
    rate_limit: Option<Option<RateLimitPatch>>,
}

impl Service {
    /// Gives an empty store its admin key, and returns that key if it had to be made up.
    pub(crate) async fn ensure_first_key(&self, given: Option<String>) -> Result<Option<String>> {
        let known = &self.store.catalog().keys;
        if !known.is_empty() {
            if given.is_some_and(|key| !known.contains_key(&hash(key.as_bytes()))) {
                tracing::warn!(
                    "SHORTSTOP_API_KEY is not a key of this store; it sets the first key of an empty store only"
                );
            }
            return Ok(None);
        }
        let generated = given.is_none().then(generate);
        let hash = hash(given.as_ref().or(generated.as_ref()).map_or(&[], |key| key.as_bytes()));
        // Another node may be starting too.
        let added = self.store.write(Home::Catalog, move |transaction| match transaction.catalog()?.keys.is_empty() {
            true => transaction.add_key(ApiKey::admin("admin"), &hash).map(|_| true),
            false => Ok(false),
        });
        let (is_first, _) = added.await?;
        self.store.reload_catalog().await?;
        Ok(generated.filter(|_| is_first))
    }

    /// Returns the key with its secret, which cannot be had again.
    pub(crate) async fn add_key(&self, caller: Caller, new: NewKey) -> Result<(ApiKey, String)> {
        let NewKey { name, mut scopes, owner, expires_at, domains, groups, rate_limit } = new;
        // A list that came out empty by mistake must not make a key with no limits.
        if let Some((field, _)) = [("domains", &domains), ("groups", &groups)]
            .iter()
            .find(|(_, list)| list.as_ref().is_some_and(Vec::is_empty))
        {
            return Err(Error::invalid(field, "must not be empty; leave it out for no limit"));
        }
        let (domains, groups, catalog) =
            (domains.unwrap_or_default(), groups.unwrap_or_default(), self.store.catalog());
        scopes.sort_unstable();
        scopes.dedup();
        if scopes.is_empty() {
            return Err(Error::invalid("scopes", "must not be empty"));
        }
        for (field, count) in [("domains", domains.len()), ("groups", groups.len())] {
            // An admin could make itself another key without them.
            if count > 0 && scopes.contains(&KeyScope::Admin) {
                return Err(Error::invalid(field, "cannot limit an admin key"));
            } else if count > MAX_LIMITS {
                return Err(Error::invalid(field, format_args!("has more than {MAX_LIMITS} items")));
            }
        }
        let domain = |host: &String| catalog.find_domain(Some(host)).map(|domain| domain.id);
        let grants = Grants {
            scopes,
            owner: owner.map(|owner| text::name("owner", &owner)).transpose()?,
            expires_at: expires_at.map(Millis::from),
            domains: domains
                .iter()
                .map(domain)
                .collect::<Option<_>>()
                .ok_or_else(|| Error::invalid("domains", "must all be registered"))?,
            groups: groups.iter().map(|group| text::name("groups", group)).collect::<Result<_>>()?,
            rate_limit: match rate_limit {
                Some(patch) => {
                    patch.map(|patch| patch.apply(None, self.limits.settings.new_key.as_ref())).transpose()?
                }
                None => self.limits.settings.new_key.clone(),
            },
        };
        let (key, secret) = (ApiKey { name: text::name("name", &name)?, grants, ..ApiKey::default() }, generate());
        let hash = hash(secret.as_bytes());
        let added = self.write_live(Home::Catalog, move |transaction| {
            let key = transaction.add_key(key, &hash)?;
            transaction.audit(
                &caller,
                "key.add",
                &key.name,
                serde_json::json!({ "id": key.id, "scopes": key.grants.scopes }),
            );
            Ok(key)
        });
        Ok((added.await?, secret))
    }

    pub(crate) async fn edit_key(&self, caller: Caller, id: &str, patch: KeyPatch) -> Result<ApiKey> {
        let known = self.key(id)?;
        let Some(patch) = patch.rate_limit else { return Ok(ApiKey::clone(&known)) };
        let default = self.limits.settings.new_key.clone();
        let edited = self.write_live(Home::Catalog, move |transaction| {
            // Read under the catalog's lock, so that the patch builds on every edit before it.
            let catalog = transaction.catalog()?;
            let mut key = ApiKey::clone(catalog.keys.values().find(|key| key.id == known.id).unwrap_or(&known));
            let patched = patch.map(|patch| patch.apply(key.grants.rate_limit.as_ref(), default.as_ref()));
            let limit = match patched.transpose() {
                Ok(limit) => limit,
                Err(error) => return Ok(Err(error)),
            };
            if limit != key.grants.rate_limit {
                let fields = |limit: &Option<RateLimit>| serde_json::json!({ "rate_limit": limit });
                let mut details = differences(&fields(&key.grants.rate_limit), &fields(&limit));
                details["id"] = key.id.into();
                key.grants.rate_limit = limit;
                transaction.set_grants(&key)?;
                transaction.audit(&caller, "key.edit", &key.name, details);
            }
            Ok(Ok(key))
        });
        edited.await?
    }

    fn key(&self, id: &str) -> Result<Caller> {
        let key =
            self.store.catalog().keys.values().find(|key| key.id.is_some_and(|held| id.parse() == Ok(held))).cloned();
        key.ok_or_else(|| Error::new(Kind::Absent, "there is no such key"))
    }

    pub(crate) async fn revoke_key(&self, caller: Caller, id: &str) -> Result<()> {
        let key = self.key(id)?;
        let revoked = self.write_live(Home::Catalog, move |transaction| {
            if transaction.revoke_key(&key)? {
                transaction.audit(&caller, "key.revoke", &key.name, serde_json::json!({ "id": key.id }));
            }
            Ok(())
        });
        revoked.await
    }
}
