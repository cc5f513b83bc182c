//! Matches a function's parameters to the names in its op's signature.

use opdock_schema::{AttrType, Dim, Element, ElementType, Signature, TensorParam, nearest};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, Pat, Result, Type};

use crate::op::rust_type;

pub(crate) struct Parameter {
    /// Its type in the source, where a mismatch is reported.
    pub(crate) span: Span,
    source: Source,
}

enum Source {
    /// `index` counts inputs and then outputs.
    Tensor {
        index: usize,
        param: TensorParam,
        written: bool,
    },
    /// `index` counts outputs.
    Deferred {
        index: usize,
        element: Element,
    },
    Attr {
        index: usize,
        name: String,
        ty: AttrType,
    },
    /// A letter or a group: its tensor, and how many dimensions stand before and after it.
    Size {
        index: usize,
        before: usize,
        after: usize,
        from_back: bool,
    },
    Group {
        index: usize,
        before: usize,
        after: usize,
    },
    Context,
}

pub(crate) fn match_up(signature: &Signature, function: &syn::Signature) -> Result<Vec<Parameter>> {
    let tensors = signature
        .inputs()
        .iter()
        .chain(signature.outputs())
        .map(TensorParam::name);
    let declared: Vec<_> = tensors
        .chain(signature.attrs().iter().map(|attr| attr.name()))
        .collect();
    let mut seen = Vec::new();
    let mut parameters = Vec::new();
    for argument in &function.inputs {
        let FnArg::Typed(typed) = argument else {
            return Err(Error::new(
                argument.span(),
                "an op is a free function, and has no `self`",
            ));
        };
        // The borrow checker refuses it too, but blames the attribute.
        if let Some(span) = find_static(typed.ty.to_token_stream()) {
            return Err(Error::new(
                span,
                "an op's arguments are only lent for the call, so they cannot be `'static`",
            ));
        }
        let source = if is_context(&typed.ty) {
            Source::Context
        } else {
            let Pat::Ident(pattern) = &*typed.pat else {
                return Err(Error::new(
                    typed.pat.span(),
                    "name this parameter after the signature",
                ));
            };
            let written = pattern.ident.unraw().to_string();
            // `_x` marks `x` as unused, and `self_` stands for a name that Rust reserves.
            let spellings = [
                written.as_str(),
                written.trim_start_matches('_'),
                written.trim_end_matches('_'),
            ];
            let found = spellings
                .into_iter()
                .find_map(|name| Some((name, source(signature, name)?)));
            let Some((name, source)) = found else {
                let hint = match nearest(&written, declared.iter().copied()).first() {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!(
                        "it has `{}`, and the sizes of required inputs",
                        declared.join("`, `")
                    ),
                };
                return Err(Error::new(
                    pattern.span(),
                    format!("the signature has no `{written}`; {hint}"),
                ));
            };
            // Two exclusive references to one output would alias.
            if seen.iter().any(|earlier| earlier == name) {
                return Err(Error::new(
                    pattern.span(),
                    format!("`{name}` is taken twice"),
                ));
            }
            seen.push(name.to_owned());
            source
        };
        if let Some(message) = wrong_form(&source, &typed.ty) {
            return Err(Error::new_spanned(&typed.ty, message));
        }
        parameters.push(Parameter {
            span: typed.ty.span(),
            source,
        });
    }
    match declared
        .iter()
        .find(|name| !seen.iter().any(|seen| seen == *name))
    {
        Some(name) => {
            let hint = match signature
                .outputs()
                .iter()
                .any(|output| output.name() == *name)
            {
                true => {
                    "an op writes each output to a parameter, and does not return it".to_owned()
                }
                false => format!("name it `_{name}` if it is unused"),
            };
            let message = format!(
                "the signature declares `{name}`, but `{}` has no such parameter; {hint}",
                function.ident
            );
            Err(Error::new(function.paren_token.span.join(), message))
        }
        None => Ok(parameters),
    }
}

/// Mistakes for which the compiler would suggest a change that makes no sense. Any other name may
/// be an alias, so it is left to the compiler.
fn wrong_form(source: &Source, ty: &Type) -> Option<&'static str> {
    let outermost = match ty {
        Type::Group(group) => return wrong_form(source, &group.elem),
        Type::Reference(_) => "&".to_owned(),
        Type::Path(path) => path.path.segments.last()?.ident.to_string(),
        _ => return None,
    };
    let is_tensor = ["&", "Input", "Output", "DeviceSlice"].contains(&&*outermost);
    let is_number = outermost == "isize" || ElementType::from_name(&outermost).is_some();
    Some(match source {
        Source::Tensor { param, .. } if param.is_optional() && is_tensor => {
            "a call may leave this input out, so take it as an `Option`"
        }
        Source::Tensor { param, .. } if !param.is_optional() && outermost == "Option" => {
            "this tensor is always there; remove the `Option`, or declare an optional input as `name?:`"
        }
        Source::Deferred { .. } if is_tensor => {
            "this output has a `?` in its shape, so take it as a `Deferred<T>` and allocate it"
        }
        Source::Size { .. } if is_number || is_tensor => "a size is a `usize`",
        Source::Group { .. } if is_number || outermost == "usize" => {
            "a group of dimensions is a `&[usize]`"
        }
        Source::Context if outermost == "Context" => "take the context by reference, as `&Context`",
        _ => return None,
    })
}

fn find_static(tokens: TokenStream) -> Option<Span> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(word) if word == "static" => Some(word.span()),
        TokenTree::Group(group) => find_static(group.stream()),
        _ => None,
    })
}

fn is_context(ty: &Type) -> bool {
    match ty {
        Type::Reference(reference) => is_context(&reference.elem),
        Type::Group(group) => is_context(&group.elem),
        Type::Path(path) => path
            .path
            .segments
            .last()
            .is_some_and(|last| last.ident == "Context"),
        _ => false,
    }
}

fn source(signature: &Signature, name: &str) -> Option<Source> {
    let inputs = signature.inputs();
    let mut tensors = inputs.iter().chain(signature.outputs()).enumerate();
    if let Some((index, param)) = tensors.find(|(_, param)| param.name() == name) {
        return Some(if param.dims().contains(&Dim::Dynamic) {
            Source::Deferred {
                index: index - inputs.len(),
                element: param.element(),
            }
        } else {
            Source::Tensor {
                index,
                param: param.clone(),
                written: index >= inputs.len() || param.is_mut(),
            }
        });
    }
    if let Some((index, attr)) = signature
        .attrs()
        .iter()
        .enumerate()
        .find(|(_, attr)| attr.name() == name)
    {
        return Some(Source::Attr {
            index,
            name: name.to_owned(),
            ty: attr.ty(),
        });
    }
    let mut required = inputs
        .iter()
        .enumerate()
        .filter(|(_, input)| !input.is_optional());
    required.find_map(|(index, input)| {
        let dims = input.dims();
        let is_it = |dim: &Dim| matches!(dim, Dim::Named(own) | Dim::Group(own) if own == name && !own.is_empty());
        let before = dims.iter().position(is_it)?;
        let after = dims.len() - 1 - before;
        let from_back = dims[..before].iter().any(|dim| matches!(dim, Dim::Group(_)));
        Some(match dims[before] {
            Dim::Group(_) => Source::Group { index, before, after },
            _ => Source::Size { index, before, after, from_back },
        })
    })
}

impl Parameter {
    /// An expression for the argument, for an `unsafe` block in which `__frame` is the call.
    pub(crate) fn value(&self, chosen: &[ElementType], place: &TokenStream) -> TokenStream {
        let rust = |element| match element {
            Element::Fixed(fixed) => rust_type(fixed),
            Element::Var(var) => rust_type(chosen[var]),
            _ => unreachable!("opdock-schema is pinned to this crate's version"),
        };
        let (frame, private) = (quote!(__frame), quote!(::opdock_plugin::__private));
        match &self.source {
            Source::Tensor {
                index,
                param,
                written,
            } => {
                let element = rust(param.element());
                let take = match (written, param.is_optional()) {
                    (false, false) => "input",
                    (true, false) => "output",
                    (false, true) => "optional_input",
                    (true, true) => "optional_output",
                };
                let take = format_ident!("{take}");
                let rank = param.dims().len() as i32;
                let rank = if param.dims().iter().any(|dim| matches!(dim, Dim::Group(_))) {
                    quote!(::core::option::Option::None)
                } else {
                    quote!(::core::option::Option::Some(#rank))
                };
                quote_spanned!(self.span=> #private::#take::<#element, ::opdock_plugin::#place, _>(#frame, #index, #rank)?)
            }
            Source::Deferred { index, element } => {
                let element = rust(*element);
                quote!(#private::deferred::<#element, ::opdock_plugin::#place>(#frame, #index))
            }
            Source::Attr { index, name, ty } => {
                let ty = format_ident!("{}", format!("{ty:?}"));
                quote_spanned!(self.span=> #private::attr::<#private::attr_types::#ty, _>(#frame, #index, #name)?)
            }
            Source::Size {
                index,
                before,
                from_back: false,
                ..
            } => quote!(#frame.__shape(#index)[#before]),
            Source::Size { index, after, .. } => {
                quote!({ let shape = #frame.__shape(#index); shape[shape.len() - 1 - #after] })
            }
            Source::Group {
                index,
                before,
                after,
            } => {
                quote!({ let shape = #frame.__shape(#index); &shape[#before..shape.len() - #after] })
            }
            Source::Context => frame,
        }
    }
}
