//! The schemas, parameters and error responses, for `utoipa`.
//!
//! Its macros build the schema of a generic type through `ComposeSchema`, so that is the trait to implement.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use utoipa::__dev::ComposeSchema;
use utoipa::openapi::path::{Parameter, ParameterIn};
use utoipa::openapi::{Array, RefOr, Response, Schema};
use utoipa::{IntoParams, IntoResponses, ToSchema};

use super::camel_case::CamelCase;
use super::schema::{self, Case};
use crate::error::Error;
use crate::page::Page;
use crate::page::request::PageRequest;
use crate::token::cursor::Cursor;

/// Reads one of this crate's own descriptions.
#[must_use]
#[allow(clippy::missing_panics_doc)]
pub fn to_utoipa<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("a valid part of an OpenAPI document")
}

/// An optional parameter of the query string.
#[must_use]
pub fn parameter(name: &str, schema: &Value) -> Parameter {
    to_utoipa(
        json!({ "name": name, "in": "query", "required": false, "description": schema["description"], "schema": schema }),
    )
}

impl<O> ComposeSchema for Cursor<O> {
    fn compose(_: Vec<RefOr<Schema>>) -> RefOr<Schema> {
        to_utoipa(schema::cursor())
    }
}

impl<O> ToSchema for Cursor<O> {}

macro_rules! page_schema {
    ($page:ty, $case:ident, $name:literal) => {
        impl<T: ToSchema, O> ComposeSchema for $page {
            fn compose(_: Vec<RefOr<Schema>>) -> RefOr<Schema> {
                let mut page = to_utoipa(schema::page(&json!({ "type": "null" }), Case::$case));
                // The item's schema is put in as it is, since not every schema survives being read back.
                if let RefOr::T(Schema::Object(page)) = &mut page {
                    page.properties.insert("items".to_owned(), Array::new(T::schema()).into());
                }
                page
            }
        }

        impl<T: ToSchema, O> ToSchema for $page {
            fn name() -> Cow<'static, str> {
                $name.into()
            }

            fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
                T::schemas(schemas);
            }
        }
    };
}

page_schema!(Page<T, O>, Snake, "Page");
page_schema!(CamelCase<Page<T, O>>, Camel, "CamelCase");

impl ComposeSchema for PageRequest {
    fn compose(_: Vec<RefOr<Schema>>) -> RefOr<Schema> {
        to_utoipa(schema::request())
    }
}

impl ToSchema for PageRequest {}

impl IntoParams for PageRequest {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let request = schema::request();
        request["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, schema)| parameter(name, schema))
            .collect()
    }
}

/// What the `axum` feature answers.
impl IntoResponses for Error {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        let body = json!({ "type": "object", "required": ["error"], "properties": { "error": { "type": "string" } } });
        let response = |meaning| json!({ "description": meaning, "content": { "application/json": { "schema": body } } });
        to_utoipa(json!({
            "400": response("A parameter is invalid."),
            "410": response("The cursor has expired. Start again without it."),
            "500": response("The service failed."),
        }))
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __utoipa {
    (sort $name:ident, $($schema:tt)*) => {
        $crate::__utoipa!(schema $name, $crate::__private::to_utoipa($crate::__private::$($schema)*));

        impl $crate::__private::utoipa::IntoParams for $name {
            fn into_params(
                _: impl ::core::ops::Fn() -> ::core::option::Option<$crate::__private::utoipa::openapi::path::ParameterIn>,
            ) -> ::std::vec::Vec<$crate::__private::utoipa::openapi::path::Parameter> {
                ::std::vec![$crate::__private::parameter("sort", &$crate::__private::$($schema)*)]
            }
        }
    };
    // Nothing sends an order, but each argument of `Page<T, O>` must have a schema.
    (orders $($name:ident)*) => {
        $($crate::__utoipa!(schema $name, $crate::__private::utoipa::openapi::schema::empty().into());)*
    };
    (schema $name:ident, $schema:expr) => {
        const _: () = {
            use $crate::__private::utoipa::openapi::{RefOr as __RefOr, Schema as __Schema};

            impl $crate::__private::utoipa::__dev::ComposeSchema for $name {
                fn compose(_: ::std::vec::Vec<__RefOr<__Schema>>) -> __RefOr<__Schema> {
                    $schema
                }
            }

            impl $crate::__private::utoipa::ToSchema for $name {}
        };
    };
}
