//! The names that a derive generates, and the clashes among them.

use quote::{ToTokens, format_ident};
use syn::{Data, DeriveInput, Ident};

use crate::Errors;
use crate::attr::Declaration;
use crate::model;

/// The types of one order, or of one list of columns.
pub(crate) struct Names {
    pub(crate) order: Ident,
    pub(crate) cursor: Ident,
    /// A list of columns has no such type, but keeps the name free.
    pub(crate) key: Ident,
}

impl Names {
    pub(crate) fn of(declaration: Option<&Declaration>, row: &Ident) -> Self {
        let (order, stem) = match declaration {
            Some(Declaration { name: Some(name), .. }) => (name.clone(), name.clone()),
            Some(Declaration { columns: Some(_), .. }) => {
                (format_ident!("{row}Columns"), format_ident!("{row}Columns"))
            }
            _ => (format_ident!("{row}Order"), row.clone()),
        };
        Self { order, cursor: format_ident!("{stem}Cursor"), key: format_ident!("{stem}Key") }
    }

    fn all(self) -> [Ident; 3] {
        [self.order, self.cursor, self.key]
    }
}

/// What `?sort=` calls an order.
pub(crate) fn sort_word(name: Option<&Ident>) -> String {
    name.map_or_else(|| "default".to_owned(), |name| heck::AsSnakeCase(name.to_string()).to_string())
}

/// Whether `declaration` can have its names beside `earlier`. If not, this says why.
pub(crate) fn are_free(
    declaration: &Declaration,
    earlier: &[&Declaration],
    input: &DeriveInput,
    errors: &mut Errors,
) -> bool {
    let is_list = declaration.columns.is_some();
    let mut alike = earlier.iter().filter(|other| other.columns.is_some() == is_list);
    let Some(name) = &declaration.name else {
        let free = alike.all(|other| other.name.is_some());
        if !free && !declaration.broken {
            let what = if is_list { "list of columns" } else { "default order" };
            errors.at(
                &declaration.attribute.meta,
                format!("there is a {what} already; give this one a name: `name = Other`"),
            );
        }
        return free && are_new_types(declaration, earlier, input, errors);
    };
    let word = sort_word(Some(name));
    // The sort enum has two variants for an order: `Name` and `NameReversed`.
    let stem = |word: &str| word.trim_end_matches("_reversed").to_owned();
    let message = match alike.find(|other| stem(&sort_word(other.name.as_ref())) == stem(&word)) {
        _ if word == sort_word(None) => {
            "the name `Default` is kept for the order without a name; remove it or choose another".to_owned()
        }
        Some(other) if other.name.as_ref() == Some(name) => {
            format!("there is an order named `{name}` already; choose another name")
        }
        Some(_) if !is_list => {
            format!("`{name}` clashes with another order's name in the sort enum; choose another name")
        }
        _ => return are_new_types(declaration, earlier, input, errors),
    };
    errors.at(name, message);
    false
}

/// A macro cannot see what else is in scope, but it does see the types of the struct's fields.
fn are_new_types(
    declaration: &Declaration,
    earlier: &[&Declaration],
    input: &DeriveInput,
    errors: &mut Errors,
) -> bool {
    let row = &input.ident;
    let mut generated: Vec<_> = earlier.iter().flat_map(|other| Names::of(Some(other), row).all()).collect();
    generated.push(format_ident!("{row}Sort"));
    let in_fields = |name: &Ident| {
        let Data::Struct(data) = &input.data else { return false };
        data.fields.iter().any(|field| model::uses_type(field.ty.to_token_stream(), name))
    };
    let own = Names::of(Some(declaration), row);
    // A field may hold a cursor of this very order, but it has no use for the order itself.
    let clash = if own.order == *row || in_fields(&own.order) {
        Some((own.order, "this struct uses"))
    } else {
        own.all()
            .into_iter()
            .find(|name| generated.contains(name))
            .map(|name| (name, "the derive generates too"))
    };
    let Some((name, whose)) = clash else { return true };
    let place = declaration
        .name
        .as_ref()
        .map_or_else(|| declaration.attribute.meta.to_token_stream(), ToTokens::to_token_stream);
    errors.at(place, format!("this generates a type `{name}`, which clashes with one that {whose}; choose another name, such as `name = By{name}`"));
    false
}
