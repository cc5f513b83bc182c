//! `plugin!`: the manifest, the descriptor and the entry symbol.

use std::collections::HashSet;

use opdock_schema::Manifest;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, LitStr, Result, Token, Type, bracketed};

const FIELDS: &str =
    "name, version, description, cpu, gpu, init, ops, devices, backends, filesystems";

#[derive(Default)]
pub(crate) struct Fields {
    name: String,
    version: Option<Expr>,
    description: Option<Expr>,
    cpu: Option<Expr>,
    gpu: Option<Expr>,
    init: Option<Expr>,
    ops: Vec<Type>,
    devices: Vec<Type>,
    backends: Vec<Type>,
    filesystems: Vec<Type>,
}

impl Parse for Fields {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut fields = Self::default();
        let mut seen = Vec::new();
        while !input.is_empty() {
            let key: Ident = input.parse()?;
            if seen.contains(&key) {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            }
            input.parse::<Token![:]>()?;
            match key.to_string().as_str() {
                "name" => fields.name = name(input)?,
                "version" => fields.version = Some(input.parse()?),
                "description" => fields.description = Some(input.parse()?),
                "cpu" => fields.cpu = Some(input.parse()?),
                "gpu" => fields.gpu = Some(input.parse()?),
                "init" => fields.init = Some(input.parse()?),
                "ops" => fields.ops = list(input)?,
                "devices" => fields.devices = list(input)?,
                "backends" => fields.backends = list(input)?,
                "filesystems" => fields.filesystems = list(input)?,
                _ => {
                    return Err(Error::new(
                        key.span(),
                        format!("unknown field; the fields are {FIELDS}"),
                    ));
                }
            }
            seen.push(key);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        if fields.name.is_empty() {
            return Err(Error::new(
                input.span(),
                "a plugin needs a name, such as `name: \"demo\"`",
            ));
        }
        Ok(fields)
    }
}

fn name(input: ParseStream<'_>) -> Result<String> {
    let literal: LitStr = input.parse()?;
    let name = literal.value();
    match Manifest::parse(format!("name: {name}\nversion: 1\nabi: 1").as_bytes()) {
        Ok(manifest) if manifest.name() == name => Ok(name),
        _ => Err(Error::new(
            literal.span(),
            "a name is a lower-case letter, then letters, digits, _ or -",
        )),
    }
}

fn list(input: ParseStream<'_>) -> Result<Vec<Type>> {
    let content;
    bracketed!(content in input);
    let items = Punctuated::<Type, Token![,]>::parse_terminated(&content)?;
    let mut seen = HashSet::new();
    match items
        .iter()
        .find(|item| !seen.insert(quote!(#item).to_string()))
    {
        Some(again) => Err(Error::new_spanned(again, "this is listed twice")),
        None => Ok(items.into_iter().collect()),
    }
}

pub(crate) fn expand(fields: &Fields) -> TokenStream {
    let (private, abi) = (
        quote!(::opdock_plugin::__private),
        quote!(::opdock_plugin::__private::abi),
    );
    let name = &fields.name;
    let symbol = format!("opdock_plugin_{}", name.replace('-', "_"));
    let version = fields.version.as_ref().map_or(
        quote!(::core::env!("CARGO_PKG_VERSION")),
        |version| quote!(#version),
    );
    let optional = [
        ("description", &fields.description),
        ("cpu", &fields.cpu),
        ("gpu", &fields.gpu),
    ];
    let optional = optional.into_iter().filter_map(|(key, text)| {
        text.as_ref()
            .map(|text| quote!(#private::Line::new(#key, #text)))
    });
    let init = fields
        .init
        .as_ref()
        .map_or(quote!(|_| ()), |init| quote!(#init));

    let configured = fields.devices.iter().chain(&fields.backends);

    let groups = [
        (quote!(kernels), &fields.ops, None),
        (quote!(devices), &fields.devices, Some("Device")),
        (quote!(backends), &fields.backends, Some("Backend")),
        (quote!(filesystems), &fields.filesystems, Some("FileSystem")),
    ];
    let slots = 1 + 2 * groups
        .iter()
        .map(|(_, types, _)| types.len())
        .sum::<usize>();
    let lines = groups
        .iter()
        .flat_map(|(_, types, wrapper)| types.iter().map(|ty| provided(ty, *wrapper, "LINES")))
        .collect::<Vec<_>>();
    let tables =
        groups
            .iter()
            .filter(|(_, types, _)| !types.is_empty())
            .map(|(field, types, wrapper)| {
                let tables = types.iter().map(|ty| provided(ty, *wrapper, "TABLE"));
                quote!(#field: #abi::OpdockTables::new(&[#(#tables),*]))
            });

    quote! {
        /// This plugin, for a host that links it in.
        pub const PLUGIN: #abi::LinkedPlugin = {
            const __LINES: &[&[#private::Line]] = &[
                &[
                    #private::Line::new("name", #name),
                    #private::Line::new("version", #version),
                    #private::Line::abi(&[#(#lines),*]),
                    #(#optional),*
                ],
                #(#lines),*
            ];

            const _: () = #private::check_manifest::<#slots>(__LINES);

            // The descriptor points at it, which keeps it through LTO and `--gc-sections`.
            #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__TEXT,__opdock"))]
            #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".opdock"))]
            static __MANIFEST: [u8; #private::manifest_len(__LINES)] = #private::manifest(__LINES);

            fn __init(__args: &::opdock_plugin::Settings) -> ::opdock_plugin::Result<()> {
                #private::run_init(__args, #init)?;
                #(#private::keep_settings::<#configured>(__args)?;)*
                ::core::result::Result::Ok(())
            }

            unsafe extern "C" fn __c_init(init: *const #abi::OpdockInit, error: #abi::OpdockSink) -> #abi::OpdockStatus {
                unsafe { #private::init(init, error, __init) }
            }

            static __DESCRIPTOR: #private::Descriptor = #private::Descriptor(#abi::OpdockPlugin {
                abi_major: #abi::OPDOCK_ABI_MAJOR,
                abi_minor: #abi::OPDOCK_ABI_MINOR,
                manifest: __MANIFEST.as_ptr().cast(),
                init: ::core::option::Option::Some(__c_init),
                #(#tables,)*
                ..#abi::OpdockPlugin::EMPTY
            });

            #[unsafe(export_name = #symbol)]
            extern "C" fn __entry() -> *const #abi::OpdockPlugin {
                &__DESCRIPTOR.0
            }

            unsafe { #abi::LinkedPlugin::new(__entry) }
        };
    }
}

/// A constant of `Provided`. With the span of `ty`, a missing trait is blamed on that type.
fn provided(ty: &Type, wrapper: Option<&str>, constant: &str) -> TokenStream {
    let span = ty.span();
    let provider = match wrapper.map(|wrapper| Ident::new(wrapper, span)) {
        Some(wrapper) => quote_spanned!(span=> ::opdock_plugin::__private::#wrapper<#ty>),
        None => quote!(#ty),
    };
    let constant = Ident::new(constant, span);
    quote_spanned!(span=> <#provider as ::opdock_plugin::__private::Provided>::#constant)
}
