//! Reads a struct, and the options of its attributes.

use heck::ToLowerCamelCase;
use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, Parser};
use syn::{Attribute, Data, DeriveInput, Error, Ident, LitInt, LitStr, Result, Token, Visibility};

pub struct Struct {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub name: Ident,
    pub description: String,
    pub fields: Vec<Field>,
    pub hash_order: Option<Vec<String>>,
    pub keeps_empty: bool,
    pub is_kind: bool,
    pub is_atomic: bool,
}

pub struct Field {
    /// The field as it was written, without its `#[field(...)]`.
    pub declaration: syn::Field,
    pub json_name: String,
    pub description: String,
    pub proto: Vec<LitInt>,
    pub merge_key: String,
    pub second_key: String,
    pub is_atomic: bool,
    pub is_set: bool,
    pub is_base64: bool,
    pub is_local_reference: bool,
    pub unsupported: Option<Ident>,
    pub default: String,
}

impl Struct {
    pub fn parse(options: TokenStream, item: TokenStream) -> Result<Self> {
        let DeriveInput { attrs, vis, ident, data, .. } = syn::parse2(item)?;
        let Data::Struct(data) = data else {
            return Err(Error::new(ident.span(), "only a struct can be a record"));
        };
        let mut input = Self {
            description: doc_comment(&attrs),
            attributes: attrs,
            visibility: vis,
            name: ident,
            fields: data.fields.into_iter().map(Field::parse).collect::<Result<_>>()?,
            hash_order: None,
            keeps_empty: false,
            is_kind: false,
            is_atomic: false,
        };
        syn::meta::parser(|option| input.read_option(&option)).parse2(options)?;
        Ok(input)
    }

    fn read_option(&mut self, option: &ParseNestedMeta) -> Result<()> {
        match &*option.path.require_ident()?.to_string() {
            "hash_order" => {
                let names = text(option)?.split_whitespace().map(String::from).collect::<Vec<_>>();
                let is_field =
                    |name: &String| self.supported_fields().any(|it| it.json_name == *name);
                if let Some(name) = names.iter().find(|name| !is_field(name)) {
                    return Err(option.error(format!("there is no field {name}")));
                }
                self.hash_order = Some(names);
            }
            "keep_empty" => self.keeps_empty = true,
            "kind" => self.is_kind = true,
            "atomic" => self.is_atomic = true,
            _ => return Err(option.error("choose from hash_order, keep_empty, kind, atomic")),
        }
        Ok(())
    }

    pub fn supported_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| field.unsupported.is_none())
    }
}

impl Field {
    fn parse(mut declaration: syn::Field) -> Result<Self> {
        let name = declaration.ident.as_ref();
        let name = name.ok_or_else(|| Error::new_spanned(&declaration, "a field needs a name"))?;
        let json_name = name.unraw().to_string().to_lower_camel_case();
        let attributes = declaration.attrs.clone();
        declaration.attrs.retain(|attribute| !attribute.path().is_ident("field"));
        let mut field = Self {
            declaration,
            json_name,
            description: doc_comment(&attributes),
            proto: Vec::new(),
            merge_key: String::new(),
            second_key: String::new(),
            is_atomic: false,
            is_set: false,
            is_base64: false,
            is_local_reference: false,
            unsupported: None,
            default: String::new(),
        };
        for attribute in attributes {
            if attribute.path().is_ident("field") || attribute.path().is_ident("serde") {
                attribute.parse_nested_meta(|option| field.read_option(&option))?;
            }
        }
        Ok(field)
    }

    fn read_option(&mut self, option: &ParseNestedMeta) -> Result<()> {
        match &*option.path.require_ident()?.to_string() {
            "rename" => self.json_name = text(option)?,
            "proto" => self.proto = numbers(option)?,
            "merge_key" => self.merge_key = text(option)?,
            "second_key" => self.second_key = text(option)?,
            "atomic" => self.is_atomic = true,
            "set" => self.is_set = true,
            "base64" => self.is_base64 = true,
            "local_reference" => self.is_local_reference = true,
            "unsupported" => self.unsupported = Some(option.value()?.parse()?),
            "default" => self.default = text(option)?,
            "skip_serializing_if" => _ = text(option)?,
            _ => return Err(option.error("this is not one of the options that `schema` lists")),
        }
        Ok(())
    }

    /// The name of its type without parameters, such as `Option`.
    pub fn type_name(&self) -> String {
        let syn::Type::Path(ty) = &self.declaration.ty else { return String::new() };
        ty.path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
    }
}

fn text(option: &ParseNestedMeta) -> Result<String> {
    Ok(option.value()?.parse::<LitStr>()?.value())
}

/// Reads `= 2` or `= [2, 1]`.
fn numbers(option: &ParseNestedMeta) -> Result<Vec<LitInt>> {
    let value = option.value()?;
    if value.peek(LitInt) {
        return Ok(vec![value.parse()?]);
    }
    let list;
    syn::bracketed!(list in value);
    Ok(list.parse_terminated(LitInt::parse, Token![,])?.into_iter().collect())
}

fn doc_comment(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter(|it| it.path().is_ident("doc")).filter_map(|attribute| {
        match &attribute.meta.require_name_value().ok()?.value {
            syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(line), .. }) => Some(line.value()),
            _ => None,
        }
    });
    lines.collect::<String>().trim().into()
}
