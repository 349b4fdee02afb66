//! The derive macros of `keyset-core`. Depend on that crate: it re-exports and documents them.
//!
//! A derive goes through these modules in turn: `attr` parses `#[keyset(..)]`, `model` asks serde
//! how the struct is stored, `valid` joins the two and applies `rules` and `names`, and `expand`,
//! `declaration`, `codecs` and `fields` write the code.

mod attr;
mod checks;
mod codecs;
mod declaration;
mod expand;
mod fields;
mod model;
mod names;
mod rules;
mod valid;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Implements `keyset_core::Keyset`.
#[proc_macro_derive(Keyset, attributes(keyset, serde))]
pub fn derive_keyset(input: TokenStream) -> TokenStream {
    expand::derive(&parse_macro_input!(input as DeriveInput)).into()
}

/// Implements `keyset_core::Fields`.
#[proc_macro_derive(Fields, attributes(keyset, serde))]
pub fn derive_fields(input: TokenStream) -> TokenStream {
    fields::derive(&parse_macro_input!(input as DeriveInput)).into()
}

/// Expands to the module `rules`, so that `keyset-core` checks orders with the same source.
#[doc(hidden)]
#[proc_macro]
pub fn __order_rules(_: TokenStream) -> TokenStream {
    concat!("pub(crate) mod rules {\n", include_str!("rules.rs"), "}")
        .parse()
        .expect("this crate compiles it")
}

/// Collects mistakes, so that one compilation reports them all.
#[derive(Default)]
struct Errors(Vec<syn::Error>);

impl Errors {
    fn at(&mut self, tokens: impl quote::ToTokens, message: impl std::fmt::Display) {
        self.0.push(syn::Error::new_spanned(tokens, message));
    }

    fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    fn count(&self) -> usize {
        self.0.len()
    }

    fn into_tokens(self) -> proc_macro2::TokenStream {
        self.0.into_iter().map(syn::Error::into_compile_error).collect()
    }
}

/// The end of an "unknown name" message: the nearest of `names`, or else all of them.
fn suggestion<'a>(unknown: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    let distance = |name: &&str| strsim::osa_distance(&unknown.to_lowercase(), &name.to_lowercase());
    match names.clone().min_by_key(distance) {
        Some(name) if distance(&name) <= unknown.len().div_ceil(3) => format!("did you mean `{name}`?"),
        Some(_) => {
            let names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
            format!("write one of {}", names.join(", "))
        }
        None => "there is none to choose from".to_owned(),
    }
}
