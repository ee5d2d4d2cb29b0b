//! Reads the library's source, and checks that its files import each other in one direction only.
//!
//! A file imports another if it names an item that the other defines, directly or through re-exports.
//! Test modules are left out, since they may use anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

/// A module may import from its own files, and from the rows above its own.
const LAYERS: &[&[&str]] = &[
    &["error"],
    &["cache", "number", "size"],
    &["memory"],
    &["kernel"],
    &["backend"],
    &["device"],
    &["transfer"],
    &["volume"],
    &["denoise", "staging", "formats", "reference"],
    &["interop"],
    &["files"],
    &["cli"],
    &["__private"],
];

/// The segments of a path. For a module they count from the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    /// What each `use` brings in, by the name that it gets.
    imported: BTreeMap<String, Segments>,
    /// Every path that the file spells out.
    mentioned: Vec<Segments>,
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(root: &Path) -> Self {
        let mut modules = Self::default();
        modules.add(Vec::new(), root);
        modules
    }

    fn add(&mut self, name: Segments, file: &Path) {
        let mut module = Module::default();
        for item in syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap().items {
            let tokens = item.to_token_stream();
            let text = tokens.to_string().replace(' ', "");
            match item {
                Item::Mod(_) if text.contains("cfg(test)") || text.contains("cfg(all(test,") => {}
                Item::Mod(child) if child.content.is_none() => {
                    for file in files_of(&child, file) {
                        self.add([&name[..], &[child.ident.to_string()]].concat(), &file);
                    }
                }
                Item::Use(import) => add_imports(&import.tree, Vec::new(), &mut module),
                item => {
                    module.defined.extend(defined_by(&item));
                    add_paths(tokens, &mut module.mentioned);
                }
            }
        }
        let known = self.0.entry(name).or_default();
        known.defined.extend(module.defined);
        known.imported.extend(module.imported);
        known.mentioned.extend(module.mentioned);
    }

    /// The module that defines the item at `path`, as `from` spells it. There is none if the path leaves the
    /// crate, or names only a module.
    fn home_of(&self, from: &Segments, path: &[String]) -> Option<Segments> {
        let (first, rest) = path.split_first()?;
        let (module, child) = (&self.0[from], [&from[..], std::slice::from_ref(first)].concat());
        let is_module = self.0.contains_key(&child) && !(rest.is_empty() && module.imported.contains_key(first));
        match first.as_str() {
            "crate" => self.home_of(&Vec::new(), rest),
            "self" => self.home_of(from, rest),
            "super" => self.home_of(&from[..from.len() - 1].to_vec(), rest),
            _ if is_module => self.home_of(&child, rest),
            _ if module.defined.contains(first) => Some(from.clone()),
            _ => match module.imported.get(first) {
                Some(target) if target[0] != *first || self.0.contains_key(&child) => {
                    self.home_of(from, &[target, rest].concat())
                }
                // A macro may have defined it.
                None if !rest.is_empty() || from.is_empty() || first.starts_with(char::is_lowercase) => None,
                None => Some(from.clone()),
                Some(_) => None,
            },
        }
    }

    fn imports(&self) -> BTreeMap<Segments, BTreeSet<Segments>> {
        let of = |(name, module): (&Segments, &Module)| {
            let homes = module.mentioned.iter().filter_map(|path| self.home_of(name, path));
            (name.clone(), homes.filter(|home| home != name).collect())
        };
        self.0.iter().map(of).collect()
    }
}

/// A module has several files if its `path` depends on the target.
fn files_of(module: &syn::ItemMod, parent: &Path) -> Vec<PathBuf> {
    let (folder, name) = (parent.parent().unwrap(), &module.ident);
    let attributes = module.attrs.iter().map(|attribute| attribute.to_token_stream().to_string());
    let named = attributes.filter_map(|text| Some(text.split_once("path = \"")?.1.split_once('"')?.0.to_owned()));
    let usual = [format!("{name}.rs"), format!("{name}/mod.rs")];
    let files: Vec<_> = named.chain(usual).map(|file| folder.join(file)).filter(|file| file.exists()).collect();
    assert!(!files.is_empty(), "{} declares {name}, which has no file", parent.display());
    files
}

fn defined_by(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Mod(item) => &item.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn add_imports(tree: &UseTree, mut path: Segments, module: &mut Module) {
    let (last, name) = match tree {
        UseTree::Path(inner) => {
            path.push(inner.ident.to_string());
            return add_imports(&inner.tree, path, module);
        }
        UseTree::Group(group) => return group.items.iter().for_each(|tree| add_imports(tree, path.clone(), module)),
        UseTree::Glob(_) => return assert!(!["crate", "super", "self"].contains(&&*path[0]), "a glob hides imports"),
        UseTree::Name(name) => (&name.ident, None),
        UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
    };
    path.extend((last != "self").then(|| last.to_string()));
    module.imported.insert(name.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
    module.mentioned.push(path);
}

/// Finds `a::b::c` among tokens, so that the arguments of macros are searched too.
fn add_paths(tokens: TokenStream, paths: &mut Vec<Segments>) {
    let (mut path, mut colons) = (Vec::new(), 0);
    let mut end = |path: &mut Segments| paths.extend(Some(std::mem::take(path)).filter(|path| path.len() > 1));
    let mut groups = Vec::new();
    for token in tokens {
        match token {
            TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
            TokenTree::Ident(name) => {
                if std::mem::take(&mut colons) != 2 {
                    end(&mut path);
                }
                path.push(name.to_string());
            }
            // The path in `pub(in path)` imports nothing.
            TokenTree::Group(group) if group.stream().to_string().starts_with("in ") => {}
            other => {
                end(&mut path);
                colons = 0;
                groups.extend(if let TokenTree::Group(group) = other { Some(group.stream()) } else { None });
            }
        }
    }
    end(&mut path);
    groups.into_iter().for_each(|group| add_paths(group, paths));
}

/// The imports that are part of a circle.
fn circular(imports: &BTreeMap<Segments, BTreeSet<Segments>>) -> Vec<String> {
    let reaches = |start: &Segments, goal: &Segments| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(module) = open.pop() {
            open.extend(imports[module].iter().filter(|&next| seen.insert(next)));
        }
        seen.contains(goal)
    };
    let pairs = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    pairs.filter(|(from, to)| reaches(to, from)).map(|(from, to)| show(from, to)).collect()
}

/// The imports that go against [`LAYERS`]. The crate's root only gathers the public names.
fn against_the_layers(imports: &BTreeMap<Segments, BTreeSet<Segments>>) -> Vec<String> {
    let layer = |module: &Segments| {
        LAYERS.iter().position(|row| row.contains(&&*module[0])).unwrap_or_else(|| panic!("{module:?} has no layer"))
    };
    let pairs = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    let is_allowed = |from: &Segments, to: &Segments| {
        from.is_empty() || (!to.is_empty() && (from[0] == to[0] || layer(to) < layer(from)))
    };
    pairs.filter(|(from, to)| !is_allowed(from, to)).map(|(from, to)| show(from, to)).collect()
}

fn show(from: &Segments, to: &Segments) -> String {
    format!("{} imports {}", from.join("::"), to.join("::"))
}

fn library() -> BTreeMap<Segments, BTreeSet<Segments>> {
    Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs")).imports()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let found = circular(&library());
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_module_imports_only_from_the_layers_above_it() {
    let found = against_the_layers(&library());
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn imports_are_found_through_re_exports_and_within_macros() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("lib.rs", "mod error; mod size; pub use size::Size;"),
        ("error.rs", "pub fn fail() { panic!(\"{}\", crate::Size::ZERO) }"),
        ("size.rs", "use crate::error::{self}; pub struct Size; fn parse() { error::fail() }"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let imports = Crate::read(&folder.path().join("lib.rs")).imports();
    assert_eq!(circular(&imports), ["error imports size", "size imports error"]);
    assert_eq!(against_the_layers(&imports), ["error imports size"]);
}
