//! Writes `#[derive(Keyset)]`: a constant description of each order, and thin typed names for it.

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{DeriveInput, Ident, Path};

use crate::attr::{SortKey, Wrapper};
use crate::names::{Names, sort_word};
use crate::valid::{Key, Order, Source};
use crate::{Errors, attr, codecs, declaration, fields, model, rules, valid};

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let attrs = attr::parse(&input.attrs, &mut errors);
    let fields = model::fields(input, "Keyset", &mut errors);
    let implied = valid::implied_default(&attrs.orders);
    let orders = valid::orders(input, &attrs.orders, implied.as_ref(), fields.as_deref(), &mut errors);

    let krate = &attrs.krate;
    let id =
        fields.iter().flatten().find(|field| field.stored == "_id" && !field.converted).map(|field| field.ty);
    let writer = Writer { input, krate, private: quote!(#krate::__private), id };
    let mut tokens = errors.into_tokens();
    tokens.extend(orders.iter().map(|order| writer.order(order)));
    tokens.extend(writer.keyset(&orders, fields.as_deref().unwrap_or_default()));
    tokens
}

pub(crate) struct Writer<'a> {
    pub(crate) input: &'a DeriveInput,
    pub(crate) krate: &'a Path,
    pub(crate) private: TokenStream,
    /// The type of the field that is stored as `_id`, if it is stored as it is.
    pub(crate) id: Option<&'a syn::Type>,
}

/// What the generated code needs to know about one key.
struct KeyCode {
    /// The stored path, as a constant expression.
    path: TokenStream,
    ty: TokenStream,
    /// See [`model::is_standard`].
    is_standard: bool,
    decode: TokenStream,
    /// An expression that serialises `__value`, and the bounds that it needs.
    store: (TokenStream, TokenStream),
    /// An associated constant of the order's type, for a key inside another struct.
    route: Option<TokenStream>,
}

impl Writer<'_> {
    fn order_type(&self, order: &Order) -> Ident {
        Names::of(order.declaration, &self.input.ident).order
    }

    /// The `Keyset` impl and the sort enum.
    fn keyset(&self, orders: &[Order], fields: &[model::Field]) -> TokenStream {
        let Self { input: DeriveInput { vis, ident: row, generics, .. }, krate, private, .. } = self;
        let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
        let sort = format_ident!("{row}Sort");
        let default = self.order_type(&orders[0]);
        let (lists, single): (Vec<_>, Vec<_>) =
            orders.iter().partition(|order| order.max_columns().is_some());
        let mut offered: Vec<_> = single.iter().filter(|order| !order.is_private()).collect();
        // An enum with no variants would give more messages after the one that asks for an order.
        offered.extend(single.first().filter(|_| offered.is_empty()));
        let types = offered.iter().map(|order| self.order_type(order));
        let indexed_orders = (offered.len() < orders.len()).then(|| {
            let [single, lists] = [&single, &lists].map(|orders| orders.iter().map(|order| self.order_type(order)));
            quote! {
                fn indexed_orders() -> ::std::vec::Vec<#private::Arc<#private::OrderSpec>> {
                    [#(::std::vec![<#single as #krate::Order>::spec().clone()],)* #(#lists::__columns().single_columns(),)*].concat()
                }
            }
        });
        let no_sort = self
            .no_sort(&orders[0])
            .map(|no_sort| quote!(impl #impl_generics #row #type_generics #where_clause { #no_sort }));
        let mut variants = Vec::new();
        let mut docs = Vec::new();
        for order in &offered {
            let variant = order.name().cloned().unwrap_or_else(|| format_ident!("Default"));
            let word = sort_word(order.name());
            variants.extend([variant.clone(), format_ident!("{variant}Reversed")]);
            docs.extend([format!("`?sort={word}`"), format!("`?sort=-{word}`")]);
        }
        let codecs = codecs::write(fields, private);
        let doc = format!("An order of `{row}`, chosen at run time.");
        let may_default = orders.iter().flat_map(|order| &order.keys).any(|(key, _)| match key.source {
            Source::Field(field) => field.has_default(),
            Source::Inside { .. } | Source::Undeclared(_) => key.path.text() != "_id",
        });
        let round_trip = may_default.then(|| {
            quote! {
                const ROUND_TRIP: ::core::option::Option<#private::RoundTrip> = {
                    #[allow(unused_imports)]
                    use #private::Unprobed as _;
                    #private::Probe::<Self>::ROUND_TRIP
                };
            }
        });
        quote! {
            #[doc = #doc]
            #[derive(Clone, Copy, PartialEq)]
            #[allow(dead_code, clippy::enum_variant_names)]
            #vis enum #sort { #(#[doc = #docs] #variants,)* }

            impl #sort {
                const __CODECS: &'static [#private::FieldCodec] = #codecs;
            }

            #private::sort_enum!(#sort [#(#types)*] [#(#variants)*]);

            #[automatically_derived]
            impl #impl_generics #krate::OrderOf<#row #type_generics> for #sort #where_clause {}

            #[automatically_derived]
            impl #impl_generics #krate::Keyset for #row #type_generics #where_clause {
                type Order = #default;
                type Sort = #sort;
                #round_trip
                #indexed_orders
            }

            #no_sort
        }
    }

    /// Hides the trait's `sort()`, for an order that no sort document can express.
    fn no_sort(&self, order: &Order) -> Option<TokenStream> {
        let (private, name) = (&self.private, self.order_type(order));
        let is_natural = |key: &SortKey| match key.wrapper {
            Wrapper::None => true,
            Wrapper::NullsFirst => !rules::are_nulls_high(true, key.descending),
            Wrapper::NullsLast => !rules::are_nulls_high(false, key.descending),
            Wrapper::Rank(_) => false,
        };
        (!order.keys.iter().all(|(_, key)| is_natural(key))).then(|| {
            quote! {
                #[doc(hidden)]
                #[allow(dead_code)]
                pub fn sort() -> #private::Document where for<'__> #name: #private::HasSortDocument {
                    #private::Document::new()
                }
            }
        })
    }

    fn order(&self, order: &Order) -> TokenStream {
        let Self { input: DeriveInput { vis, ident: row, generics, .. }, krate, private, .. } = self;
        let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
        let sort = format_ident!("{row}Sort");
        let Names { order: name, cursor, key } = Names::of(order.declaration, row);
        let code: Vec<KeyCode> =
            order.fields().enumerate().map(|(at, key)| self.key(&name, key, at, order)).collect();
        let declaration = declaration::write(
            order,
            &code.iter().map(|key| &key.path).collect::<Vec<_>>(),
            &quote!(#sort::__CODECS),
            private,
        );
        let routes: Vec<_> = code.iter().filter_map(|key| key.route.as_ref()).collect();
        let routes = (!routes.is_empty()).then(|| quote!(impl #name { #(#routes)* }));
        let checks = (order.sound && !order.is_implied).then(|| self.checks(&name, order));
        let cursor_doc = format!("A place in the order `{name}`.");
        let described = order.keys.iter().map(|(_, key)| describe(key)).collect::<Vec<_>>().join(", ");
        let shared = quote! {
            #[doc = #cursor_doc]
            #[allow(dead_code)]
            #vis type #cursor = #krate::Cursor<#name>;

            #routes
            #checks

            #[automatically_derived]
            impl #impl_generics #krate::OrderOf<#row #type_generics> for #name #where_clause {}
        };
        if let Some(max_columns) = order.max_columns() {
            let doc = format!(
                "A sort of `{row}` by up to {max_columns} of the columns {described}, read from a client's text."
            );
            return quote! {
                #[doc = #doc]
                #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
                #[allow(dead_code)]
                #vis struct #name(#private::Choice);

                impl #name {
                    const __DECLARATION: &'static #private::Declaration = &#declaration;
                }

                #private::columns_struct!(#name, #max_columns);
                #shared
            };
        }

        let (keys, members) = (&code[..order.keys.len()], members(order));
        let key_struct = self.key_struct(order, &key, &members, keys);
        let decoders = keys.iter().map(|key| &key.decode);
        let no_sort = self.no_sort(order).map(|no_sort| quote!(impl #name { #no_sort }));
        let doc = format!("The order of `{row}` by {described}.");
        quote! {
            #[doc = #doc]
            #[derive(Clone, Copy, Debug, Default, PartialEq)]
            #[allow(dead_code)]
            #vis struct #name;

            impl ::core::cmp::Eq for #name {}

            #shared
            #key_struct
            #no_sort

            #[automatically_derived]
            impl #krate::Order for #name {
                type Key = #key;
                const DECLARATION: &'static #private::Declaration = &#declaration;
                #[inline]
                fn spec() -> &'static #private::Arc<#private::OrderSpec> {
                    static SPEC: #private::SpecCell = #private::SpecCell::new();
                    SPEC.of::<Self>()
                }
                #[inline]
                fn decode_key(__values: &[#private::Stored]) -> #krate::Result<#key> {
                    // `?` would take the compiler much longer.
                    ::core::result::Result::Ok(#key { #(#members: match #decoders {
                        ::core::result::Result::Ok(__value) => __value,
                        ::core::result::Result::Err(__error) => return ::core::result::Result::Err(__error),
                    },)* })
                }
            }
        }
    }

    fn key(&self, owner: &Ident, key: &Key, at: usize, order: &Order) -> KeyCode {
        let private = &self.private;
        let stored = quote!(__values[#at]);
        let untyped = |path: &str| KeyCode {
            path: path.to_token_stream(),
            ty: quote!(#private::Bson),
            is_standard: false,
            decode: quote!(#stored.decode()),
            store: (quote!(#private::to_stored(__value)), quote!()),
            route: None,
        };
        match &key.source {
            Source::Undeclared(path) => untyped(path),
            Source::Field(field) if field.generic => untyped(&field.stored),
            Source::Field(field) => KeyCode {
                ty: field.ty.to_token_stream(),
                is_standard: model::is_standard(field.ty),
                decode: field.decode(&stored, private),
                store: field.store(&quote!(__value), private),
                ..untyped(&field.stored)
            },
            Source::Inside { .. } if !order.sound => untyped(&key.path.text()),
            Source::Inside { roots, rest } => {
                let route = format_ident!("__ROUTE_{at}");
                let described = roots.iter().map(|root| fields::describe(root, true, private));
                let names = rest.iter().map(|name| syn::ext::IdentExt::unraw(*name).to_string());
                let (is_key, row) = (at < order.keys.len(), self.input.ident.to_string());
                let find = quote!(#private::Route::find(#row, &[#(#described),*], &[#(#names),*], #is_key));
                let mut code = KeyCode {
                    path: quote!(Self::#route.path()),
                    route: Some(quote!(const #route: &'static #private::Route = &#find;)),
                    ..untyped("")
                };
                if let [root] = roots.as_slice() {
                    code.ty = root.ty.to_token_stream();
                    for depth in 0..rest.len() {
                        let outer = &code.ty;
                        let step =
                            quote!({ #owner::#route.step(#depth) }, { #owner::#route.is_typed(#depth) });
                        let field = quote!(<#outer as #private::FieldAt<#step>>);
                        let storable = quote!(#private::StoreAt<#step>);
                        code.store = (
                            quote!(<#outer as #storable>::store(__value)),
                            quote!(for<'__> #outer: #storable,),
                        );
                        (code.ty, code.decode) = (quote!(#field::Type), quote!(#field::decode(&#stored)));
                    }
                }
                code
            }
        }
    }

    /// The struct of key values. It has `Debug` and `PartialEq` where all its fields do: the
    /// `for<'__>` makes an unmet bound disable the impl instead of failing the build.
    fn key_struct(&self, order: &Order, name: &Ident, members: &[Ident], keys: &[KeyCode]) -> TokenStream {
        let (vis, private) = (&self.input.vis, &self.private);
        let types: Vec<_> = keys.iter().map(|key| &key.ty).collect();
        let docs = order.keys.iter().map(|(key, _)| format!("The value of `{}`.", key.path.text()));
        let visibilities = order.keys.iter().map(|(key, _)| match &key.source {
            Source::Field(field) => field.vis,
            Source::Inside { roots, .. } => roots[0].vis,
            Source::Undeclared(_) => vis,
        });
        let stores = keys.iter().map(|key| &key.store.0);
        let bounds = distinct(keys.iter().map(|key| &key.store.1));
        let bounded = distinct(keys.iter().filter(|key| !key.is_standard).map(|key| &key.ty));
        let doc = format!("The key values of a cursor in the order `{}`.", self.order_type(order));
        quote! {
            #[doc = #doc]
            #[allow(dead_code, non_snake_case, clippy::pub_underscore_fields, clippy::struct_field_names)]
            #[allow(clippy::derive_partial_eq_without_eq)]
            #vis struct #name { #(#[doc = #docs] #visibilities #members: #types,)* }

            #private::key_struct!(#name [#(#members)*] [#(#bounded,)*]);

            #[automatically_derived]
            impl #private::StoredKey for #name where #(#bounds)* {
                #[inline]
                fn store(&self, __values: &mut #private::KeyValues) {
                    #(let __value = &self.#members; __values.add(#stores);)*
                }
            }
        }
    }
}

/// Each bound costs the compiler time, even one that is repeated.
fn distinct<'a>(all: impl Iterator<Item = &'a TokenStream>) -> Vec<&'a TokenStream> {
    let mut seen = HashSet::new();
    all.filter(|tokens| seen.insert(tokens.to_string())).collect()
}

/// The field names of the key struct: `judul_buku`, or `alamat_provinsi` for a path.
fn members(order: &Order) -> Vec<Ident> {
    let mut taken = HashSet::new();
    let members = order.keys.iter().enumerate().map(|(at, (key, _))| {
        let member = match key.source {
            Source::Field(field) => Some(field.ident.clone()),
            _ => syn::parse_str(&key.path.text().replace(['.', '-', ' '], "_")).ok(),
        };
        member.filter(|member| taken.insert(member.to_string())).unwrap_or_else(|| format_ident!("key_{at}"))
    });
    members.collect()
}

fn describe(key: &SortKey) -> String {
    let direction = if key.descending { " descending" } else { "" };
    let wrapper = match key.wrapper {
        Wrapper::None => "",
        Wrapper::NullsFirst => " with nulls first",
        Wrapper::NullsLast => " with nulls last",
        Wrapper::Rank(_) => " by rank",
    };
    format!("`{}`{direction}{wrapper}", key.path.text())
}

#[cfg(test)]
mod tests {
    /// Keeps the generated code under review. `TRYBUILD=overwrite` accepts a change.
    #[test]
    fn the_expansion_matches_its_snapshot() {
        let input = syn::parse_quote! {
            #[keyset(kategori, desc(alamat.provinsi), _id)]
            pub struct Penjualan { #[serde(rename = "_id")] pub id: i32, pub kategori: String, pub alamat: Alamat }
        };
        let expansion = prettyplease::unparse(&syn::parse2(super::derive(&input)).unwrap());
        let snapshot = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/expansion.txt");
        if std::env::var("TRYBUILD").is_ok_and(|mode| mode == "overwrite") {
            std::fs::write(snapshot, &expansion).unwrap();
        }
        assert_eq!(expansion, std::fs::read_to_string(snapshot).unwrap());
    }
}
