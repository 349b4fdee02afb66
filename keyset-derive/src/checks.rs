//! Writes the code that has the compiler apply the rules which a macro cannot: those that depend on types or on
//! other structs.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Ident, Lit};

use crate::attr::FieldPath;
use crate::expand::Writer;
use crate::model;
use crate::valid::{Order, Source};

impl Writer<'_> {
    /// The checks of `order`, whose type is `name`.
    pub(crate) fn checks(&self, name: &Ident, order: &Order) -> TokenStream {
        let Self { input, krate, private, .. } = self;
        let (impl_generics, type_generics, where_clause) = input.generics.split_for_impl();
        let row = &input.ident;
        let collated = order.declaration.is_some_and(|declaration| {
            let locale = declaration.collation.get("locale");
            let simple = matches!(locale, Some(Lit::Str(locale)) if locale.value() == "simple");
            !(declaration.collation.is_empty() || simple || declaration.unique)
        });
        let mut probes = TokenStream::new();
        for (key, _) in &order.keys {
            if let Source::Field(field @ model::Field { ty, converted: false, .. }) = key.source {
                if !model::is_standard(ty) {
                    probes.extend(located(key.path, &quote!(#private::key(#private::Probe::<#ty>::VALUES);)));
                }
                if collated && field.stored == "_id" && order.max_columns().is_none() {
                    probes.extend(located(
                        key.path,
                        &quote!(#private::tiebreaker(#private::Probe::<#ty>::COMPARED);),
                    ));
                }
            }
        }
        let is_list = order.max_columns().is_some();
        if let Some((id, (last, _))) = self.id.zip(order.keys.last()).filter(|_| is_list && collated) {
            probes
                .extend(located(last.path, &quote!(#private::tiebreaker(#private::Probe::<#id>::COMPARED);)));
        }
        let mut nested = TokenStream::new();
        let mut ends_in_text = quote!(false);
        for (at, key) in
            order.fields().enumerate().filter(|(_, key)| matches!(key.source, Source::Inside { .. }))
        {
            let route = format_ident!("__ROUTE_{at}");
            nested.extend(located(key.path, &quote!(#name::#route.check();)));
            if collated && at + 1 == order.keys.len() {
                ends_in_text = quote!(#name::#route.is_text());
            }
        }
        let whole = order.keys.last().filter(|_| !nested.is_empty()).map(|(last, _)| {
            let check = located(
                last.path,
                &quote!(#private::check_order(<#name as #krate::Order>::DECLARATION, #ends_in_text);),
            );
            let check = (!is_list).then_some(check);
            quote!(const _: () = { #nested #check };)
        });
        let typed = (!probes.is_empty()).then(|| {
            quote! {
                #[allow(dead_code, unused_imports, clippy::multiple_bound_locations)]
                const _: () = {
                    use #private::Unprobed as _;
                    fn check #impl_generics (_: &#row #type_generics) #where_clause { #probes }
                };
            }
        });
        quote!(#whole #typed)
    }
}

/// Moves `tokens` to the user's own key, so that a failure in them is shown there.
fn located(path: &FieldPath, tokens: &TokenStream) -> TokenStream {
    let moved = tokens.clone().into_iter().map(|mut token| {
        if let proc_macro2::TokenTree::Group(group) = &token {
            token = proc_macro2::Group::new(group.delimiter(), located(path, &group.stream())).into();
        }
        token.set_span(token.span().located_at(path.span()));
        token
    });
    moved.collect()
}
