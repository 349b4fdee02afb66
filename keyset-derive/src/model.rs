//! How serde stores the struct. This is the only module that uses serde's attribute parser.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use serde_derive_internals::{Ctxt, Derive, ast, attr};
use syn::ext::IdentExt;
use syn::{
    Data, DeriveInput, ExprPath, GenericArgument, GenericParam, Generics, Ident, PathArguments, Type,
    Visibility,
};

use crate::Errors;

pub(crate) struct Field<'a> {
    pub(crate) ident: &'a Ident,
    pub(crate) vis: &'a Visibility,
    pub(crate) ty: &'a Type,
    /// The Rust name, without `r#`.
    pub(crate) name: String,
    /// The name that an insert writes.
    pub(crate) stored: String,
    /// Every name that a read accepts.
    pub(crate) read_as: Vec<String>,
    pub(crate) storage: Storage,
    /// Serde leaves some of its values out.
    pub(crate) sometimes_skipped: bool,
    /// A function stands between the Rust type and the stored value.
    pub(crate) converted: bool,
    /// The type mentions a generic parameter of the struct, so only the struct can name it.
    pub(crate) generic: bool,
    pub(crate) deserialize_with: Option<ExprPath>,
    pub(crate) serialize_with: Option<ExprPath>,
    /// An expression for the value that serde gives the field where a row lacks it.
    pub(crate) default: Option<TokenStream>,
    pub(crate) default_source: DefaultSource,
}

/// The attribute that gives a field its default, where that matters.
#[derive(Clone, Copy)]
pub(crate) enum DefaultSource {
    /// `#[serde(default)]` on the field.
    FieldType,
    /// A default on a generic struct. No expression outside the struct can compute it.
    GenericStruct,
    Other,
}

/// Mirrors `keyset_core::__private::Storage`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Storage {
    Plain,
    Flattened,
    Skipped,
    Aliased,
    SplitNamed,
}

/// The struct's fields, or `None` after reporting why they say nothing of the stored document.
pub(crate) fn fields<'a>(
    input: &'a DeriveInput,
    derive: &str,
    errors: &mut Errors,
) -> Option<Vec<Field<'a>>> {
    let mut refuse = |tokens: &dyn ToTokens, what: &str| {
        errors.at(tokens, format!("`{derive}` needs a struct with named fields, as a document has; {what}"));
        None
    };
    match &input.data {
        Data::Enum(data) => return refuse(&data.enum_token, "put this enum in a struct that holds the keys"),
        Data::Union(data) => return refuse(&data.union_token, "a union cannot be stored"),
        Data::Struct(data) if !matches!(data.fields, syn::Fields::Named(_)) => {
            return refuse(&input.ident, "write `struct Name { field: Type }`");
        }
        Data::Struct(_) => {}
    }

    let context = Ctxt::new();
    let private = Ident::new("__private", Span::call_site());
    let container = ast::Container::from_ast(&context, input, Derive::Deserialize, &private);
    errors.keep(context.check())?;
    let ast::Container { attrs, data: ast::Data::Struct(_, fields), .. } = container? else {
        return None;
    };
    if attrs.transparent() || attrs.type_into().or(attrs.type_from()).or(attrs.type_try_from()).is_some() {
        let name = &input.ident;
        let cause = format!("serde stores `{name}` as another type (`from`, `into` or `transparent`)");
        errors.at(name, format!("{cause}; derive `{derive}` on that type"));
        return None;
    }
    fields.iter().map(|field| Field::new(field, attrs.default(), input)).collect()
}

impl<'a> Field<'a> {
    fn new(field: &ast::Field<'a>, struct_default: &attr::Default, input: &DeriveInput) -> Option<Self> {
        let attrs = &field.attrs;
        let ident = field.original.ident.as_ref()?;
        let stored = attrs.name().serialize_name().value.clone();
        let storage = if attrs.skip_serializing() || attrs.skip_deserializing() {
            Storage::Skipped
        } else if attrs.flatten() {
            Storage::Flattened
        } else if attrs.name().deserialize_name().value != stored {
            Storage::SplitNamed
        } else if attrs.aliases().iter().any(|alias| alias.value != stored) {
            Storage::Aliased
        } else {
            Storage::Plain
        };
        let owner = &input.ident;
        let default = match (attrs.default(), struct_default) {
            (attr::Default::Default, _) => Some(quote!(::core::default::Default::default())),
            (attr::Default::Path(path), _) => Some(quote!(#path())),
            _ if !input.generics.params.is_empty() => None,
            (_, attr::Default::Default) => {
                Some(quote!(<#owner as ::core::default::Default>::default().#ident))
            }
            (_, attr::Default::Path(path)) => Some(quote!(#path().#ident)),
            (attr::Default::None, attr::Default::None) => None,
        };
        let default_source = match (attrs.default(), struct_default) {
            (attr::Default::Default, _) => DefaultSource::FieldType,
            (_, attr::Default::Default | attr::Default::Path(_)) if default.is_none() => {
                DefaultSource::GenericStruct
            }
            _ => DefaultSource::Other,
        };
        let read_as = attrs.aliases().iter().filter(|_| !attrs.skip_deserializing());
        let deserialize_with = attrs.deserialize_with().cloned();
        let (ty, serialize_with) = (field.ty, attrs.serialize_with().cloned());
        Some(Self {
            ident,
            vis: &field.original.vis,
            ty,
            name: ident.unraw().to_string(),
            stored,
            read_as: read_as.map(|alias| alias.value.clone()).collect(),
            storage,
            sometimes_skipped: attrs.skip_serializing_if().is_some(),
            converted: serialize_with.is_some() || deserialize_with.is_some(),
            generic: mentions(quote!(#ty #deserialize_with #serialize_with #default), &input.generics),
            deserialize_with,
            serialize_with,
            default,
            default_source,
        })
    }

    /// Whether serde may give this field a value that the stored row lacks.
    pub(crate) fn has_default(&self) -> bool {
        self.default.is_some()
    }

    /// An expression that serialises `value`, a reference, as serde would this field, and the bound that it needs.
    pub(crate) fn store(&self, value: &TokenStream, private: &TokenStream) -> (TokenStream, TokenStream) {
        let ty = self.ty;
        match &self.serialize_with {
            None if is_standard(ty) => (quote!(#private::to_stored(#value)), quote!()),
            None => (quote!(#private::to_stored(#value)), quote!(for<'__> #ty: #private::serde::Serialize,)),
            Some(function) => (quote!(#private::stored_with!(#value, #ty, #function)), quote!()),
        }
    }

    /// An expression that decodes `stored`, a `Stored`, as serde would decode this field.
    pub(crate) fn decode(&self, stored: &TokenStream, private: &TokenStream) -> TokenStream {
        let ty = self.ty;
        let value = match &self.deserialize_with {
            None => quote!(#stored.decode()),
            Some(function) => quote!({
                struct __With(#ty);
                impl<'de> #private::serde::Deserialize<'de> for __With {
                    fn deserialize<__D: #private::serde::Deserializer<'de>>(
                        __from: __D,
                    ) -> ::core::result::Result<Self, __D::Error> {
                        #function(__from).map(Self)
                    }
                }
                #stored.decode().map(|__With(__value)| __value)
            }),
        };
        match &self.default {
            Some(default) => quote!(#stored.or_default(#value, || #default)),
            None => value,
        }
    }
}

fn mentions(tokens: TokenStream, generics: &Generics) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(group.stream(), generics),
        TokenTree::Ident(ident) => {
            ident == "Self"
                || generics.params.iter().any(|param| match param {
                    GenericParam::Type(param) => param.ident == ident,
                    GenericParam::Const(param) => param.ident == ident,
                    GenericParam::Lifetime(param) => param.lifetime.ident == ident,
                })
        }
        _ => false,
    })
}

/// Whether the type `tokens` names `name`, other than through a path.
pub(crate) fn uses_type(tokens: TokenStream, name: &Ident) -> bool {
    let mut follows_colon = false;
    tokens.into_iter().any(|token| {
        let is_use = match &token {
            TokenTree::Group(group) => uses_type(group.stream(), name),
            TokenTree::Ident(ident) => ident == name && !follows_colon,
            _ => false,
        };
        follows_colon = matches!(token, TokenTree::Punct(punct) if punct.as_char() == ':');
        is_use
    })
}

/// Whether `ty` is written as one of the standard library's single values, or an `Option` of one. Such a key needs
/// no check and no bound, each of which costs the compiler time.
pub(crate) fn is_standard(ty: &Type) -> bool {
    let Type::Path(written) = inside_option(ty).unwrap_or(ty) else { return false };
    ["bool", "i32", "i64", "u32", "u64", "f64", "String"].iter().any(|name| written.path.is_ident(name))
}

/// The `T` of a type that is written `Option<T>`.
pub(crate) fn inside_option(ty: &Type) -> Option<&Type> {
    let last = last_segment(ty).filter(|last| last.ident == "Option")?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    if let GenericArgument::Type(inner) = arguments.args.first()? { Some(inner) } else { None }
}

pub(crate) fn last_segment(ty: &Type) -> Option<&syn::PathSegment> {
    match ty {
        Type::Path(path) => path.path.segments.last(),
        Type::Group(group) => last_segment(&group.elem),
        _ => None,
    }
}
