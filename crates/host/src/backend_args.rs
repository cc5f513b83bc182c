//! The C forms of a program, and of what a backend reports about one.
#![allow(unsafe_code, reason = "functions that plugins call")]

use std::ffi::c_void;

use opdock_abi::{
    OpdockGraphReport, OpdockOption, OpdockProgram, OpdockProgramFile, OpdockProviderReport,
    OpdockRequirements, OpdockStatus, OpdockStr, OpdockTensorInfo, OpdockWeight, borrow_slice,
    read_sized,
};
use opdock_graph::{
    Dim, Failure, FailureKind, Placement, Program, Provider, Requirements, TensorInfo,
};
use opdock_tensor::{DType, MAX_RANK};

/// Lends `call` the C form of `program`.
pub(crate) fn lend<R>(program: &Program<'_>, call: impl FnOnce(&OpdockProgram) -> R) -> R {
    let weights = program.weights().map(|(name, tensor)| OpdockWeight {
        name: OpdockStr::new(name),
        tensor: tensor.as_dlpack(),
    });
    let files = program.files().map(|(name, bytes)| OpdockProgramFile {
        name: OpdockStr::new(name),
        bytes: bytes.as_ptr(),
        byte_count: bytes.len(),
    });
    let pair = |(key, value)| OpdockOption {
        key: OpdockStr::new(key),
        value: OpdockStr::new(value),
    };
    // A path that is not UTF-8 is left out, and the backend then says that it lacks the file.
    let paths = (program.paths()).filter_map(|(name, path)| Some(pair((name, path.to_str()?))));
    let (paths, options): (Vec<_>, _) = (paths.collect(), program.options().map(pair));
    let (weights, files, options): (Vec<_>, Vec<_>, Vec<_>) =
        (weights.collect(), files.collect(), options.collect());
    let outputs: Vec<_> = program.outputs().map(OpdockStr::new).collect();
    call(&OpdockProgram {
        format: OpdockStr::new(program.format()),
        bytes: program.bytes().as_ptr(),
        byte_count: program.bytes().len(),
        weights: weights.as_ptr(),
        weight_count: weights.len(),
        files: files.as_ptr(),
        file_count: files.len(),
        options: options.as_ptr(),
        option_count: options.len(),
        paths: paths.as_ptr(),
        path_count: paths.len(),
        outputs: outputs.as_ptr(),
        output_count: outputs.len(),
        ..OpdockProgram::EMPTY
    })
}

/// A report that fills `found`, which must not move or be used until the plugin returns.
pub(crate) fn requirements_report(found: &mut Requirements) -> OpdockRequirements {
    unsafe extern "C" fn file(context: *mut c_void, name: OpdockStr) {
        // SAFETY: `context` is `found`, and the plugin lends the name for this call.
        unsafe { (*context.cast::<Requirements>()).files.push(text(name)) }
    }
    unsafe extern "C" fn op(context: *mut c_void, name: OpdockStr) {
        // SAFETY: as in `file`.
        unsafe { (*context.cast::<Requirements>()).ops.push(text(name)) }
    }
    unsafe extern "C" fn device(context: *mut c_void, kind: OpdockStr) {
        // SAFETY: as in `file`.
        unsafe { (*context.cast::<Requirements>()).device = text(kind).parse().ok() }
    }
    OpdockRequirements {
        context: std::ptr::from_mut(found).cast(),
        file: Some(file),
        op: Some(op),
        device: Some(device),
        ..OpdockRequirements::EMPTY
    }
}

/// A report that fills `found`, which must not move or be used until the plugin returns.
pub(crate) fn provider_report(found: &mut Vec<Provider>) -> OpdockProviderReport {
    unsafe extern "C" fn provider(
        context: *mut c_void,
        name: OpdockStr,
        status: OpdockStatus,
        message: OpdockStr,
    ) {
        // SAFETY: `context` is `found`, and the plugin lends both texts for this call.
        let (found, name, message) = unsafe {
            (
                &mut *context.cast::<Vec<Provider>>(),
                text(name),
                text(message),
            )
        };
        let reported = (status != OpdockStatus::OK).then(|| crate::Failure::new(status, message));
        found.push(Provider::new(name, reported.map(failure)));
    }
    OpdockProviderReport {
        context: std::ptr::from_mut(found).cast(),
        provider: Some(provider),
        ..OpdockProviderReport::EMPTY
    }
}

/// What a backend says about a graph that it has compiled.
#[derive(Default)]
pub(crate) struct Description {
    pub(crate) inputs: Vec<TensorInfo>,
    pub(crate) outputs: Vec<TensorInfo>,
    pub(crate) weights: Vec<TensorInfo>,
    pub(crate) memory: Option<u64>,
    pub(crate) metadata: Vec<(String, String)>,
    pub(crate) placement: Vec<Placement>,
    /// The first input or output that could not be read.
    pub(crate) fault: Option<String>,
}

impl Description {
    /// A report that fills `self`, which must not move or be used until the plugin returns.
    pub(crate) fn report(&mut self) -> OpdockGraphReport {
        unsafe extern "C" fn port<const IS_INPUT: bool, const IS_SEQUENCE: bool>(
            context: *mut c_void,
            info: *const OpdockTensorInfo,
        ) {
            // SAFETY: `context` is the description, and the plugin lends `info` for this call.
            let (this, info) = unsafe { (&mut *context.cast::<Description>(), tensor_info(info)) };
            match info {
                Ok(info) if IS_INPUT => this.inputs.push(info),
                Ok(info) if IS_SEQUENCE => this.outputs.push(info.into_sequence()),
                Ok(info) => this.outputs.push(info),
                Err(fault) => this.fault = this.fault.take().or(Some(fault)),
            }
        }
        unsafe extern "C" fn weight(context: *mut c_void, info: *const OpdockTensorInfo) {
            // SAFETY: `context` is the description, and the plugin lends `info` for this call. A
            // weight that cannot be read is left out, since nothing depends on the list.
            unsafe {
                (*context.cast::<Description>())
                    .weights
                    .extend(tensor_info(info))
            }
        }
        unsafe extern "C" fn memory(context: *mut c_void, bytes: u64) {
            // SAFETY: `context` is the description.
            unsafe { (*context.cast::<Description>()).memory = Some(bytes) }
        }
        unsafe extern "C" fn metadata(context: *mut c_void, key: OpdockStr, value: OpdockStr) {
            // SAFETY: `context` is the description, and the plugin lends both texts for this call.
            unsafe {
                (*context.cast::<Description>())
                    .metadata
                    .push((text(key), text(value)))
            }
        }
        unsafe extern "C" fn placement(context: *mut c_void, provider: OpdockStr, nodes: u64) {
            // SAFETY: `context` is the description, and the plugin lends the name for this call.
            let (this, name) = unsafe { (&mut *context.cast::<Description>(), text(provider)) };
            this.placement.push(Placement::new(name, nodes));
        }
        OpdockGraphReport {
            context: std::ptr::from_mut(self).cast(),
            input: Some(port::<true, false>),
            output: Some(port::<false, false>),
            sequence: Some(port::<false, true>),
            weight: Some(weight),
            memory: Some(memory),
            metadata: Some(metadata),
            placement: Some(placement),
            ..OpdockGraphReport::EMPTY
        }
    }
}

/// # Safety
///
/// `raw` must be null, or point to a valid `OpdockTensorInfo`.
unsafe fn tensor_info(raw: *const OpdockTensorInfo) -> Result<TensorInfo, String> {
    if raw.is_null() {
        return Err("it describes a tensor with a null pointer".to_owned());
    }
    // SAFETY: `raw` is not null, so the caller guarantees that it and its name are valid.
    let (raw, name) = unsafe {
        let raw = read_sized(raw);
        (raw, text(raw.name))
    };
    let dtype = DType::from_dlpack(raw.dtype);
    let dtype = dtype.ok_or_else(|| {
        format!(
            "it gives {name:?} an element type that opdock does not have: {:?}",
            raw.dtype
        )
    })?;
    let info = TensorInfo::new(&name, dtype);
    let rank = match usize::try_from(raw.rank) {
        Err(_) => return Ok(info),
        Ok(rank) if rank > MAX_RANK => {
            return Err(format!(
                "it gives {name:?} {rank} dimensions, and the limit is {MAX_RANK}"
            ));
        }
        Ok(1..) if raw.shape.is_null() => return Err(format!("it gives {name:?} a null shape")),
        Ok(rank) => rank,
    };
    // SAFETY: each is null or has `rank` items, and the plugin lends the labels' text.
    let (sizes, labels) = unsafe {
        let labels: Vec<_> = borrow_slice(raw.labels, rank)
            .iter()
            .map(|&label| text(label))
            .collect();
        (borrow_slice(raw.shape, rank), labels)
    };
    let dims = sizes.iter().enumerate().map(|(axis, &size)| {
        match (usize::try_from(size), labels.get(axis)) {
            (Ok(size), _) => Dim::Fixed(size),
            (_, Some(label)) if !label.is_empty() => Dim::Named(label.clone()),
            _ => Dim::Any,
        }
    });
    Ok(info.with_shape(dims))
}

/// # Safety
///
/// `text` must be valid for the length of this call.
unsafe fn text(text: OpdockStr) -> String {
    // SAFETY: the caller guarantees that the text is valid.
    String::from_utf8_lossy(unsafe { text.as_bytes() }).into_owned()
}

/// A plugin's failure, as the graph crate's.
pub(crate) fn failure(reported: crate::Failure) -> Failure {
    let kind = match reported.status() {
        OpdockStatus::NOT_INSTALLED => FailureKind::NotInstalled,
        OpdockStatus::TOO_OLD | OpdockStatus::STUB | OpdockStatus::NO_DEVICES => {
            FailureKind::Unavailable
        }
        OpdockStatus::UNSUPPORTED | OpdockStatus::NOT_FOUND => FailureKind::Unsupported,
        OpdockStatus::INVALID_DATA => FailureKind::InvalidProgram,
        OpdockStatus::INVALID_ARGUMENT => FailureKind::InvalidArgument,
        OpdockStatus::PANICKED => FailureKind::Panicked,
        OpdockStatus::FORKED => FailureKind::Forked,
        OpdockStatus::OUT_OF_MEMORY => FailureKind::OutOfMemory,
        _ => FailureKind::Other,
    };
    Failure::new(kind, reported.to_string())
}
