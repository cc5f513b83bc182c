//! What the libraries of this process have registered. They stay loaded, so it only grows.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use opdock_dynlib::FileId;
use opdock_once::fork::Mutex;
use opdock_tensor::DeviceKind;

use super::loader::CudaRuntime;
use super::schema::Schema;

static LOADED: Mutex<Vec<&'static Registered>> = Mutex::new(Vec::new());

thread_local! {
    /// What the constructors that this thread is running have registered so far.
    static COLLECTED: RefCell<Option<Registered>> = const { RefCell::new(None) };
}

/// The dispatch keys of the kernels that serve any device, the preferred one first.
const COMPOSITE: [&str; 3] = [
    "CompositeExplicitAutogradNonFunctional",
    "CompositeExplicitAutograd",
    "CompositeImplicitAutograd",
];

/// What one load registered. An op's name is `namespace::name`, or `namespace::name.overload`.
#[derive(Default)]
pub(super) struct Registered {
    /// The library's file, and then those that it may have brought with it.
    pub(super) files: Vec<FileId>,
    schemas: BTreeMap<String, Result<Schema, String>>,
    /// The address of each boxed kernel, by op and then by dispatch key.
    kernels: BTreeMap<String, BTreeMap<String, usize>>,
    /// Why none of it can be used.
    pub(super) fault: Option<String>,
    /// A CUDA library that was replaced by a stand-in.
    pub(super) missing_cuda: Option<String>,
    pub(super) cuda: Option<CudaRuntime>,
}

/// One op of a library.
pub(super) struct Symbol {
    pub(super) name: &'static str,
    library: &'static Registered,
}

/// Runs `load`, and returns with its result what the constructors registered meanwhile.
pub(super) fn collect<R>(load: impl FnOnce() -> R) -> (R, Registered) {
    let outer = COLLECTED.replace(Some(Registered::default()));
    let result = load();
    (result, COLLECTED.replace(outer).unwrap_or_default())
}

/// Lends `change` the registrations of the load that this thread is in, if it is in one.
pub(super) fn during_load(change: impl FnOnce(&mut Registered)) -> bool {
    let changed = COLLECTED.try_with(|it| it.borrow_mut().as_mut().map(change).is_some());
    changed.unwrap_or(false)
}

/// The first load for whose files `is_it` holds.
pub(super) fn loaded(is_it: impl Fn(&[FileId]) -> bool) -> Option<&'static Registered> {
    LOADED.lock().iter().copied().find(|it| is_it(&it.files))
}

/// The schema and the kernel of an op that a library calls by name. Its own come first.
pub(super) fn find(name: &str, device: DeviceKind) -> Option<(&'static Schema, Option<usize>)> {
    let caller = super::context::with(|call| call.map(|it| it.library));
    let loaded = LOADED.lock();
    let mut usable =
        (caller.into_iter().chain(loaded.iter().copied())).filter(|it| it.fault.is_none());
    let all = usable.clone();
    let (owner, schema) = usable.find_map(|it| Some((it, it.schemas.get(name)?.as_ref().ok()?)))?;
    // A library with a schema of its own for the name may expect other arguments.
    let fitting = all.filter(|it| std::ptr::eq(*it, owner) || !it.schemas.contains_key(name));
    let mut kernels = fitting.filter_map(|it| it.kernels.get(name));
    let own_key = if device == DeviceKind::CPU {
        "CPU"
    } else {
        "CUDA"
    };
    Some((
        schema,
        kernels.find_map(|kernels| first(kernels, own_key, &COMPOSITE)),
    ))
}

fn first(kernels: &BTreeMap<String, usize>, key: &str, others: &[&str]) -> Option<usize> {
    [key]
        .iter()
        .chain(others)
        .find_map(|&key| kernels.get(key).copied())
}

fn qualified(namespace: &str, name: &str) -> String {
    match name.trim() {
        name if name.contains("::") => name.to_owned(),
        name => format!("{namespace}::{name}"),
    }
}

impl Registered {
    pub(super) fn define(&mut self, namespace: &str, text: &str) {
        let name = qualified(namespace, text.split('(').next().unwrap_or_default());
        if self
            .schemas
            .insert(name.clone(), Schema::parse(text))
            .is_some()
        {
            self.fault.get_or_insert(format!("it defines {name} twice"));
        }
    }

    pub(super) fn implement(&mut self, namespace: &str, name: &str, key: &str, function: usize) {
        let kernels = self.kernels.entry(qualified(namespace, name)).or_default();
        kernels.insert(key.to_owned(), function);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.schemas.is_empty() && self.kernels.is_empty()
    }

    /// Keeps it for the life of the process, since constructors run only once.
    pub(super) fn keep(self) -> &'static Self {
        let kept = Box::leak(Box::new(self));
        LOADED.lock().push(kept);
        kept
    }

    /// Each op that it defines or has a kernel for, by name.
    pub(super) fn symbols(&'static self) -> impl Iterator<Item = Symbol> {
        let names: BTreeSet<_> = self.schemas.keys().chain(self.kernels.keys()).collect();
        names.into_iter().map(move |name| Symbol {
            name,
            library: self,
        })
    }
}

impl Symbol {
    /// Its schema, which may be in a library that was loaded earlier.
    pub(super) fn schema(&self) -> Result<&'static Schema, String> {
        let elsewhere = || {
            LOADED
                .lock()
                .iter()
                .filter(|it| it.fault.is_none())
                .find_map(|it| it.schemas.get(self.name))
        };
        let schema = self.library.schemas.get(self.name).or_else(elsewhere);
        let schema = schema.ok_or("no library that is loaded has its schema")?;
        schema.as_ref().map_err(Clone::clone)
    }

    /// A composite kernel serves only the CPU. Most of them accept no other device, and a host
    /// that prefers a GPU would send them there.
    pub(super) fn kernel(&self, device: DeviceKind) -> Option<usize> {
        let kernels = self.library.kernels.get(self.name)?;
        match device {
            DeviceKind::CPU => first(kernels, "CPU", &COMPOSITE),
            _ => first(kernels, "CUDA", &[]),
        }
    }
}
