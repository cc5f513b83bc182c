//! The code that takes each argument of an op's function from the call.

use opdock_schema::{Dim, Element, ElementType, Memory, TensorParam};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};

use crate::declaration::Declaration;
use crate::parameter::{Parameter, Source};

impl Parameter {
    /// Statements that put the argument in `name`, where `__frame` is the call.
    pub(crate) fn bind(
        &self,
        name: &Ident,
        declaration: &Declaration,
        chosen: &[ElementType],
    ) -> TokenStream {
        let (frame, private) = (quote!(__frame), quote!(::opdock_plugin::__private));
        let signature = &declaration.signature;
        let tensor = |index: usize| {
            let param = signature
                .inputs()
                .iter()
                .chain(signature.outputs())
                .nth(index)
                .expect("`source` found it");
            let element = match param.element() {
                Element::Fixed(fixed) => rust_type(fixed),
                Element::Var(var) => rust_type(chosen[var]),
                _ => unreachable!("opdock-schema is pinned to this crate's version"),
            };
            (param, element, place(declaration, param), rank(param))
        };
        let value = match self.source {
            Source::Tensor { index } => {
                let (param, element, place, rank) = tensor(index);
                let output = index.checked_sub(signature.inputs().len());
                let kind = if output.is_some() || param.is_mut() {
                    "output"
                } else {
                    "input"
                };
                let take = match (param.list_len(), param.is_dynamic(), param.is_optional()) {
                    (Some(_), ..) => format_ident!("{kind}_list"),
                    (_, true, _) => format_ident!("shaped"),
                    (.., true) => format_ident!("optional_{kind}"),
                    _ => format_ident!("{kind}"),
                };
                let value = quote_spanned!(self.span=> #private::#take::<#element, #place, _>(#frame, #index, #rank)?);
                if take == "shaped" {
                    if_wanted(param, output, value)
                } else {
                    value
                }
            }
            Source::Uninit { index } => {
                let (_, element, _, rank) = tensor(index);
                return quote! {
                    let mut #name = unsafe { #private::Unwritten::<#element>::new(#frame, #index, #rank)? };
                    let #name = #name.lend();
                };
            }
            Source::Deferred { index } => {
                let ((param, element, place, _), output) =
                    (tensor(index), index - signature.inputs().len());
                match param.list_len() {
                    Some(_) => {
                        quote!(#private::deferred_list::<#element, #place>(#frame, #output, #index))
                    }
                    None => if_wanted(
                        param,
                        Some(output),
                        quote!(#private::deferred::<#element, #place>(#frame, #output)),
                    ),
                }
            }
            Source::Attr { index } => {
                let attr = &signature.attrs()[index];
                let (name, ty) = (attr.name(), format_ident!("{}", format!("{:?}", attr.ty())));
                let take =
                    format_ident!("{}attr", if attr.is_optional() { "optional_" } else { "" });
                quote_spanned!(self.span=> #private::#take::<#private::attr_types::#ty, _>(#frame, #index, #name)?)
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
            Source::Solved {
                letter,
                is_optional: true,
            } => quote!(#frame.__size(#letter)),
            Source::Solved { letter, .. } => {
                quote!(#frame.__size(#letter).ok_or("the host left a letter unknown")?)
            }
            Source::Group {
                index,
                before,
                after,
            } => {
                quote!({ let shape = #frame.__shape(#index); &shape[#before..shape.len() - #after] })
            }
            Source::State => {
                let prepare = &declaration.prepare;
                // The author's expression stays outside the `unsafe` block.
                return quote! {
                    let #name = #prepare;
                    let #name = unsafe { #private::state(#frame, #name)? };
                };
            }
            Source::Context => frame,
        };
        quote!(let #name = unsafe { #value };)
    }
}

/// For an optional output that the frame may have no tensor for, `value` as an `Option`.
fn if_wanted(param: &TensorParam, output: Option<usize>, value: TokenStream) -> TokenStream {
    match output.filter(|_| param.is_optional()) {
        Some(output) => {
            quote!(if __frame.__wants(#output) { ::core::option::Option::Some(#value) } else { ::core::option::Option::None })
        }
        None => value,
    }
}

pub(crate) fn is_on_cpu(declaration: &Declaration, param: &TensorParam) -> bool {
    declaration.device == "cpu" || param.memory() == Memory::Host
}

fn place(declaration: &Declaration, param: &TensorParam) -> TokenStream {
    match (is_on_cpu(declaration, param), param.is_strided()) {
        (true, false) => quote!(::opdock_plugin::OnCpu),
        (true, true) => quote!(::opdock_plugin::__private::StridedOnCpu),
        (false, _) => quote!(::opdock_plugin::OnDevice),
    }
}

fn rank(param: &TensorParam) -> TokenStream {
    let rank = param.dims().len() as i32;
    match param.dims().iter().any(Dim::is_group) {
        true => quote!(::core::option::Option::None),
        false => quote!(::core::option::Option::Some(#rank)),
    }
}

fn rust_type(element: ElementType) -> TokenStream {
    use ElementType::{Bf16, C64, C128, F4E2M1, F8E4M3Fn, F8E5M2, F8E8M0, F16, I4, Str, U4};
    let (name, variant) = (format_ident!("{}", element.name()), format!("{element:?}"));
    let (single, pair) = (format_ident!("{variant}"), format_ident!("{variant}x2"));
    match element {
        F16 | Bf16 => quote!(::opdock_plugin::half::#name),
        F8E4M3Fn | F8E5M2 | F8E8M0 | C64 | C128 => quote!(::opdock_plugin::tensor::#single),
        F4E2M1 | I4 | U4 => quote!(::opdock_plugin::tensor::#pair),
        Str => quote!(::std::string::String),
        _ => quote!(::core::primitive::#name),
    }
}
