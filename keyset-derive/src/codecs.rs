//! Writes how each field converts between its Rust type and its stored value.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{ExprPath, PathSegment};

use crate::model::{DefaultSource, Field, Storage, inside_option, is_standard, last_segment};

/// A `&[keyset_core::__private::FieldCodec]`, as a constant expression. It leaves out the fields that are not stored,
/// those whose type only the struct can name, and those that may borrow.
pub(crate) fn write(fields: &[Field], private: &TokenStream) -> TokenStream {
    let described = fields.iter().filter(|field| {
        !field.generic && field.storage != Storage::Skipped && !has_lifetime(field.ty.to_token_stream())
    });
    let codecs = described.map(|field| write_field(field, private));
    quote!({
        #[allow(unused_imports)]
        use #private::{Unprobed as _, WithoutTrait as _};
        &[#(#codecs),*]
    })
}

fn write_field(field: &Field, private: &TokenStream) -> TokenStream {
    let Field { ty, stored, sometimes_skipped, .. } = field;
    let is_flattened = field.storage == Storage::Flattened;
    let default = match field.default_source {
        DefaultSource::FieldType => {
            Some(quote!(|| #private::Probe::<#ty>::DEFAULT.map(|__default| __default())))
        }
        DefaultSource::GenericStruct => Some(quote!(|| ::core::option::Option::None)),
        DefaultSource::Other => {
            field.default.as_ref().map(|default| quote!(|| ::core::option::Option::Some(#default)))
        }
    };
    if is_standard(ty) && !field.converted && default.is_none() && !is_flattened {
        let optional = inside_option(ty).is_some();
        return quote!(#private::FieldCodec::plain::<#ty>(#stored, #optional));
    }
    let name = write_option((!is_flattened).then_some(stored));
    let decode_with = write_option(field.deserialize_with.as_ref().map(|function| {
        let call = write_call(field, function, &quote!(__from), private);
        quote!(|__stored| {
            struct __With(#ty);
            impl<'de> #private::serde::Deserialize<'de> for __With {
                fn deserialize<__D: #private::serde::Deserializer<'de>>(__from: __D) -> ::core::result::Result<Self, __D::Error> {
                    ::core::result::Result::map(#call, Self)
                }
            }
            #private::decode_value(__stored).map(|__With(__value)| __value)
        })
    }));
    let encode_with = write_option(field.serialize_with.as_ref().map(|function| {
        let call = write_call(field, function, &quote!(self.0, __to), private);
        quote!(|__value| {
            struct __With<'a>(&'a #ty);
            impl #private::serde::Serialize for __With<'_> {
                fn serialize<__S: #private::serde::Serializer>(&self, __to: __S) -> ::core::result::Result<__S::Ok, __S::Error> {
                    #call
                }
            }
            #private::to_stored(&__With(__value)).ok()
        })
    }));
    let default = write_option(default);
    // Behind a function, the Rust type says nothing of the stored fields.
    let inner = if field.converted {
        quote!(::core::option::Option::None)
    } else {
        quote!(#private::Probe::<#ty>::CODECS)
    };
    quote!(#private::FieldCodec {
        name: #name,
        value: &#private::TypedCodec::<#ty> {
            decode: #private::Probe::<#ty>::DECODE,
            encode: #private::Probe::<#ty>::ENCODE,
            decode_with: #decode_with,
            encode_with: #encode_with,
            default: #default,
        },
        optional: #private::Probe::<#ty>::OPTIONAL,
        many: #private::Probe::<#ty>::VALUES.are_many(),
        sometimes_skipped: #sometimes_skipped,
        inner: #inner,
    })
}

fn has_lifetime(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => has_lifetime(group.stream()),
        TokenTree::Punct(punct) => punct.as_char() == '\'',
        _ => false,
    })
}

fn write_option(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or_else(
        || quote!(::core::option::Option::None),
        |value| quote!(::core::option::Option::Some(#value)),
    )
}

/// A call of a serde function. A `with` names two, and need define only those of the traits that the struct derives. So
/// the call falls back to a function that fails.
fn write_call(
    field: &Field,
    function: &ExprPath,
    arguments: &TokenStream,
    private: &TokenStream,
) -> TokenStream {
    let segments: Vec<_> = function.path.segments.iter().collect();
    let (name, owners) = segments.split_last().expect("a path has a segment");
    let is_from_with = field.serialize_with.is_some()
        && field.deserialize_with.is_some()
        && function.qself.is_none()
        && (name.ident == "serialize" || name.ident == "deserialize");
    // The field's own type may have these functions through serde's traits, and a fallback would be ambiguous with them.
    let is_field_type =
        |owner: &&&PathSegment| last_segment(field.ty).is_some_and(|own| own.ident == owner.ident);
    let Some(owner) = owners.last().filter(|owner| is_from_with && !is_field_type(owner)) else {
        return quote!(#function(#arguments));
    };
    let is_module = owner.ident.to_string().starts_with(char::is_lowercase) && owner.arguments.is_none();
    if is_module {
        let (root, fallback) = (function.path.leading_colon, &name.ident);
        // The glob shadows the fallback if the module has the function.
        quote!({
            #[allow(unused_imports)]
            use #private::missing::#fallback;
            {
                #[allow(unused_imports, clippy::wildcard_imports)]
                use #root #(#owners::)* *;
                #name(#arguments)
            }
        })
    } else {
        quote!({
            #[allow(unused_imports)]
            use #private::WithoutFunctions as _;
            #function(#arguments)
        })
    }
}
