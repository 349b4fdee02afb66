//! Writes the constant that describes one `#[keyset(..)]` to `keyset-core`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Lit};

use crate::attr::Wrapper;
use crate::model::{inside_option, last_segment};
use crate::names::sort_word;
use crate::valid::{Key, Order, Source};

/// A `keyset_core::__private::Declaration`. `paths` are the stored paths of [`Order::fields`], and `codecs` is the struct's.
pub(crate) fn write(
    order: &Order,
    paths: &[&TokenStream],
    codecs: &TokenStream,
    private: &TokenStream,
) -> TokenStream {
    let word = if order.max_columns().is_some() { "columns".to_owned() } else { sort_word(order.name()) };
    let (keys, others) = paths.split_at(order.keys.len());
    let (prefix, partial) = others.split_at(order.prefix.len());
    // After a mistake the user's expressions are left out, so that they give no further messages.
    let value = |key, value| order.sound.then(|| serialiser(key, value, private));
    let keys = order.keys.iter().zip(keys).map(|((key, written), path)| {
        let descending = written.descending;
        let wrapper = match &written.wrapper {
            Wrapper::None => quote!(None),
            Wrapper::NullsFirst => quote!(Nulls(#private::Nulls::First)),
            Wrapper::NullsLast => quote!(Nulls(#private::Nulls::Last)),
            Wrapper::Rank(values) => {
                let values = values.iter().filter_map(|listed| value(key, listed));
                quote!(Rank(&[#(#values),*]))
            }
        };
        quote!((#path, #descending, #private::Wrapper::#wrapper))
    });
    let partial = order.partial.iter().zip(partial).filter_map(|((key, equal), path)| {
        let value = value(key, equal)?;
        Some(quote!((#path, #value)))
    });
    let collation = order.declaration.iter().flat_map(|declaration| &declaration.collation);
    let collation = collation.map(|(option, value)| match value {
        Lit::Str(_) => quote!((#option, #private::Setting::Text(#value))),
        Lit::Int(_) => quote!((#option, #private::Setting::Number(#value))),
        _ => quote!((#option, #private::Setting::Flag(#value))),
    });
    let unique = order.declaration.is_some_and(|declaration| declaration.unique);
    quote! {
        #private::Declaration {
            name: #word,
            keys: &[#(#keys),*],
            prefix: &[#(#prefix),*],
            collation: &[#(#collation),*],
            unique: #unique,
            partial: &[#(#partial),*],
            fields: #codecs,
        }
    }
}

/// A function that gives `value` as `key` would store it.
///
/// A bare name such as `Urgent` is a variant of the field's own type. It needs no import, and an order that
/// has the same name does not hide it.
fn serialiser(key: &Key, value: &Expr, private: &TokenStream) -> TokenStream {
    let name = if let Expr::Path(path) = value { path.path.get_ident() } else { None };
    let is_variant = |name: &&syn::Ident| {
        let text = name.to_string();
        text.starts_with(char::is_uppercase) && text.contains(char::is_lowercase)
    };
    let field =
        if let Source::Field(field) = key.source { Some(field).filter(|field| !field.generic) } else { None };
    let inner = field.and_then(|field| inside_option(field.ty));
    let variants = field
        .filter(|field| last_segment(inner.unwrap_or(field.ty)).is_none_or(|last| last.ident != "String"));
    match (name.filter(is_variant), variants) {
        (Some(name), _) if name == "None" && (inner.is_some() || variants.is_none()) => {
            quote!(|| #private::to_stored(&#private::Bson::Null))
        }
        (Some(name), Some(field)) => {
            let ty = inner.unwrap_or(field.ty);
            let variant = quote_spanned!(name.span()=> <#ty>::#name);
            let value = if inner.is_some() {
                quote!(&::core::option::Option::Some(#variant))
            } else {
                quote!(&#variant)
            };
            let (stored, _) = field.store(&value, private);
            quote!(|| #stored)
        }
        // An integer with nothing to infer its type from would be an `i32`.
        _ if is_wide_integer(value) => {
            quote!(|| #private::to_stored(&::core::convert::identity::<i64>(#value)))
        }
        _ => {
            let stored = if let Some(field) =
                field.filter(|field| field.serialize_with.is_some() && !is_literal(value))
            {
                // `into` puts it in the field's `Option`, if that has one.
                field.store(&quote_spanned!(value.span()=> &::core::convert::Into::into(#value)), private).0
            } else {
                quote_spanned!(value.span()=> #private::to_stored(&(#value)))
            };
            quote_spanned!(value.span()=> || #stored)
        }
    }
}

/// A literal is the stored value itself, whatever function serialises the field.
fn is_literal(value: &Expr) -> bool {
    match value {
        Expr::Unary(negated) => is_literal(&negated.expr),
        _ => matches!(value, Expr::Lit(_)),
    }
}

fn is_wide_integer(value: &Expr) -> bool {
    match value {
        Expr::Unary(negated) => is_wide_integer(&negated.expr),
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => {
            number.suffix().is_empty() && number.base10_parse::<i32>().is_err()
        }
        _ => false,
    }
}
