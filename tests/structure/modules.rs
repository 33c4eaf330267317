//! Reads a crate's modules, and resolves the paths that are written in them.
//!
//! Macros are not expanded, but the paths in their arguments and bodies count.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, Meta, UseTree, Visibility};

/// The segments of a path. A module is known by its path from the crate's root.
pub type Names = Vec<String>;

#[derive(Default)]
pub struct Crate(BTreeMap<Names, Module>);

#[derive(Default)]
struct Module {
    /// The items that the module defines or imports by name.
    names: BTreeMap<String, Binding>,
    /// The paths of its `use path::*` lines, and whether each line is public.
    globs: Vec<(Names, bool)>,
    /// Every path that is written in it.
    paths: BTreeSet<Names>,
}

struct Binding {
    /// The path in the `use` line. It is `None` for an item that is defined here.
    import: Option<Names>,
    is_public: bool,
}

/// What a path leads to.
enum Target {
    Module(Names),
    ItemIn(Names),
}

impl Crate {
    pub fn read(src: &Path) -> Self {
        let root = ["lib.rs", "main.rs"].map(|name| src.join(name));
        let root = root.iter().find(|file| file.exists()).expect("a crate has lib.rs or main.rs");
        let mut source = Self::default();
        source.add(Vec::new(), &parse(root), src);
        source
    }

    /// Adds a module and all below it. `folder` holds the files of its children.
    fn add(&mut self, name: Names, items: &[Item], folder: &Path) {
        let child = |last: &str| [&name[..], &[last.to_owned()]].concat();
        let mut module = Module::default();
        let mut not_children = Vec::from(["lib", "main", "mod"].map(String::from));
        for item in items {
            let Item::Mod(inner) = item else {
                module.define(item);
                module.visit_item(item);
                continue;
            };
            let last = inner.ident.to_string();
            if is_ignored(&inner.attrs) {
                not_children.push(last);
            } else if let Some((_, items)) = &inner.content {
                self.add(child(&last), items, &folder.join(&last));
            }
        }
        // Children come from the files, since a macro may hold the `mod` lines.
        for entry in std::fs::read_dir(folder).into_iter().flatten() {
            let path = entry.unwrap().path();
            let last = path.file_stem().unwrap().to_string_lossy().into_owned();
            let file = if path.is_dir() { path.join("mod.rs") } else { path };
            let is_rust = file.extension().is_some_and(|end| end == "rs") && file.exists();
            if is_rust && !not_children.contains(&last) {
                self.add(child(&last), &parse(&file), &folder.join(&last));
            }
        }
        self.0.insert(name, module);
    }

    /// Lists every path, with the module in which it is written.
    pub fn paths(&self) -> impl Iterator<Item = (&Names, &Names)> {
        self.0.iter().flat_map(|(name, module)| module.paths.iter().map(move |path| (name, path)))
    }

    /// Returns the modules that a path goes through, and the one that defines its item.
    pub fn modules_on(&self, user: &Names, path: &[String]) -> Vec<Names> {
        (1..=path.len())
            .filter_map(|length| {
                self.resolve(user, &path[..length], length < path.len(), &mut Vec::new())
            })
            .map(|(Target::Module(module) | Target::ItemIn(module))| module)
            .collect()
    }

    /// Returns `None` for a path into another crate. `open` holds the lookups that are under way.
    fn resolve(
        &self,
        user: &Names,
        path: &[String],
        is_prefix: bool,
        open: &mut Vec<(Names, String)>,
    ) -> Option<Target> {
        let mut module = user.clone();
        for (index, name) in path.iter().enumerate() {
            let is_prefix = is_prefix || index + 1 < path.len();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ => match self.look_up(&module, name, is_prefix, true, open)? {
                    Target::Module(inner) => module = inner,
                    item @ Target::ItemIn(_) => return Some(item),
                },
            }
        }
        Some(Target::Module(module))
    }

    /// Finds what a name means in a module. `is_prefix` says that `::` follows the name.
    fn look_up(
        &self,
        module: &Names,
        name: &str,
        is_prefix: bool,
        sees_private: bool,
        open: &mut Vec<(Names, String)>,
    ) -> Option<Target> {
        let (scope, child) = (&self.0[module], [&module[..], &[name.to_owned()]].concat());
        let binding = scope.names.get(name).filter(|it| it.is_public || sees_private);
        // A function may have the same name as a module, but `::` never follows a function.
        if self.0.contains_key(&child) && (is_prefix || binding.is_none()) {
            return Some(Target::Module(child));
        }
        // Glob imports can lead back to the module in which the search began.
        let lookup = (module.clone(), name.to_owned());
        if open.contains(&lookup) {
            return None;
        }
        open.push(lookup);
        let target = match binding {
            Some(Binding { import: None, .. }) => Some(Target::ItemIn(module.clone())),
            Some(Binding { import: Some(path), .. }) => self.resolve(module, path, is_prefix, open),
            None => {
                let mut globs = scope.globs.iter().filter(|(_, public)| *public || sees_private);
                globs.find_map(|(path, _)| match self.resolve(module, path, true, open)? {
                    Target::Module(from) => {
                        self.look_up(&from, name, is_prefix, module.starts_with(&from), open)
                    }
                    Target::ItemIn(_) => None,
                })
            }
        };
        open.pop();
        target
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let parsed = syn::parse_file(&std::fs::read_to_string(file).unwrap());
    parsed.unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

/// Tests may use any module, and an exported macro expands in the code that calls it.
fn is_ignored(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
        other => other.path().is_ident("macro_export"),
    })
}

fn is_public(visibility: &Visibility) -> bool {
    !matches!(visibility, Visibility::Inherited)
}

impl Module {
    fn define(&mut self, item: &Item) {
        let (name, visibility) = match item {
            Item::Const(it) => (&it.ident, &it.vis),
            Item::Enum(it) => (&it.ident, &it.vis),
            Item::Fn(it) => (&it.sig.ident, &it.vis),
            Item::Static(it) => (&it.ident, &it.vis),
            Item::Struct(it) => (&it.ident, &it.vis),
            Item::Trait(it) => (&it.ident, &it.vis),
            Item::Type(it) => (&it.ident, &it.vis),
            Item::Macro(syn::ItemMacro { ident: Some(name), .. }) => (name, &Visibility::Inherited),
            _ => return,
        };
        let binding = Binding { import: None, is_public: is_public(visibility) };
        self.names.insert(name.to_string(), binding);
    }

    fn import(&mut self, mut path: Names, tree: &UseTree, is_public: bool) {
        let (last, alias) = match tree {
            UseTree::Path(inner) => {
                path.push(inner.ident.to_string());
                return self.import(path, &inner.tree, is_public);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(path.clone(), it, is_public));
            }
            UseTree::Glob(_) => {
                self.paths.insert(path.clone());
                return self.globs.push((path, is_public));
            }
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        let name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.paths.insert(path.clone());
        // `pub(crate) use name;` only publishes a macro that is defined here.
        let import = (path.len() > 1 || path[0] != name).then_some(path);
        self.names.insert(name, Binding { import, is_public });
    }

    /// A single word in lower case is taken for a local variable, and so is not recorded.
    fn record(&mut self, path: Names) {
        if path.len() > 1 || path.first().is_some_and(|it| it.starts_with(char::is_uppercase)) {
            self.paths.insert(path);
        }
    }

    /// Records the paths in tokens that syn leaves unparsed, such as a macro's arguments.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Names::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.record(std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.scan(group.stream()),
                // Serde's attributes hold their paths in strings.
                TokenTree::Literal(text) => {
                    let text = text.to_string();
                    if text.starts_with("\"crate::") || text.starts_with("\"super::") {
                        self.record(text.trim_matches('"').split("::").map(Into::into).collect());
                    }
                }
                TokenTree::Punct(_) => {}
            }
        }
        self.record(path);
    }
}

fn names(path: &syn::Path) -> Names {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

impl Visit<'_> for Module {
    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        if !is_ignored(&item.attrs) {
            visit::visit_item_macro(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_ignored(&item.attrs) {
            self.import(Vec::new(), &item.tree, is_public(&item.vis));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.record(names(path));
        visit::visit_path(self, path);
    }

    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if let Expr::Path(function) = &*call.func {
            self.paths.insert(names(&function.path));
        }
        visit::visit_expr_call(self, call);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.scan(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.scan(list.tokens.clone());
    }
}
