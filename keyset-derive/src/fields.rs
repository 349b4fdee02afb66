//! Writes `#[derive(Fields)]`: a constant description of a struct's stored fields.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{DeriveInput, Visibility};

use crate::model::{Field, Storage};
use crate::{Errors, attr, codecs, model};

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    // `Keyset` reports mistakes in the attribute; only `crate = ..` matters here.
    let krate = attr::parse(&input.attrs, &mut Errors::default()).krate;
    let private = quote!(#krate::__private);
    let mut errors = Errors::default();
    let fields = model::fields(input, "Fields", &mut errors).unwrap_or_default();
    let errors = errors.into_tokens();

    let name = &input.ident;
    let (impl_generics, type_generics, where_clause) = input.generics.split_for_impl();
    let bounds = where_clause.iter().flat_map(|clause| &clause.predicates);
    let bounds = quote!(#(#bounds,)*);
    // An impl may not show a type that is more private than the struct.
    let typed = |field: &Field| {
        let text = |vis: &Visibility| quote!(#vis).to_string();
        let visible = match (&input.vis, field.vis) {
            (Visibility::Inherited, _) | (_, Visibility::Public(_)) => true,
            (Visibility::Restricted(_), Visibility::Restricted(own)) => {
                own.path.is_ident("crate") || text(&input.vis) == text(field.vis)
            }
            _ => false,
        };
        visible && !field.generic && matches!(field.storage, Storage::Plain | Storage::Flattened)
    };
    let described = fields.iter().map(|field| describe(field, typed(field), &private));
    let codecs = codecs::write(&fields, &private);
    let impls = fields.iter().enumerate().filter(|(_, field)| typed(field)).map(|(at, field)| {
        let ty = field.ty;
        let decode = field.decode(&quote!(__stored), &private);
        // `for<'de>` lets a struct that is only ever serialised derive `Fields` too.
        let decodable = field.deserialize_with.is_none().then(|| quote!(for<'de> #ty: #private::serde::Deserialize<'de>));
        let (store, storable) = field.store(&quote!(__value), &private);
        quote! {
            #[automatically_derived]
            impl #impl_generics #private::StoreAt<#at, true> for #name #type_generics where #bounds #storable #decodable {
                #[inline]
                fn store(__value: &#ty) -> #krate::Result<#private::Bson> { #store }
            }

            #[automatically_derived]
            impl #impl_generics #private::FieldAt<#at, true> for #name #type_generics where #bounds #decodable {
                type Type = #ty;
                #[inline]
                fn decode(__stored: &#private::Stored) -> #krate::Result<#ty> { #decode }
            }
        }
    });
    quote! {
        #errors
        #[automatically_derived]
        impl #impl_generics #krate::Fields for #name #type_generics #where_clause {
            const FIELDS: &'static [#private::Field] = &[#(#described),*];
        }
        #[automatically_derived]
        impl #impl_generics #private::HasCodecs for #name #type_generics #where_clause {
            #[inline]
            fn get_codecs() -> &'static [#private::FieldCodec] {
                const CODECS: &[#private::FieldCodec] = #codecs;
                CODECS
            }
        }
        #(#impls)*
    }
}

/// A `keyset_core::__private::Field`, as a constant expression.
pub(crate) fn describe(field: &Field, typed: bool, private: &TokenStream) -> TokenStream {
    let Field { name, stored, read_as, .. } = field;
    let storage = format_ident!("{}", format!("{:?}", field.storage));
    // Behind a function, the Rust type says nothing of the stored value.
    let ty = if field.converted { quote!(()) } else { quote::ToTokens::to_token_stream(field.ty) };
    quote!({
        #[allow(unused_imports)]
        use #private::Unprobed as _;
        #private::Field {
            name: #name,
            stored: #stored,
            read_as: &[#(#read_as),*],
            storage: #private::Storage::#storage,
            typed: #typed,
            many: #private::Probe::<#ty>::VALUES.are_many(),
            text: #private::Probe::<#ty>::COMPARED.is_text(),
            optional: #private::Probe::<#ty>::OPTIONAL,
            inner: #private::Probe::<#ty>::INNER,
        }
    })
}
