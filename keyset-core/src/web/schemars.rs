//! The schemas, for `schemars`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::camel_case::CamelCase;
use super::schema::{self, Case};
use crate::page::Page;
use crate::page::request::PageRequest;
use crate::token::cursor::Cursor;

/// `value` is an object, and so a schema.
#[must_use]
pub fn to_schemars(value: Value) -> Schema {
    value.try_into().unwrap_or_default()
}

impl<O> JsonSchema for Cursor<O> {
    fn schema_name() -> Cow<'static, str> {
        "Cursor".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        to_schemars(schema::cursor())
    }
}

macro_rules! page_schema {
    ($page:ty, $case:ident) => {
        impl<T: JsonSchema, O> JsonSchema for $page {
            fn schema_name() -> Cow<'static, str> {
                format!("{}Page", T::schema_name()).into()
            }

            fn schema_id() -> Cow<'static, str> {
                format!("keyset_core::Page<{}, {}>", T::schema_id(), stringify!($case)).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                to_schemars(schema::page(generator.subschema_for::<T>().as_value(), Case::$case))
            }
        }
    };
}

page_schema!(Page<T, O>, Snake);
page_schema!(CamelCase<Page<T, O>>, Camel);

impl JsonSchema for PageRequest {
    fn schema_name() -> Cow<'static, str> {
        "PageRequest".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        to_schemars(schema::request())
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __schemars {
    ($name:ident, $($schema:tt)*) => {
        impl $crate::__private::schemars::JsonSchema for $name {
            fn schema_name() -> ::std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(
                _: &mut $crate::__private::schemars::SchemaGenerator,
            ) -> $crate::__private::schemars::Schema {
                $crate::__private::to_schemars($crate::__private::$($schema)*)
            }
        }
    };
}
