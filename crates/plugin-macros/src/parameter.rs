//! Matches a function's parameters to the names in its op's signature.

use opdock_schema::{Dim, Element, ElementType, Expr, Signature, TensorParam, nearest};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, Pat, Result, Type};

use crate::argument::is_on_cpu;
use crate::declaration::Declaration;

pub(crate) struct Parameter {
    /// Its type in the source, where a mismatch is reported.
    pub(crate) span: Span,
    pub(crate) source: Source,
}

/// The `index` of a tensor counts inputs and then outputs.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Tensor {
        index: usize,
    },
    Uninit {
        index: usize,
    },
    Deferred {
        index: usize,
    },
    Attr {
        index: usize,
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
    /// A letter that stands alone in no required tensor, by its position among the letters.
    Solved {
        letter: usize,
        is_optional: bool,
    },
    State,
    Context,
}

pub(crate) fn match_up(
    declaration: &Declaration,
    function: &syn::Signature,
) -> Result<Vec<Parameter>> {
    let signature = &declaration.signature;
    let tensors = tensors(signature)
        .filter(|tensor| !tensor.is_const())
        .map(TensorParam::name);
    let attrs = signature.attrs().iter().filter(|attr| !attr.is_const());
    let declared: Vec<_> = tensors.chain(attrs.map(|attr| attr.name())).collect();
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
        if let Some(span) = find_word(typed.ty.to_token_stream(), "static") {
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
                .find_map(|name| Some((name, source(declaration, name, &typed.ty)?)));
            let Some((name, source)) = found else {
                let hint = match nearest(&written, declared.iter().copied()).first() {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!(
                        "it has `{}`, and the sizes of its inputs",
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
        if let Some(message) = wrong_form(declaration, source, &typed.ty) {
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
fn wrong_form(declaration: &Declaration, source: Source, ty: &Type) -> Option<&'static str> {
    let signature = &declaration.signature;
    let param = match source {
        Source::Tensor { index } | Source::Uninit { index } | Source::Deferred { index } => {
            tensors(signature).nth(index)
        }
        _ => None,
    };
    let is = |test: fn(&TensorParam) -> bool| param.is_some_and(test);
    // Its elements may not be there, so this one is not only a courtesy.
    if is(TensorParam::is_const) {
        return Some(
            "this input is `const`, so only `prepare` can read it; keep what the op needs in the state",
        );
    }
    let outermost = outermost(ty)?;
    let is_tensor = [
        "&",
        "Input",
        "Output",
        "DeviceSlice",
        "Strided",
        "StridedMut",
        "Uninit",
    ]
    .contains(&&*outermost);
    let is_number = outermost == "isize" || ElementType::from_name(&outermost).is_some();
    Some(match source {
        _ if is(|param| param.list_len().is_some()) && (is_tensor || outermost == "Option") => {
            "this is a list, so take it as a `Vec`"
        }
        Source::Tensor { .. }
            if outermost == "Uninit"
                && declaration.device == "cpu"
                && !is(TensorParam::is_optional) =>
        {
            "`Uninit` is only for an output that is not `strided`"
        }
        Source::Tensor { .. } if is(TensorParam::is_optional) && is_tensor => {
            "a call may leave this tensor out, so take it as an `Option`"
        }
        Source::Tensor { .. } if !is(TensorParam::is_optional) && outermost == "Option" => {
            "this tensor is always there; remove the `Option`, or declare an optional input as `name?:`"
        }
        Source::Deferred { .. } if is_tensor && is(TensorParam::is_dynamic) => {
            "this output has a `?` in its shape, so take it as a `Deferred<T>` and allocate it"
        }
        Source::Deferred { .. } if is_tensor => "take an output of str as a `Deferred<String>`",
        Source::Attr { index }
            if signature.attrs()[index].is_optional() && (is_number || is_tensor) =>
        {
            "a call may leave this attribute out, so take it as an `Option`"
        }
        Source::Solved {
            is_optional: true, ..
        } if outermost == "usize" => {
            "only optional inputs have this size, so it is an `Option<usize>`"
        }
        Source::Size { .. } | Source::Solved { .. } if is_number || is_tensor => {
            "a size is a `usize`"
        }
        Source::Group { .. } if is_number || outermost == "usize" => {
            "a group of dimensions is a `&[usize]`"
        }
        Source::Context if outermost == "Context" => "take the context by reference, as `&Context`",
        _ => return None,
    })
}

/// The last name of a type, or `&`.
fn outermost(ty: &Type) -> Option<String> {
    match ty {
        Type::Group(group) => outermost(&group.elem),
        Type::Reference(_) => Some("&".to_owned()),
        Type::Path(path) => Some(path.path.segments.last()?.ident.to_string()),
        _ => None,
    }
}

fn find_word(tokens: TokenStream, wanted: &str) -> Option<Span> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(word) if word == wanted => Some(word.span()),
        TokenTree::Group(group) => find_word(group.stream(), wanted),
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

fn tensors(signature: &Signature) -> impl Iterator<Item = &TensorParam> {
    signature.inputs().iter().chain(signature.outputs())
}

fn source(declaration: &Declaration, name: &str, ty: &Type) -> Option<Source> {
    let signature = &declaration.signature;
    if let Some((index, param)) = tensors(signature)
        .enumerate()
        .find(|(_, param)| param.name() == name)
    {
        let is_output = index >= signature.inputs().len();
        let is_text = match param.element() {
            Element::Var(var) => signature.type_vars()[var]
                .choices()
                .contains(&ElementType::Str),
            element => element == Element::Fixed(ElementType::Str),
        };
        let is_shaped =
            declaration.check.is_some() && find_word(ty.to_token_stream(), "Deferred").is_none();
        let is_plain = is_on_cpu(declaration, param)
            && !param.is_strided()
            && !param.is_optional()
            && param.list_len().is_none();
        return Some(
            if is_output && is_text || param.is_dynamic() && !is_shaped {
                Source::Deferred { index }
            } else if is_output && is_plain && outermost(ty).is_some_and(|name| name == "Uninit") {
                Source::Uninit { index }
            } else {
                Source::Tensor { index }
            },
        );
    }
    if let Some(index) = signature
        .attrs()
        .iter()
        .position(|attr| attr.name() == name)
    {
        return Some(Source::Attr { index });
    }
    let is_state = declaration.prepare.is_some() && ["state", "prepared"].contains(&name);
    size(signature, name).or(is_state.then_some(Source::State))
}

fn size(signature: &Signature, name: &str) -> Option<Source> {
    let required = signature
        .inputs()
        .iter()
        .enumerate()
        .filter(|(_, input)| !input.is_optional());
    let alone = required.clone().filter(|(_, input)| input.list_len().is_none()).find_map(|(index, input)| {
        let dims = input.dims();
        let is_it = |dim: &Dim| matches!(dim, Dim::Named(own) | Dim::Group(own) if own == name && !own.is_empty());
        let before = dims.iter().position(is_it)?;
        let (after, from_back) = (dims.len() - 1 - before, dims[..before].iter().any(Dim::is_group));
        Some(match dims[before] {
            Dim::Group(_) => Source::Group { index, before, after },
            _ => Source::Size { index, before, after, from_back },
        })
    });
    alone.or_else(|| {
        let letter = signature
            .letters()
            .iter()
            .position(|&letter| letter == name)?;
        let mut is_optional = true;
        for dim in required.flat_map(|(_, input)| input.sizes()) {
            match dim {
                Dim::Named(own) => is_optional &= own != name,
                Dim::Computed(expr) => {
                    expr.each_leaf(&mut |leaf| is_optional &= *leaf != Expr::Name(name.into()))
                }
                _ => {}
            }
        }
        Some(Source::Solved {
            letter,
            is_optional,
        })
    })
}
