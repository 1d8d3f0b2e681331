//! No two files or modules import each other, directly or through others.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::visit::{self, Visit};

/// The names from a crate's root to a module or an item.
type Name = Vec<String>;

/// What one file names, outside its tests.
#[derive(Default)]
struct File {
    paths: Vec<Name>,
    /// What its `use` items bind.
    imports: BTreeMap<String, Name>,
}

impl File {
    fn import(&mut self, tree: &syn::UseTree, mut path: Name) {
        let (item, bound) = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path);
            }
            syn::UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|it| self.import(it, path.clone()));
            }
            syn::UseTree::Glob(_) => return self.paths.push(path),
            syn::UseTree::Name(it) => (&it.ident, &it.ident),
            syn::UseTree::Rename(it) => (&it.ident, &it.rename),
        };
        path.push(item.to_string());
        self.imports.insert(bound.to_string(), path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&item.tree, Vec::new());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|it| it.ident.to_string());
        self.paths
            .extend((names.len() > 1).then(|| names.collect()));
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !item.attrs.iter().any(|it| it.path().is_ident("cfg")) {
            // What an inline module imports is not bound in its file.
            let imports = self.imports.clone();
            visit::visit_item_mod(self, item);
            self.imports = imports;
        }
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Name, File>);

impl Crate {
    fn add(&mut self, module: Name, text: &str) {
        let file = self.0.entry(module).or_default();
        file.visit_file(&syn::parse_file(text).unwrap());
    }

    fn read(&mut self, folder: &Path, module: &[String]) {
        for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_string_lossy().into_owned();
            let is_own = ["lib", "main", "mod"].contains(&&*stem);
            let name = [module, (!is_own).then_some(stem).as_slice()].concat();
            if path.is_dir() {
                self.read(&path, &name);
            } else if path.extension().is_some_and(|it| it == "rs") {
                self.add(name, &fs::read_to_string(path).unwrap());
            }
        }
    }

    /// The file that defines what `module` calls `path`, if it is one of this crate's.
    fn home(&self, module: &[String], path: &[String]) -> Option<Name> {
        let mut at = module.to_vec();
        for (place, step) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(step)].concat();
            match step.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ if place == 0 => return None,
                _ => match self.0[&at].imports.get(step) {
                    // A macro is exported by a `use` of its bare name.
                    Some(source) if source.len() > 1 => {
                        return self.home(&at, &[source, &path[place + 1..]].concat());
                    }
                    _ => break,
                },
            }
        }
        Some(at)
    }

    /// The imports that lie on a circle. One between folders counts as the folders' own.
    fn circles(&self) -> Vec<String> {
        let mut edges = BTreeSet::new();
        for (from, file) in &self.0 {
            for to in file.paths.iter().filter_map(|it| self.home(from, it)) {
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let sibling = |name: &Name| name[..name.len().min(shared + 1)].join("::");
                let is_parent = |name: &Name| name.len() == shared;
                // A folder's own file is a node apart from the folder as its neighbours see it.
                let node = |name| sibling(name) + if is_parent(name) { "::self" } else { "" };
                edges.extend((*from != to).then(|| (node(from), node(&to))));
            }
        }
        loop {
            let before = edges.clone();
            edges.retain(|(from, to)| {
                before.iter().any(|it| it.1 == *from) && before.iter().any(|it| it.0 == *to)
            });
            if edges == before {
                return edges
                    .iter()
                    .map(|(from, to)| format!("{from} -> {to}"))
                    .collect();
            }
        }
    }
}

#[test]
fn no_crate_has_a_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let crates = fs::read_dir(root.join("crates"))
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut found = Vec::new();
    for folder in crates.chain([".", "tests/harness", "tests/simulation"].map(|it| root.join(it))) {
        let mut sources = Crate::default();
        sources.read(&folder.join("src"), &[]);
        let circles = sources.circles().into_iter();
        found.extend(circles.map(|edge| format!("{}: {edge}", folder.display())));
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn each_kind_of_circle_is_found() {
    let circles = |files: &[(&str, &str)]| {
        let mut sources = Crate::default();
        sources.add(Vec::new(), "");
        for (module, text) in files {
            sources.add(module.split('/').map(String::from).collect(), text);
        }
        sources.circles()
    };
    let of_files = [("a", "use crate::b::B;"), ("b", "fn f() { super::a::g() }")];
    assert_eq!(circles(&of_files), ["a -> b", "b -> a"]);
    let of_a_child = [("a", "pub use b::B; struct A;"), ("a/b", "use super::A;")];
    assert_eq!(circles(&of_a_child), ["a::b -> a::self", "a::self -> a::b"]);
    let of_folders = [
        ("a", ""),
        ("a/x", "use crate::b::B;"),
        ("a/y", ""),
        ("b", "use crate::a::y::*;"),
    ];
    assert_eq!(circles(&of_folders), ["a -> b", "b -> a"]);
    let through_an_export = [
        ("a", "pub use {b::B, c::C};"),
        ("a/b", "use super::C;"),
        ("a/c", ""),
    ];
    assert!(circles(&through_an_export).is_empty());
}
