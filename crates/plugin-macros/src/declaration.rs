//! What stands between the parentheses of `#[op(...)]`.

use opdock_schema::{Manifest, ParseError, Signature};
use proc_macro2::Span;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, LitStr, Result, Token};

/// `"signature"`, and then any of `device = "kind"`, `check = function` and `prepare = function`.
pub(crate) struct Declaration {
    pub(crate) signature: Signature,
    pub(crate) span: Span,
    pub(crate) device: String,
    pub(crate) check: Option<Expr>,
    pub(crate) prepare: Option<Expr>,
}

impl Parse for Declaration {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let text: LitStr = input.parse().map_err(|error| {
            let example = r#"#[op("demo::double(x: f32[n]) -> (y: f32[n])")]"#;
            Error::new(
                error.span(),
                format!("expected a signature, as in `{example}`"),
            )
        })?;
        let signature = Signature::parse(&text.value())
            .map_err(|error| Error::new(text.span(), with_caret(&text.value(), &error)))?;
        let (mut device, mut check, mut prepare) = (None, None, None);
        while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            let key: Ident = input.parse()?;
            let value = || input.parse::<Token![=]>().map(|_| input);
            let is_repeated = match key.to_string().as_str() {
                "device" => device.replace(device_kind(value()?)?).is_some(),
                "check" => check.replace(value()?.parse()?).is_some(),
                "prepare" => prepare.replace(value()?.parse()?).is_some(),
                _ => {
                    return Err(Error::new(
                        key.span(),
                        "expected `device = \"kind\"`, `check = function` or `prepare = function`",
                    ));
                }
            };
            if is_repeated {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            }
        }
        if prepare.is_none()
            && let Some(input) = signature.inputs().iter().find(|input| input.is_const())
        {
            let message = format!(
                "`{}` is `const`, so only a `prepare = function` can read it; add one",
                input.name()
            );
            return Err(Error::new(text.span(), message));
        }
        Ok(Self {
            signature,
            span: text.span(),
            device: device.unwrap_or_else(|| "cpu".to_owned()),
            check,
            prepare,
        })
    }
}

fn device_kind(input: ParseStream<'_>) -> Result<String> {
    let literal: LitStr = input.parse()?;
    let kind = literal.value();
    match Manifest::parse(format!("name: a\nversion: 1\nabi: 1\ndevice: {kind}").as_bytes()) {
        Ok(manifest) if manifest.devices() == [kind.as_str()] => Ok(kind),
        _ => Err(Error::new(
            literal.span(),
            "expected one kind of device in lower case, such as \"cuda\"",
        )),
    }
}

/// A span cannot point inside a string literal, so the message does.
fn with_caret(signature: &str, error: &ParseError) -> String {
    let (before, after) = signature
        .split_at_checked(error.offset())
        .unwrap_or((signature, ""));
    let before = before.rsplit('\n').next().unwrap_or_default().trim_start();
    let after = after.lines().next().unwrap_or_default();
    let indent = " ".repeat(before.chars().count());
    format!("{}\n  {before}{after}\n  {indent}^", error.kind())
}
