//! `#[op]`: a kernel table and manifest lines from a function and a signature.

use std::ffi::CString;

use opdock_schema::{Element, ElementType, Manifest, ParseError, Signature};
use proc_macro2::{Literal, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, ItemFn, Lit, LitStr, Meta, Result, Token};

use crate::parameter::{self, Parameter};

/// The most copies of a generic function that one op may need.
const MAX_INSTANCES: usize = 256;

/// `"signature"`, then optionally `, device = "kind"`.
pub(crate) struct Declaration {
    signature: Signature,
    span: Span,
    device: String,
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
        let mut device = "cpu".to_owned();
        if input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            let key: Ident = input.parse()?;
            if key != "device" {
                return Err(Error::new(key.span(), "expected `device = \"kind\"`"));
            }
            input.parse::<Token![=]>()?;
            let kind: LitStr = input.parse()?;
            input.parse::<Option<Token![,]>>()?;
            device = kind.value();
            let manifest = Manifest::parse(
                format!("name: a\nversion: 1\nabi: 1\ndevice: {device}").as_bytes(),
            );
            if !manifest.is_ok_and(|manifest| manifest.devices() == [device.as_str()]) {
                return Err(Error::new(
                    kind.span(),
                    "expected one kind of device in lower case, such as \"cuda\"",
                ));
            }
        }
        Ok(Self {
            signature,
            span: text.span(),
            device,
        })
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

pub(crate) fn expand(declaration: &Declaration, function: &ItemFn) -> Result<TokenStream> {
    let Declaration {
        signature,
        span,
        device,
    } = declaration;
    if let Some(token) = &function.sig.asyncness {
        return Err(Error::new(token.span(), "an op cannot be async"));
    }
    if let syn::Safety::Unsafe(token) = &function.sig.safety {
        let message = "an op cannot be an `unsafe fn`, because safe code calls it with any arguments that fit its signature";
        return Err(Error::new(token.span(), message));
    }
    if let Some(attr) = function
        .attrs
        .iter()
        .find(|attr| attr.path().is_ident("target_feature"))
    {
        let message = "an op cannot have `target_feature`, because it is called on any CPU that the plugin is loaded on; \
                       build the plugin for that CPU, and say so with `cpu` in `plugin!`";
        return Err(Error::new_spanned(attr, message));
    }
    let parameters = parameter::match_up(signature, &function.sig)?;
    let instances = signature
        .type_vars()
        .iter()
        .fold(1usize, |n, var| n.saturating_mul(var.choices().len()));
    if instances > MAX_INSTANCES {
        let message =
            format!("this op has more than {MAX_INSTANCES} combinations of element types");
        return Err(Error::new(*span, message));
    }
    let place = if device == "cpu" {
        quote!(OnCpu)
    } else {
        quote!(OnDevice)
    };
    let body = Instances {
        signature,
        function,
        parameters: &parameters,
        place,
    }
    .dispatch(&mut Vec::new());

    let body = match uses_half(signature) {
        true => quote_spanned!(*span=> ::opdock_plugin::__needs_half!({ #body })),
        false => body,
    };

    let mut lines = vec![(format!("op[{device}]"), signature.to_string())];
    lines.extend(
        doc_lines(function)
            .into_iter()
            .map(|line| (format!("doc[{}]", signature.name()), line)),
    );
    let lines = lines
        .iter()
        .map(|(key, text)| quote!(::opdock_plugin::__private::Line::new(#key, #text)));
    let c_string = |text: &str| Literal::c_string(&CString::new(text).expect("names have no NUL"));
    let (c_op, c_device) = (c_string(signature.name()), c_string(device));
    let (name, marker) = (&function.sig.ident, marker(function));
    Ok(quote! {
        #marker

        unsafe impl ::opdock_plugin::__private::Provided for #name {
            type Table = ::opdock_plugin::__private::abi::OpdockKernel;
            const TABLE: Self::Table = ::opdock_plugin::__private::kernel::<Self>(#c_op, #c_device);
            const LINES: &'static [::opdock_plugin::__private::Line] = &[#(#lines),*];
        }

        impl ::opdock_plugin::__private::Op for #name {
            const DEVICE: ::opdock_plugin::DeviceKind = ::opdock_plugin::DeviceKind::named(#device);

            #[inline(always)]
            unsafe fn run(__frame: &::opdock_plugin::Context<'_>) -> ::opdock_plugin::Result<()> {
                // Safe, so that the compiler refuses a function that needs `unsafe` to call.
                #[inline(always)]
                fn __run(__frame: &::opdock_plugin::Context<'_>) -> ::opdock_plugin::Result<()> {
                    #body
                }
                __run(__frame)
            }
        }
    })
}

fn uses_half(signature: &Signature) -> bool {
    let tensors = signature.inputs().iter().chain(signature.outputs());
    let choices = signature.type_vars().iter().flat_map(|var| var.choices());
    let mut elements = tensors
        .map(|tensor| tensor.element())
        .chain(choices.map(|&ty| Element::Fixed(ty)));
    elements.any(|element| {
        matches!(
            element,
            Element::Fixed(ElementType::F16 | ElementType::Bf16)
        )
    })
}

/// The error, and enough of the op that `plugin!` does not report it again.
pub(crate) fn placeholder(function: &ItemFn, error: &Error) -> TokenStream {
    let (name, marker, error) = (
        &function.sig.ident,
        marker(function),
        error.to_compile_error(),
    );
    quote! {
        #error
        #marker

        unsafe impl ::opdock_plugin::__private::Provided for #name {
            type Table = ::opdock_plugin::__private::abi::OpdockKernel;
            const TABLE: Self::Table = ::opdock_plugin::__private::abi::OpdockKernel::EMPTY;
            const LINES: &'static [::opdock_plugin::__private::Line] = &[];
        }
    }
}

/// A type with the function's name, so that one path in `plugin!` names both.
fn marker(function: &ItemFn) -> TokenStream {
    let (visibility, name) = (&function.vis, &function.sig.ident);
    quote! {
        #[doc(hidden)]
        #[derive(Debug)]
        #[allow(non_camel_case_types, reason = "named after its function")]
        #visibility enum #name {}
    }
}

/// The first paragraph of the function's documentation.
fn doc_lines(function: &ItemFn) -> Vec<String> {
    let texts = function.attrs.iter().filter_map(|attr| match &attr.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
            Expr::Lit(syn::ExprLit {
                lit: Lit::Str(text),
                ..
            }) => Some(text.value()),
            _ => None,
        },
        _ => None,
    });
    let text = texts.collect::<Vec<_>>().join("\n");
    let lines = text
        .trim_start()
        .lines()
        .map(|line| line.trim().replace(char::is_control, " "));
    lines.take_while(|line| !line.is_empty()).collect()
}

/// Writes a call of the function for each combination of element types.
struct Instances<'a> {
    signature: &'a Signature,
    function: &'a ItemFn,
    parameters: &'a [Parameter],
    place: TokenStream,
}

impl Instances<'_> {
    fn dispatch(&self, chosen: &mut Vec<ElementType>) -> TokenStream {
        let var = chosen.len();
        let Some(choices) = self.signature.type_vars().get(var).map(|var| var.choices()) else {
            return self.call(chosen);
        };
        let uses = self.signature.inputs().iter().enumerate();
        let uses: Vec<_> = uses
            .filter(|(_, input)| input.element() == Element::Var(var))
            .collect();
        // One required input settles it. When only absent ones have the variable, any type will do.
        let uses: Vec<_> = match uses.iter().find(|(_, input)| !input.is_optional()) {
            Some(&(index, _)) => vec![index],
            None => uses.iter().map(|&(index, _)| index).collect(),
        };
        let mut arms = TokenStream::new();
        for (position, &choice) in choices.iter().enumerate() {
            chosen.push(choice);
            let body = self.dispatch(chosen);
            chosen.pop();
            let rust = rust_type(choice);
            arms.extend(if position + 1 == choices.len() {
                quote!({ #body })
            } else {
                quote!(if #(__frame.__holds::<#rust>(#uses))||* { #body } else)
            });
        }
        arms
    }

    fn call(&self, chosen: &[ElementType]) -> TokenStream {
        let names: Vec<_> = self
            .parameters
            .iter()
            .enumerate()
            .map(|(index, parameter)| format_ident!("__argument{index}", span = parameter.span))
            .collect();
        let values = self
            .parameters
            .iter()
            .map(|parameter| parameter.value(chosen, &self.place));
        let function = &self.function.sig.ident;
        let span = match &self.function.sig.output {
            syn::ReturnType::Type(_, returned) => returned.span(),
            syn::ReturnType::Default => function.span(),
        };
        // The call is outside the `unsafe` blocks, so that an `unsafe fn` is refused.
        let finish = quote_spanned!(span=> ::opdock_plugin::__private::Outcome::finish(#function(#(#names),*)));
        quote! {
            #(let #names = unsafe { #values };)*
            #finish
        }
    }
}

pub(crate) fn rust_type(element: ElementType) -> TokenStream {
    let name = Ident::new(element.name(), Span::call_site());
    match element {
        ElementType::F16 | ElementType::Bf16 => quote!(::opdock_plugin::half::#name),
        _ => quote!(::core::primitive::#name),
    }
}
