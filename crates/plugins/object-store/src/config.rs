//! The plugin's options, and the environment variables behind them.

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use object_store::aws::AmazonS3ConfigKey;
use opdock_plugin::{Error, Result, Settings, Status};

pub(crate) const INSTANCE_CREDENTIALS: &str = "instance_credentials";
pub(crate) const HTTP_TOKEN: &str = "http_token";

/// The options whose variables are not just their names in upper case.
const OWN: [(&str, &str); 3] = [
    (HTTP_TOKEN, "OPDOCK_HTTP_TOKEN"),
    ("timeout", "OPDOCK_FS_TIMEOUT"),
    (INSTANCE_CREDENTIALS, "OPDOCK_S3_INSTANCE_CREDENTIALS"),
];

/// An option from a group silences that whole group's variables, so that the two never mix.
const GROUPS: [&[&str]; 3] = [
    &[
        "aws_container_credentials_full_uri",
        "aws_container_authorization_token",
        "aws_container_authorization_token_file",
    ],
    &[
        "aws_access_key_id",
        "aws_secret_access_key",
        "aws_session_token",
        "aws_token",
        "aws_skip_signature",
    ],
    &["aws_endpoint_url_s3", "aws_endpoint_url", "aws_endpoint"],
];

const MAX_ATTEMPTS: u32 = 20;

/// It has no `Debug`, as it holds secrets.
pub(crate) struct Config {
    values: BTreeMap<String, String>,
    pub(crate) uses_environment: bool,
    pub(crate) patience: Patience,
}

/// When to give up on a server.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Patience {
    /// The longest time in which no byte moves.
    pub(crate) timeout: Duration,
    /// How often a request is made at most.
    pub(crate) attempts: u32,
}

impl Config {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, value) in env::vars_os().filter(|_| settings.uses_environment()) {
            let Some(name) = name.to_str() else { continue };
            let own = OWN
                .iter()
                .find(|(_, variable)| *variable == name)
                .map(|(key, _)| (*key).to_owned());
            if let Some(key) =
                own.or_else(|| name.starts_with("AWS_").then(|| name.to_ascii_lowercase()))
            {
                values.insert(key, value.to_string_lossy().into_owned());
            }
        }
        for group in GROUPS {
            if group.iter().any(|key| settings.option(key).is_some()) {
                values.retain(|key, _| !group.contains(&key.as_str()));
            }
        }
        for (key, value) in settings.options() {
            if !is_known(key) {
                return Err(Error::new(
                    Status::INVALID_ARGUMENT,
                    format_args!(
                        "the object-store plugin has no option `{key}`\n\
                         help: its options are timeout, {HTTP_TOKEN}, {INSTANCE_CREDENTIALS}, and the AWS variables in lower case"
                    ),
                ));
            }
            values.insert(key.to_owned(), value.to_owned());
        }
        values.retain(|_, value| !value.is_empty());

        let mut config = Self {
            values,
            uses_environment: settings.uses_environment(),
            patience: Patience {
                timeout: Duration::from_secs(15),
                attempts: 3,
            },
        };
        if let Some(text) = config.get("timeout") {
            let seconds = text
                .parse()
                .ok()
                .filter(|seconds| (0.001..=86_400.0).contains(seconds));
            let seconds = seconds.ok_or_else(|| {
                config.invalid("timeout", "a number of seconds, from 0.001 to 86400")
            })?;
            config.patience.timeout = Duration::from_secs_f64(seconds);
        }
        if let Some(text) = config.get("aws_max_attempts") {
            let attempts = text.parse().ok().filter(|&attempts: &u32| attempts > 0);
            let attempts = attempts
                .ok_or_else(|| config.invalid("aws_max_attempts", "a whole number above 0"))?;
            config.patience.attempts = attempts.min(MAX_ATTEMPTS);
        }
        Ok(config)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub(crate) fn flag(&self, key: &str) -> Result<Option<bool>> {
        match self.get(key).map(str::to_ascii_lowercase).as_deref() {
            None => Ok(None),
            Some("1" | "true" | "yes" | "on") => Ok(Some(true)),
            Some("0" | "false" | "no" | "off") => Ok(Some(false)),
            Some(_) => Err(self.invalid(key, "true or false")),
        }
    }

    /// What this host's user calls a setting.
    pub(crate) fn name(&self, key: &str) -> String {
        match OWN.iter().find(|(own, _)| *own == key) {
            _ if !self.uses_environment => key.to_owned(),
            Some((_, variable)) => (*variable).to_owned(),
            None => key.to_ascii_uppercase(),
        }
    }

    /// It leaves out the value, which may be a secret.
    pub(crate) fn invalid(&self, key: &str, expected: &str) -> Error {
        Error::new(
            Status::INVALID_ARGUMENT,
            format_args!("{} must be {expected}", self.name(key)),
        )
    }
}

fn is_known(key: &str) -> bool {
    OWN.iter().any(|(own, _)| *own == key)
        || matches!(
            key,
            "aws_max_attempts" | "aws_ca_bundle" | "aws_container_authorization_token"
        )
        || key.starts_with("aws_") && key.parse::<AmazonS3ConfigKey>().is_ok()
}
