//! `#[op]`: a kernel table and manifest lines from a function and a signature.

use std::ffi::CString;

use opdock_schema::{Element, ElementType, Signature, TensorParam};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ItemFn, Lit, Meta, Result};

use crate::declaration::Declaration;
use crate::parameter::{self, Parameter, Source};

/// The most copies of a generic function that one op may need.
const MAX_INSTANCES: usize = 256;

pub(crate) fn expand(declaration: &Declaration, function: &ItemFn) -> Result<TokenStream> {
    let Declaration {
        signature,
        span,
        device,
        ..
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
    let mut tensors = signature.inputs().iter().chain(signature.outputs());
    if tensors.any(|tensor| matches!(tensor.element(), Element::Any | Element::Dynamic)) {
        let message = "a Rust op must name each tensor's type; use a type variable for `_` and `?`";
        return Err(Error::new(*span, message));
    }
    let parameters = parameter::match_up(declaration, &function.sig)?;
    let instances = signature
        .type_vars()
        .iter()
        .fold(1usize, |n, var| n.saturating_mul(var.choices().len()));
    if instances > MAX_INSTANCES {
        let message =
            format!("this op has more than {MAX_INSTANCES} combinations of element types");
        return Err(Error::new(*span, message));
    }
    let body = Instances {
        declaration,
        function,
        parameters: &parameters,
    }
    .dispatch(&mut Vec::new());
    let body = match uses_half(signature) {
        true => quote_spanned!(*span=> ::opdock_plugin::__needs_half!({ #body })),
        false => body,
    };

    let stages = stages(declaration);
    let reads_sizes = parameters
        .iter()
        .any(|parameter| matches!(parameter.source, Source::Solved { .. }));
    let is_new = signature.abi() > (1, 0) || !stages.is_empty() || reads_sizes;
    let (key, text, interface) = (
        format!("op[{device}]"),
        signature.to_string(),
        signature.interface(),
    );
    let doc_key = format!("doc[{}]", signature.name());
    let docs = doc_lines(function);
    let writes_all = parameters
        .iter()
        .fold(0u64, |all, parameter| match parameter.source {
            Source::Uninit { index } => all | 1 << (index - signature.inputs().len()),
            _ => all,
        });
    let c_string = |text: &str| Literal::c_string(&CString::new(text).expect("names have no NUL"));
    let (c_op, c_device) = (c_string(signature.name()), c_string(device));
    let (name, marker) = (&function.sig.ident, marker(function));
    Ok(quote! {
        #marker

        unsafe impl ::opdock_plugin::__private::Provided for #name {
            type Table = ::opdock_plugin::__private::abi::OpdockKernel;
            const TABLE: Self::Table = ::opdock_plugin::__private::kernel::<Self>(#c_op, #c_device);
            const LINES: &'static [::opdock_plugin::__private::Line] = &[
                ::opdock_plugin::__private::Line::op(#key, #text, #interface, #is_new),
                #(::opdock_plugin::__private::Line::new(#doc_key, #docs)),*
            ];
        }

        impl ::opdock_plugin::__private::Op for #name {
            const DEVICE: ::opdock_plugin::DeviceKind = ::opdock_plugin::DeviceKind::named(#device);
            const WRITES_ALL: ::core::primitive::u64 = #writes_all;
            #stages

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

/// The constants of `Op` for the op's `check` and `prepare`, if it has either.
fn stages(
    Declaration {
        signature,
        check,
        prepare,
        ..
    }: &Declaration,
) -> TokenStream {
    if check.is_none() && prepare.is_none() {
        return TokenStream::new();
    }
    let tensors = || signature.inputs().iter().chain(signature.outputs());
    let mask = |has: fn(&TensorParam) -> bool| {
        tensors()
            .rev()
            .fold(0u32, |all, tensor| all << 1 | u32::from(has(tensor)))
    };
    let (consts, lists) = (
        mask(TensorParam::is_const),
        mask(|tensor| tensor.list_len().is_some()),
    );
    let (names, inputs) = (tensors().map(TensorParam::name), signature.inputs().len());
    let (attrs, letters) = (
        signature.attrs().iter().map(|attr| attr.name()),
        signature.letters(),
    );
    let (private, option) = (
        quote!(::opdock_plugin::__private),
        quote!(::core::option::Option),
    );
    let check = check.iter().map(|check| {
        quote_spanned! {check.span()=>
            const CHECK: #option<fn(&::opdock_plugin::Arguments<'_>) -> ::opdock_plugin::Result<()>> =
                #option::Some(|__arguments| #private::Outcome::finish((#check)(__arguments)));
        }
    });
    let prepare = prepare.iter().map(|prepare| {
        quote_spanned! {prepare.span()=>
            const PREPARE: #option<fn(&::opdock_plugin::Arguments<'_>) -> ::opdock_plugin::Result<#private::State>> =
                #option::Some(|__arguments| #private::make_state(__arguments, #prepare));
        }
    });
    quote! {
        const NAMES: #private::Names = #private::Names {
            tensors: &[#(#names),*],
            inputs: #inputs,
            consts: #consts,
            lists: #lists,
            attrs: &[#(#attrs),*],
            letters: &[#(#letters),*],
        };
        #(#check)*
        #(#prepare)*
    }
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
    declaration: &'a Declaration,
    function: &'a ItemFn,
    parameters: &'a [Parameter],
}

impl Instances<'_> {
    fn dispatch(&self, chosen: &mut Vec<ElementType>) -> TokenStream {
        let var = chosen.len();
        let Some(choices) = self
            .declaration
            .signature
            .type_vars()
            .get(var)
            .map(|var| var.choices())
        else {
            return self.call(chosen);
        };
        let mut arms = TokenStream::new();
        for (position, &choice) in choices.iter().enumerate() {
            chosen.push(choice);
            let body = self.dispatch(chosen);
            chosen.pop();
            let is_chosen = self.is_chosen(var, choice);
            arms.extend(if position + 1 == choices.len() {
                quote!({ #body })
            } else {
                quote!(if unsafe { #is_chosen } { #body } else)
            });
        }
        arms
    }

    /// An expression for whether a call has `choice` for a type variable.
    fn is_chosen(&self, var: usize, choice: ElementType) -> TokenStream {
        let (signature, dtype) = (
            &self.declaration.signature,
            format_ident!("{}", format!("{choice:?}")),
        );
        let holds = |(index, tensor): (usize, &TensorParam)| {
            let is_list = tensor.list_len().is_some();
            quote!(__frame.__holds(#index, #is_list, ::opdock_plugin::DType::#dtype))
        };
        let tensors = signature
            .inputs()
            .iter()
            .chain(signature.outputs())
            .enumerate();
        let uses = tensors.filter(|(_, tensor)| tensor.element() == Element::Var(var));
        // A required input settles it, and so does an attribute. When only absent tensors have the
        // variable, any type will do.
        if let Some(required) = uses
            .clone()
            .find(|(index, tensor)| *index < signature.inputs().len() && !tensor.is_optional())
        {
            return holds(required);
        }
        if let Some(index) = signature
            .attrs()
            .iter()
            .position(|attr| attr.type_var() == Some(var))
        {
            let (private, name) = (quote!(::opdock_plugin::__private), choice.name());
            return quote!(#private::attr::<#private::attr_types::String, &::core::primitive::str>(__frame, #index, "")? == #name);
        }
        let uses = uses.map(holds);
        quote!(#(#uses)||*)
    }

    fn call(&self, chosen: &[ElementType]) -> TokenStream {
        let names: Vec<_> = (self.parameters.iter().enumerate())
            .map(|(index, parameter)| format_ident!("__argument{index}", span = parameter.span))
            .collect();
        let bindings = self
            .parameters
            .iter()
            .zip(&names)
            .map(|(parameter, name)| parameter.bind(name, self.declaration, chosen));
        let function = &self.function.sig.ident;
        let span = match &self.function.sig.output {
            syn::ReturnType::Type(_, returned) => returned.span(),
            syn::ReturnType::Default => function.span(),
        };
        // The call is outside the `unsafe` blocks, so that an `unsafe fn` is refused.
        let finish = quote_spanned!(span=> ::opdock_plugin::__private::Outcome::finish(#function(#(#names),*)));
        quote! {
            #(#bindings)*
            #finish
        }
    }
}
