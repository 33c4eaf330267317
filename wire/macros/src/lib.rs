//! Two attributes for structs: [`macro@record`] for messages, and [`macro@schema`] for API objects.

mod input;

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::quote;

use self::input::{Field, Struct};

/// Makes a struct serializable, with camelCase fields that are optional to read and left out while
/// they are empty. So a new field changes neither the bytes nor the hash of a value that does not use it.
///
/// | Option | Meaning |
/// |---|---|
/// | `hash_order = "a b"` | The struct is hashed. These fields are encoded first, and any others follow by name, so the order of their declarations does not matter. Never change a released list |
/// | `keep_empty` | Empty fields are written too |
#[proc_macro_attribute]
pub fn record(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(options, item, |input| {
        let declaration = declaration(input);
        quote!(#[derive(PartialEq)] #declaration)
    })
}

/// A [`macro@record`] that also implements the model's `Schema` and `Diff`. The option `kind` marks
/// the top-level struct of a kind, and `atomic` one that server-side apply replaces whole. Each field
/// may have `#[field(...)]`, with these options:
///
/// | Option | Meaning |
/// |---|---|
/// | `proto = 2` | Its number in Kubernetes' protobuf. `[2, 1]` is field 1 of the message embedded as field 2 |
/// | `merge_key = "name"` | A strategic merge patch matches the list's items by this field |
/// | `second_key = "protocol"` | Server-side apply also tells the items apart by this field |
/// | `atomic` | Server-side apply replaces the map whole |
/// | `set` | The list holds distinct texts, which a patch adds or removes one by one |
/// | `base64` | Its values are bytes in protobuf, and base64 in JSON |
/// | `local_reference` | In protobuf, its message wraps `name` in a `LocalObjectReference` |
/// | `unsupported = Warn` | Drupe does not act on it. It is in the schema but not in the struct. The choices are `Ignore`, `Warn` and `Refuse` |
/// | `default = "None"` | This value of an unsupported field asks for nothing, and so is ignored |
#[proc_macro_attribute]
pub fn schema(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(options, item, |input| {
        [declaration, eq_impl, schema_impl, kind_impl]
            .map(|write| write(input))
            .into_iter()
            .collect()
    })
}

fn expand(options: TokenStream, item: TokenStream, write: fn(&Struct) -> Tokens) -> TokenStream {
    let input = Struct::parse(options.into(), item.into());
    input.map_or_else(syn::Error::into_compile_error, |input| write(&input)).into()
}

fn declaration(input: &Struct) -> Tokens {
    let Struct { attributes, visibility, name, .. } = input;
    let mut fields: Vec<_> = input.supported_fields().collect();
    if let Some(order) = &input.hash_order {
        let rank = |field: &Field| order.iter().position(|name| *name == field.json_name);
        fields.sort_by_key(|field| (rank(field).unwrap_or(usize::MAX), &field.json_name));
    }
    let fields = fields.into_iter().map(|field| {
        let is_empty = match &*field.type_name() {
            "Defaulted" => "drupe_model::Defaulted::is_unset",
            "String" => "String::is_empty",
            "Vec" => "Vec::is_empty",
            _ => "drupe_wire::is_default",
        };
        let skip = (!input.keeps_empty).then(|| quote!(#[serde(skip_serializing_if = #is_empty)]));
        let declaration = &field.declaration;
        quote!(#skip #declaration)
    });
    quote! {
        #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        #(#attributes)*
        #visibility struct #name { #(#fields,)* }
    }
}

/// It is what `derive` would write, but never passes two empty strings to `memcmp`. glibc's is very
/// slow on their dangling pointers, and most strings of an object are empty.
fn eq_impl(input: &Struct) -> Tokens {
    let name = &input.name;
    let fields = input.supported_fields().map(|field| {
        let member = &field.declaration.ident;
        let (ours, theirs) = (quote!(self.#member), quote!(_other.#member));
        match &*field.type_name() {
            "String" => quote!((#ours.is_empty() && #theirs.is_empty() || #ours == #theirs)),
            _ => quote!(#ours == #theirs),
        }
    });
    quote! {
        #[automatically_derived]
        impl PartialEq for #name {
            fn eq(&self, _other: &Self) -> bool {
                true #(&& #fields)*
            }
        }
    }
}

fn schema_impl(input: &Struct) -> Tokens {
    let Struct { name, description, is_atomic, .. } = input;
    let is_hashed = input.hash_order.is_some();
    let fields = input.fields.iter().map(|field| {
        let Field { json_name, description, proto, merge_key, default, .. } = field;
        let Field { is_base64, is_local_reference, declaration: syn::Field { ty, .. }, .. } = field;
        let Field { second_key, is_atomic, is_set, .. } = field;
        let support = field.unsupported.as_ref().map_or(quote!(Full), |level| quote!(#level));
        let keeps_zero = matches!(&*field.type_name(), "Option" | "Defaulted");
        quote! {
            drupe_model::schema::Field {
                name: #json_name,
                description: #description,
                ty: <#ty as drupe_model::schema::Schema>::TYPE,
                keeps_zero: #keeps_zero,
                merge_key: #merge_key,
                second_key: #second_key,
                is_atomic: #is_atomic,
                is_set: #is_set,
                proto: &[#(#proto),*],
                is_base64: #is_base64,
                is_local_reference: #is_local_reference,
                support: drupe_model::schema::Support::#support,
                default: #default,
            }
        }
    });
    let members = Vec::from_iter(input.supported_fields().map(|field| &field.declaration.ident));
    quote! {
        drupe_model::diff_fields!(#name: #(#members),*);

        impl drupe_model::schema::Schema for #name {
            const TYPE: drupe_model::schema::Type = {
                static RECORD: drupe_model::schema::Record = drupe_model::schema::Record {
                    name: stringify!(#name),
                    description: #description,
                    is_hashed: #is_hashed,
                    is_atomic: #is_atomic,
                    fields: &[#(#fields),*],
                };
                drupe_model::schema::Type::Record(&RECORD)
            };

            fn unset_defaults(&mut self) {
                #(drupe_model::schema::Schema::unset_defaults(&mut self.#members);)*
            }
        }
    }
}

fn kind_impl(input: &Struct) -> Tokens {
    if !input.is_kind {
        return Tokens::new();
    }
    let name = &input.name;
    let has_status = input.supported_fields().any(|field| field.json_name == "status");
    let copy = has_status.then(|| quote!(self.status.clone_from(&_from.status)));
    quote! {
        impl drupe_model::resource::Parts for #name {
            fn metadata(&self) -> &drupe_model::meta::Metadata {
                &self.metadata
            }

            fn copy_status(&mut self, _from: &Self) {
                #copy
            }
        }
    }
}
