//! Which server, and which credentials.

use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use opdock_plugin::logging::warn;
use opdock_plugin::{Error, Result, Status};
use reqwest::Url;

use crate::config::{Config, INSTANCE_CREDENTIALS};

/// No request can be made to it, as it is not HTTP.
const NO_METADATA_SERVICE: &str = "off://off";

/// A builder that lacks only its bucket and its transport.
pub(super) fn builder(config: &Config) -> Result<AmazonS3Builder> {
    // One DELETE works on more servers than a batch of one.
    let mut builder = AmazonS3Builder::new().with_disable_bulk_delete(true);
    for (name, value) in config.all().filter(|(name, _)| name.starts_with("aws_")) {
        match name.parse() {
            Err(_) | Ok(Key::Client(ClientConfigKey::AllowHttp)) => {}
            Ok(Key::Client(_)) => warn!("{} has no effect on opdock", config.name(name)),
            Ok(key) => {
                check(config, &key, name, value)?;
                builder = builder.with_config(key, value);
            }
        }
    }
    with_credentials(builder, config)
}

/// `object_store` panics on a value that does not fit in a URL or a header.
fn check(config: &Config, key: &Key, name: &str, value: &str) -> Result<()> {
    let is_plain = value.bytes().all(|byte| byte.is_ascii_graphic());
    let url = || {
        Url::parse(value)
            .ok()
            .filter(|url| is_plain && value.parse::<http::Uri>().is_ok() && url.has_host())
    };
    let is_server = |schemes: &[&str]| {
        url().is_some_and(|url| schemes.contains(&url.scheme()) && !value.contains(['@', '?', '#']))
    };
    let expected = match key {
        Key::Endpoint | Key::S3Endpoint
            if config.flag("aws_allow_http")? == Some(false) && is_server(&["http"]) =>
        {
            &format!(
                "an https URL, as {} is false",
                config.name("aws_allow_http")
            )
        }
        Key::Endpoint
        | Key::S3Endpoint
        | Key::MetadataEndpoint
        | Key::ContainerCredentialsFullUri
            if !is_server(&["http", "https"]) =>
        {
            "a URL such as https://HOST:PORT, with no user and no query"
        }
        Key::StsEndpoint if !is_server(&["https"]) => {
            "a URL such as https://HOST, with no user and no query"
        }
        Key::Region | Key::DefaultRegion if !super::is_label(value) => "a name such as us-east-1",
        Key::AccessKeyId | Key::Token | Key::ContainerCredentialsRelativeUri if !is_plain => {
            "ASCII, with no spaces or line breaks"
        }
        _ => return Ok(()),
    };
    Err(config.invalid(name, expected))
}

/// Left to itself, `object_store` asks the cloud's metadata address whenever it has no credentials.
fn with_credentials(mut builder: AmazonS3Builder, config: &Config) -> Result<AmazonS3Builder> {
    let has = |key| builder.get_config_value(&key).is_some();
    let missing = match (has(Key::AccessKeyId), has(Key::SecretAccessKey)) {
        (true, false) => Some(("aws_access_key_id", "aws_secret_access_key")),
        (false, true) => Some(("aws_secret_access_key", "aws_access_key_id")),
        _ => None,
    };
    if let Some((set, unset)) = missing {
        let message = format!(
            "{} is set, but {} is not",
            config.name(set),
            config.name(unset)
        );
        return Err(Error::new(Status::PERMISSION_DENIED, message));
    }
    let has_source = has(Key::AccessKeyId)
        || has(Key::WebIdentityTokenFile) && has(Key::RoleArn)
        || has(Key::ContainerCredentialsRelativeUri)
        || has(Key::ContainerCredentialsFullUri);
    let is_anonymous = config.flag("aws_skip_signature")? == Some(true);
    let may_ask_instance = config.flag(INSTANCE_CREDENTIALS)? == Some(true);
    if !has_source && !is_anonymous && !may_ask_instance {
        return Err(no_credentials(config));
    }
    // So that it holds even if a later `object_store` chooses among the sources differently.
    if !may_ask_instance {
        builder = builder.with_metadata_endpoint(NO_METADATA_SERVICE);
    }
    // `object_store` takes a container's token only from a file, and with its line break. So it is
    // given an empty one, and the transport adds the token.
    let empty = if cfg!(windows) { "NUL" } else { "/dev/null" };
    builder = builder.with_config(Key::ContainerAuthorizationTokenFile, empty);
    Ok(builder.with_skip_signature(is_anonymous))
}

fn no_credentials(config: &Config) -> Error {
    let [id, secret, anonymous, instance] = [
        "aws_access_key_id",
        "aws_secret_access_key",
        "aws_skip_signature",
        INSTANCE_CREDENTIALS,
    ]
    .map(|key| config.name(key));
    let note = if !config.uses_environment {
        "\nthis host reads no environment variables, such as AWS_ACCESS_KEY_ID, so these are options of the plugin"
    } else if config.get("aws_profile").is_some() {
        "\nprofiles are not read; `aws configure export-credentials --format env` prints one as variables"
    } else {
        ""
    };
    Error::new(
        Status::PERMISSION_DENIED,
        format_args!(
            "there are no S3 credentials{note}\n\
             help: set {id} and {secret}; or {anonymous}=true for a public bucket; \
             or {instance}=true to ask this cloud machine's metadata service"
        ),
    )
}
