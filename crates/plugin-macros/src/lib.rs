//! The macros of `opdock-plugin`, which re-exports and documents them.
#![forbid(unsafe_code)]

mod argument;
mod declaration;
mod op;
mod parameter;
mod plugin;

use proc_macro::TokenStream;

/// Makes a function the kernel of the op that a signature declares.
#[proc_macro_attribute]
pub fn op(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let function = syn::parse_macro_input!(item as syn::ItemFn);
    let kernel = syn::parse(arguments).and_then(|declaration| op::expand(&declaration, &function));
    // The function stays, so that one mistake gives one error.
    let kernel = kernel.unwrap_or_else(|error| op::placeholder(&function, &error));
    quote::quote!(#function #kernel).into()
}

/// Declares the plugin: its manifest, its descriptor and its entry symbol.
#[proc_macro]
pub fn plugin(fields: TokenStream) -> TokenStream {
    plugin::expand(&syn::parse_macro_input!(fields)).into()
}
