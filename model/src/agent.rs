//! What a few words of a user agent say of the device and the system. It is cheap enough for a request's own thread.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const DESKTOP_TOKENS: [&str; 5] = ["Windows NT", "Macintosh", "X11", "CrOS", "Mac OS X"];
const TELEVISION_TOKENS: [&str; 8] =
    ["SmartTV", "SMART-TV", "Android TV", "AppleTV", "CrKey", "Xbox", "PlayStation", "Nintendo"];
/// In this order, since each of the earlier ones also names a later one.
const SYSTEM_TOKENS: [(System, &[&str]); 6] = [
    (System::Windows, &["Windows"]),
    (System::Android, &["Android"]),
    (System::Ios, &["iPhone", "iPad", "iPod", "iOS"]),
    (System::Chromeos, &["CrOS"]),
    (System::Macos, &["Macintosh", "Mac OS X"]),
    (System::Linux, &["Linux"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Mobile,
    Tablet,
    Desktop,
    Tv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Os)]
pub enum System {
    Ios,
    Android,
    Windows,
    Macos,
    Linux,
    Chromeos,
}

impl Device {
    pub const ALL: [Self; 4] = [Self::Mobile, Self::Tablet, Self::Desktop, Self::Tv];

    pub fn of(user_agent: &str) -> Option<Self> {
        let has = |token: &str| user_agent.contains(token);
        if TELEVISION_TOKENS.into_iter().any(has) {
            Some(Self::Tv)
        } else if has("iPad") || has("Tablet") || (has("Android") && has("Mozilla/") && !has("Mobi")) {
            Some(Self::Tablet)
        } else if has("Mobi") || has("iPhone") || has("Android") {
            Some(Self::Mobile)
        } else {
            DESKTOP_TOKENS.into_iter().any(has).then_some(Self::Desktop)
        }
    }

    pub fn name(self) -> &'static str {
        ["mobile", "tablet", "desktop", "tv"][self as usize]
    }
}

impl System {
    pub const ALL: [Self; 6] = [Self::Ios, Self::Android, Self::Windows, Self::Macos, Self::Linux, Self::Chromeos];

    pub fn of(user_agent: &str) -> Option<Self> {
        let found = SYSTEM_TOKENS.iter().find(|(_, tokens)| tokens.iter().any(|token| user_agent.contains(token)));
        found.map(|(system, _)| *system)
    }

    pub fn name(self) -> &'static str {
        ["ios", "android", "windows", "macos", "linux", "chromeos"][self as usize]
    }
}
