//! Turns rustdoc's JSON for a set of crates into the promises that their public API makes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::types::{Printer, join, wrap};

/// No program relies on these. Stable code cannot name the first three, and cannot call `Drop::drop`.
const IGNORED_TRAITS: [&str; 4] = ["Freeze", "UnsafeUnpin", "TrivialClone", "Drop"];

/// What users may rely on. A compatible change only adds promises.
pub struct Api {
    /// Each is a subject and what is true of it.
    promises: BTreeSet<(String, String)>,
    /// The one public path by which each item is called in the promises.
    names: BTreeSet<String>,
}

impl Api {
    /// An item keeps the name that it has in `earlier`, even if it has moved behind a re-export.
    pub fn new(
        crates: &[Value],
        features: BTreeSet<String>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let mut reader = Reader::new(crates);
        for (index, json) in crates.iter().enumerate() {
            let root = (index, json["root"].as_u64().unwrap_or_default());
            let name = text(&reader.item(root)["name"]);
            reader.add_path(name.to_owned(), root, &mut Vec::new());
            ensure!(
                kind_of(reader.item(root)).0 == "module",
                "this toolchain's rustdoc writes JSON in an unknown form"
            );
        }
        for (&item, paths) in &reader.paths {
            let home = format!("{}::", reader.crate_name(item.0));
            let name = paths.iter().min_by_key(|path| {
                let is_known = earlier.is_some_and(|api| api.names.contains(*path));
                (!is_known, !path.starts_with(&home), path.len())
            });
            reader.names.extend(name.map(|name| (item, name.clone())));
        }

        let mut promises = std::mem::take(&mut reader.foreign);
        promises.extend(
            features
                .into_iter()
                .map(|name| (name, "is a feature".into())),
        );
        for (&item, name) in &reader.names {
            let aliases = reader.paths[&item].iter().filter(|path| *path != name);
            promises.extend(aliases.map(|alias| (alias.clone(), format!("is {name}"))));
            let mut describer = Describer {
                reader: &reader,
                krate: item.0,
                promises: &mut promises,
            };
            describer.describe(name, reader.item(item), name);
        }
        let names = reader.names.into_values().collect();
        Ok(Self { promises, names })
    }

    pub fn len(&self) -> usize {
        self.promises.len()
    }

    /// Each promise that `later` does not keep, with what it says of that subject instead.
    pub fn broken_by(&self, later: &Self) -> Vec<String> {
        let describe = |(subject, promise): &(String, String)| {
            let added = later.promises.difference(&self.promises);
            let instead = added.filter(|(other, _)| other == subject);
            let instead: String = instead.map(|(_, now)| format!("\n    now {now}")).collect();
            format!("  {subject} no longer {promise}{instead}")
        };
        self.promises
            .difference(&later.promises)
            .map(describe)
            .collect()
    }
}

/// The index of a crate, and an id in that crate's JSON.
type ItemId = (usize, u64);

/// Finds every public path of every item, following re-exports across crates.
struct Reader<'a> {
    crates: &'a [Value],
    /// Each item by its kind and the path at which it is defined, which is how other crates refer to it.
    definitions: HashMap<String, ItemId>,
    paths: BTreeMap<ItemId, BTreeSet<String>>,
    names: BTreeMap<ItemId, String>,
    /// The promises about items that are re-exported from outside the set of crates.
    foreign: BTreeSet<(String, String)>,
}

impl<'a> Reader<'a> {
    fn new(crates: &'a [Value]) -> Self {
        let mut definitions = HashMap::new();
        for (index, json) in crates.iter().enumerate() {
            for (id, summary) in json["paths"].as_object().into_iter().flatten() {
                if let (Some(0), Ok(id)) = (summary["crate_id"].as_u64(), id.parse()) {
                    definitions.insert(definition(summary), (index, id));
                }
            }
        }
        Self {
            crates,
            definitions,
            paths: BTreeMap::new(),
            names: BTreeMap::new(),
            foreign: BTreeSet::new(),
        }
    }

    fn item(&self, (krate, id): ItemId) -> &'a Value {
        &self.crates[krate]["index"][id.to_string()]
    }

    fn crate_name(&self, krate: usize) -> &'a str {
        let json = &self.crates[krate];
        text(&json["index"][json["root"].to_string()]["name"])
    }

    /// The items for a list of ids. A private field of a tuple gives null.
    fn items(&self, krate: usize, ids: &'a Value) -> impl Iterator<Item = &'a Value> + use<'a> {
        let index = &self.crates[krate]["index"];
        let ids = ids.as_array().into_iter().flatten();
        ids.map(move |id| &index[id.to_string()])
    }

    /// The item that one crate means by an id, if it is in the set of crates.
    fn resolve(&self, krate: usize, id: &Value) -> Option<ItemId> {
        let local = (krate, id.as_u64()?);
        if self.item(local)["crate_id"] == 0 {
            return Some(local);
        }
        let summary = &self.crates[krate]["paths"][id.to_string()];
        self.definitions.get(&definition(summary)).copied()
    }

    /// An item's public name, or else its crate and its own name, as the modules between may be private.
    fn name_of(&self, krate: usize, id: &Value) -> String {
        if let Some(name) = self.resolve(krate, id).and_then(|id| self.names.get(&id)) {
            return name.clone();
        }
        match self.crates[krate]["paths"][id.to_string()]["path"]
            .as_array()
            .map(Vec::as_slice)
        {
            Some([first, .., last]) => format!("{}::{}", text(first), text(last)),
            Some([only]) => text(only).to_owned(),
            _ => "a hidden item".to_owned(),
        }
    }

    fn add_path(&mut self, path: String, id: ItemId, ancestors: &mut Vec<ItemId>) {
        self.add_children(&path, id, ancestors);
        self.paths.entry(id).or_default().insert(path);
    }

    fn add_children(&mut self, path: &str, module: ItemId, ancestors: &mut Vec<ItemId>) {
        // A module may re-export one that contains it.
        if ancestors.contains(&module) {
            return;
        }
        ancestors.push(module);
        for child in self.items(module.0, &self.item(module)["inner"]["module"]["items"]) {
            let import = &child["inner"]["use"];
            let named = if import.is_null() { child } else { import };
            let child_path = format!("{path}::{}", text(&named["name"]));
            match self.resolve(module.0, &named["id"]) {
                Some(target) if import["is_glob"] == true => {
                    self.add_children(path, target, ancestors)
                }
                Some(target) => self.add_path(child_path, target, ancestors),
                None => {
                    let promise = format!("is {}", self.name_of(module.0, &named["id"]));
                    self.foreign.insert((child_path, promise));
                }
            }
        }
        ancestors.pop();
    }
}

/// Writes down the promises of the items of one crate.
struct Describer<'a> {
    reader: &'a Reader<'a>,
    krate: usize,
    promises: &'a mut BTreeSet<(String, String)>,
}

impl<'a> Describer<'a> {
    fn promise(&mut self, subject: &str, promise: impl Into<String>) {
        self.promises.insert((subject.to_owned(), promise.into()));
    }

    fn with_printer(&self, own_type: &str, print: impl FnOnce(&Printer<'_>) -> String) -> String {
        let name_of = &|id: &Value| self.reader.name_of(self.krate, id);
        print(&Printer { name_of, own_type })
    }

    fn print(&self, own_type: &str, json: &Value) -> String {
        self.with_printer(own_type, |printer| printer.print(json))
    }

    fn describe(&mut self, name: &str, item: &'a Value, own_type: &str) {
        let (kind, inner) = kind_of(item);
        let shape = match kind {
            "function" => self.with_printer(own_type, |printer| printer.signature(inner)),
            "struct_field" => self.print(own_type, inner),
            "macro" | "proc_macro" => String::new(),
            _ => join(["generics", "bounds", "type"].map(|key| self.print(own_type, &inner[key]))),
        };
        self.promise(name, format!("is a {kind}{}", wrap(": ", &shape, "")));
        let attributes = item["attrs"].as_array().into_iter().flatten();
        for repr in attributes.filter_map(|attribute| attribute.get("repr")) {
            self.promise(
                name,
                format!("has the layout {}", self.print(own_type, repr)),
            );
        }
        match kind {
            "function" => {
                if inner["header"]["is_unsafe"] == false {
                    self.promise(name, "is safe to call");
                }
                if inner["header"]["is_const"] == true {
                    self.promise(name, "is const");
                }
            }
            "struct" | "union" | "variant" | "enum" => self.describe_members(name, item, own_type),
            "trait" => self.describe_trait(name, inner),
            _ => {}
        }
        for list in ["impls", "implementations"] {
            for block in self.reader.items(self.krate, &inner[list]) {
                self.describe_impl(name, &block["inner"]["impl"]);
            }
        }
    }

    /// The fields or variants. If users can list them all, none may be added.
    fn describe_members(&mut self, name: &str, item: &'a Value, own_type: &str) {
        let (kind, inner) = kind_of(item);
        let (form, body) = match &inner["kind"] {
            Value::Object(_) => only_entry(&inner["kind"]),
            unit => (text(unit), inner),
        };
        let lists = [&body["fields"], &body["variants"], body];
        let members: Vec<_> = lists
            .into_iter()
            .flat_map(|ids| self.reader.items(self.krate, ids))
            .collect();
        let mut names = Vec::new();
        for &member in members.iter().filter(|member| !member.is_null()) {
            self.describe(
                &format!("{name}::{}", text(&member["name"])),
                member,
                own_type,
            );
            names.push(text(&member["name"]).to_owned());
        }
        let attributes = item["attrs"].as_array().into_iter().flatten();
        let is_open = attributes
            .clone()
            .any(|attribute| attribute == "non_exhaustive")
            || names.len() < members.len()
            || body["has_stripped_fields"] == true
            || body["has_stripped_variants"] == true;
        if self.is_growable(inner) {
            for (position, field) in names.iter().enumerate() {
                self.promise(&format!("{name}::{field}"), format!("is field {position}"));
            }
        } else if !is_open {
            // The order of named fields shows only in a layout, and that of variants in casts.
            if kind != "enum" && !attributes.clone().any(|one| one.get("repr").is_some()) {
                names.sort();
            }
            self.promise(name, format!("has only {form}({})", join(names)));
        }
        if let Some(value) = inner["discriminant"]["value"].as_str() {
            self.promise(name, format!("has the value {value}"));
        }
    }

    /// The ABI's structs that start with their size may gain fields at the end, as their
    /// documentation tells users to end a literal with `..Self::EMPTY`.
    fn is_growable(&self, inner: &'a Value) -> bool {
        let mut blocks = self.reader.items(self.krate, &inner["impls"]);
        blocks.any(|block| {
            let implemented = &block["inner"]["impl"]["trait"]["id"];
            self.reader
                .name_of(self.krate, implemented)
                .ends_with("::Growable")
        })
    }

    /// An implementation must go on compiling, so nothing may become required, safe or unsafe.
    fn describe_trait(&mut self, name: &str, inner: &'a Value) {
        let mut required = BTreeSet::new();
        for member in self.reader.items(self.krate, &inner["items"]) {
            let path = format!("{name}::{}", text(&member["name"]));
            self.describe(&path, member, "Self");
            let (kind, member_inner) = kind_of(member);
            let has_default = match kind {
                "function" => member_inner["has_body"] == true,
                "assoc_const" => !member_inner["value"].is_null(),
                _ => !member_inner["type"].is_null(),
            };
            if !has_default {
                required.insert(text(&member["name"]).to_owned());
            }
            if member_inner["header"]["is_unsafe"] == true {
                self.promise(&path, "is implemented as unsafe");
            }
        }
        let manner = if inner["is_unsafe"] == true {
            "unsafely "
        } else {
            ""
        };
        self.promise(
            name,
            format!("is implemented {manner}with only ({})", join(required)),
        );
        if inner["is_dyn_compatible"] == true {
            self.promise(name, "is dyn-compatible");
        }
    }

    fn describe_impl(&mut self, name: &str, block: &'a Value) {
        let implemented = &block["trait"];
        if !block["blanket_impl"].is_null()
            || block["is_negative"] == true
            || IGNORED_TRAITS.contains(&text(&implemented["path"]))
        {
            return;
        }
        let own_type = self.print(name, &block["for"]);
        let condition = wrap(" for ", &self.print(&own_type, &block["generics"]), "");
        let members = self.reader.items(self.krate, &block["items"]);
        if implemented.is_null() {
            for member in members {
                let path = format!("{own_type}::{}{condition}", text(&member["name"]));
                self.describe(&path, member, &own_type);
            }
            return;
        }
        let implemented = self.print(&own_type, implemented);
        self.promise(&own_type, format!("implements {implemented}{condition}"));
        for member in members.filter(|member| kind_of(member).0 == "assoc_type") {
            let path = format!("<{own_type} as {implemented}>::{}", text(&member["name"]));
            self.describe(&path, member, &own_type);
        }
    }
}

fn text(json: &Value) -> &str {
    json.as_str().unwrap_or_default()
}

/// Rustdoc writes an enum as an object with one key.
fn only_entry(json: &Value) -> (&str, &Value) {
    let entry = json.as_object().and_then(|fields| fields.iter().next());
    entry.map_or(("", &Value::Null), |(key, value)| (key, value))
}

fn kind_of(item: &Value) -> (&str, &Value) {
    only_entry(&item["inner"])
}

fn definition(summary: &Value) -> String {
    format!("{} {}", summary["kind"], summary["path"])
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;
    use crate::process::output;

    fn api(source: &str, earlier: Option<&Api>) -> Api {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("demo.rs"), source).unwrap();
        output(
            Command::new("rustdoc")
                .current_dir(&dir)
                .args([
                    "demo.rs",
                    "--edition=2024",
                    "--out-dir=.",
                    "--cap-lints=allow",
                ])
                .args(["-Zunstable-options", "--output-format=json"])
                .env("RUSTC_BOOTSTRAP", "1"),
        )
        .unwrap();
        let json = serde_json::from_slice(&fs::read(dir.path().join("demo.json")).unwrap());
        Api::new(&[json.unwrap()], BTreeSet::new(), earlier).unwrap()
    }

    /// What is broken when each first text becomes the second. Pair N is in the module `mN`.
    fn broken(changes: &[[&str; 2]]) -> Vec<String> {
        let side = |side: usize| -> String {
            let module =
                |(n, pair): (usize, &[&str; 2])| format!("pub mod m{n} {{ {} }}", pair[side]);
            changes.iter().enumerate().map(module).collect()
        };
        let old = api(&side(0), None);
        old.broken_by(&api(&side(1), Some(&old)))
    }

    #[test]
    fn a_changed_field_type_is_named_with_both_types() {
        assert_eq!(
            broken(&[["pub struct S { pub n: u32 }", "pub struct S { pub n: u64 }"]]),
            ["  demo::m0::S::n no longer is a struct_field: u32\n    now is a struct_field: u64"]
        );
    }

    #[test]
    fn each_kind_of_breaking_change_is_seen() {
        #[rustfmt::skip]
        let changes = [
            ["pub enum E { A { at: Vec<u8> } }", "pub enum E { A { at: Vec<i8> } }"],
            ["pub enum E { A(String) }", "pub enum E { A(Box<str>) }"],
            ["pub enum E { A }", "pub enum E { A, B }"],
            ["pub enum E { A = 1 }", "pub enum E { A = 2 }"],
            ["pub enum E { A }", "#[non_exhaustive] pub enum E { A }"],
            ["pub struct S { pub a: u8 }", "pub struct S { pub a: u8, b: u8 }"],
            ["pub struct S(pub u8);", "pub struct S(pub u8, u8);"],
            ["pub struct S(u8);", "pub struct S(*const u8);"],
            ["#[derive(Clone)] pub struct S;", "pub struct S;"],
            ["#[repr(C)] pub struct S { pub a: u8, pub b: u8 }", "#[repr(C)] pub struct S { pub b: u8, pub a: u8 }"],
            ["pub struct S; impl S { pub fn f(&self) {} }", "pub struct S; impl S { pub fn f(&mut self) {} }"],
            ["pub trait Growable {} pub struct S { pub a: u8 } impl Growable for S {}", "pub trait Growable {} pub struct S { pub b: u8, pub a: u8 } impl Growable for S {}"],
            ["pub fn f() {}", "#[doc(hidden)] pub fn f() {}"],
            ["pub fn f() {}", "pub unsafe fn f() {}"],
            ["pub const fn f() {}", "pub fn f() {}"],
            ["pub fn f() -> u8 { 0 }", "pub fn f() -> i8 { 0 }"],
            ["pub fn f<T>(_: T) {}", "pub fn f<T: Send>(_: T) {}"],
            ["pub const C: u8 = 0;", "pub const C: i8 = 0;"],
            ["pub type T = [u8; 2];", "pub type T = [u8; 3];"],
            ["pub trait T {}", "pub trait T { fn f(&self); }"],
            ["pub trait T {}", "pub trait T: Send {}"],
            ["pub trait T {}", "pub trait T { fn f<A>(&self) {} }"],
            ["pub trait T {} impl T for u8 {}", "pub trait T {}"],
            ["pub use std::fmt::Error;", "pub use std::io::Error;"],
        ];
        let broken = broken(&changes).join("\n");
        for (n, change) in changes.iter().enumerate() {
            assert!(broken.contains(&format!("demo::m{n}::")), "{change:?}");
        }
    }

    #[test]
    fn an_api_may_grow_and_its_items_may_move() {
        #[rustfmt::skip]
        let changes = [
            ["mod a { pub struct S; } pub use a::S; pub fn f(x: S) {}", "pub mod b { pub struct T; } pub use b::T as S; pub fn f(y: b::T) {}"],
            ["pub struct S;", "mod a { pub struct S; } pub use a::*;"],
            ["#[non_exhaustive] pub enum E { A }", "#[non_exhaustive] pub enum E { B, A }"],
            ["pub struct S { pub a: u8, b: u8 }", "#[derive(Clone)] pub struct S { pub a: u8, pub c: u8, b: i8 }"],
            ["pub struct S; impl S { pub fn f() -> S { S } }", "pub struct S; impl S { pub const fn f() -> Self { S } }"],
            ["pub trait T {}", "pub trait T { fn f(&self) {} }"],
            ["pub trait Growable {} pub struct S { pub a: u8 } impl Growable for S {}", "pub trait Growable {} pub struct S { pub a: u8, pub b: u8 } impl Growable for S {}"],
            ["#[doc(hidden)] pub fn f() {}", ""],
        ];
        assert_eq!(broken(&changes), [""; 0]);
    }
}
