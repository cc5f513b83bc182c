//! What a session says about itself: its inputs and outputs, its metadata and where its nodes are.
#![allow(unsafe_code, reason = "calls the C API")]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr;

use opdock_onnx::unsupported;
use opdock_plugin::Result;
use opdock_plugin::backend::{Dim, TensorInfo};

use crate::element_types;
use crate::provider::short_name;
use crate::sys::{self, Api, Owned, Session, TypeInfo, c_string, code};

/// The first minor version that can tell where its nodes are.
const HAS_PLACEMENT: u32 = 24;

/// One of the engine's outputs.
pub(crate) struct Port {
    pub(crate) name: CString,
    pub(crate) form: Form,
    /// Its position among the graph's outputs. A map's keys are at the next.
    pub(crate) index: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Tensor,
    Sequence,
    /// It becomes two tensors: its values, and its keys.
    Map,
    /// A sequence of maps with the same keys, as ZipMap makes. Its values become a row for each.
    Maps,
}

impl Port {
    /// Its positions among the graph's outputs.
    pub(crate) fn indices(&self) -> std::ops::Range<usize> {
        self.index..self.index + 1 + usize::from(matches!(self.form, Form::Map | Form::Maps))
    }
}

pub(crate) struct Described<'a>(pub(crate) Api, pub(crate) &'a Owned<Session>);

impl Described<'_> {
    pub(crate) fn inputs(&self) -> Result<Vec<TensorInfo>> {
        let (api, session, mut count) = (self.0, self.1.raw(), 0);
        // SAFETY: the session is live.
        unsafe { api.SessionGetInputCount(session, &mut count) }?;
        // SAFETY: the session has each of these inputs, and `info` is live while it is read.
        let input = |index| unsafe {
            let name =
                api.allocated_text(|by, out| api.SessionGetInputName(session, index, by, out))?;
            let info = Owned::make(api, |out| api.SessionGetInputTypeInfo(session, index, out))?;
            match describe(api, &name, info.raw())? {
                Some((Form::Tensor, infos)) => Ok(infos[0].clone()),
                _ => Err(unsupported(format_args!(
                    "its input {name:?} is not a tensor"
                ))),
            }
        };
        (0..count).map(input).collect()
    }

    /// The engine's outputs, and the graph's. Where the model has `declared` one, that is kept, as
    /// the engine cannot tell a scalar from a tensor of any rank.
    pub(crate) fn outputs(&self, declared: &[TensorInfo]) -> Result<(Vec<Port>, Vec<TensorInfo>)> {
        let (api, session, mut count) = (self.0, self.1.raw(), 0);
        let declared: BTreeMap<_, _> = declared.iter().map(|it| (it.name(), it)).collect();
        let (mut ports, mut all) = (Vec::new(), Vec::<TensorInfo>::new());
        // SAFETY: the session is live.
        unsafe { api.SessionGetOutputCount(session, &mut count) }?;
        for index in 0..count {
            // SAFETY: the session has this output, and `info` is live while it is read.
            let (name, described) = unsafe {
                let name = api
                    .allocated_text(|by, out| api.SessionGetOutputName(session, index, by, out))?;
                let described = match declared.get(&*name) {
                    Some(&info) => Some((Form::Tensor, vec![info.clone()])),
                    None => {
                        let info = Owned::make(api, |out| {
                            api.SessionGetOutputTypeInfo(session, index, out)
                        })?;
                        describe(api, &name, info.raw())?
                    }
                };
                (name, described)
            };
            let (form, infos) = described.ok_or_else(|| {
                unsupported(format_args!(
                    "its output {name:?} is optional, sparse or nested, which opdock cannot pass"
                ))
            })?;
            let (name, index) = (c_string(&name)?, all.len());
            ports.push(Port { name, form, index });
            all.extend(infos);
        }
        for whole in ports.iter().filter(|port| port.form != Form::Tensor) {
            let is_a_part = |other: &&Port| {
                let rest = other.name.as_bytes().strip_prefix(whole.name.as_bytes());
                let rest = rest.and_then(|rest| rest.strip_prefix(b"."));
                rest.is_some_and(|rest| rest == b"keys" || rest.iter().all(u8::is_ascii_digit))
            };
            if let Some(Port { name, .. }) = ports.iter().find(is_a_part) {
                return Err(unsupported(format_args!(
                    "its output {name:?} has the name that a part of {:?} would get\nhelp: rename it",
                    whole.name
                )));
            }
        }
        Ok((ports, all))
    }

    pub(crate) fn metadata(&self) -> Result<Vec<(String, String)>> {
        let (api, mut keys, mut count, mut version) = (self.0, ptr::null_mut(), 0, 0);
        // SAFETY: the metadata is live. Each text, and the array, is the allocator's and is freed once.
        unsafe {
            let data = Owned::make(api, |out| api.SessionGetModelMetadata(self.1.raw(), out))?;
            let (raw, allocator) = (data.raw(), api.allocator()?);
            api.ModelMetadataGetCustomMetadataMapKeys(raw, allocator, &mut keys, &mut count)?;
            let own = sys::items(keys, count.try_into()?).iter().map(|&key| {
                let value = api.allocated_text(|by, out| {
                    api.ModelMetadataLookupCustomMetadataMap(raw, by, key, out)
                });
                let text = sys::text(key);
                api.AllocatorFree(allocator, key.cast())?;
                Ok((text, value?))
            });
            let own: Vec<Result<_>> = own.collect();
            api.AllocatorFree(allocator, keys.cast())?;
            api.ModelMetadataGetVersion(raw, &mut version)?;
            Ok(opdock_onnx::metadata(
                api.allocated_text(|by, out| api.ModelMetadataGetProducerName(raw, by, out))?,
                // The engine's value for a model that has no version.
                Some(version).filter(|&version| version != i64::MAX),
                api.allocated_text(|by, out| api.ModelMetadataGetDescription(raw, by, out))?,
                own.into_iter().collect::<Result<Vec<_>>>()?.into_iter(),
            ))
        }
    }

    /// How many nodes each provider has, most first. It is empty if the engine cannot tell.
    pub(crate) fn placement(&self) -> Result<Vec<(String, u64)>> {
        let (api, mut parts, mut count) = (self.0, ptr::null(), 0);
        let mut shares = BTreeMap::new();
        // SAFETY: the session is live, and owns all that these calls store.
        unsafe {
            // It fails if an option has turned the record off.
            if api.minor() < HAS_PLACEMENT
                || (api.Session_GetEpGraphAssignmentInfo(self.1.raw(), &mut parts, &mut count))
                    .is_err()
            {
                return Ok(Vec::new());
            }
            for &part in sys::items(parts, count) {
                let (mut name, mut nodes, mut count) = (ptr::null(), ptr::null(), 0);
                api.EpAssignedSubgraph_GetEpName(part, &mut name)?;
                api.EpAssignedSubgraph_GetNodes(part, &mut nodes, &mut count)?;
                *shares.entry(short_name(&sys::text(name))).or_default() += count as u64;
            }
        }
        let mut shares = Vec::from_iter(shares);
        shares.extend(shares.is_empty().then(|| ("cpu".to_owned(), 0)));
        shares.sort_by_key(|&(_, nodes)| std::cmp::Reverse(nodes));
        Ok(shares)
    }
}

/// The form of a value, and the tensors that stand for it. It is `None` if it has no such form.
///
/// # Safety
///
/// `info` must be live.
unsafe fn describe(
    api: Api,
    name: &str,
    info: *const TypeInfo,
) -> Result<Option<(Form, Vec<TensorInfo>)>> {
    let (mut kind, mut element) = (0, 0);
    let dtype = |code| {
        element_types::dtype(code)
            .map_err(|error| unsupported(format_args!("{name:?} cannot be passed: {error}")))
    };
    // SAFETY: `info` is live, and owns what each cast stores. Both arrays have room for the rank.
    unsafe {
        api.GetOnnxTypeFromTypeInfo(info, &mut kind)?;
        Ok(match kind {
            code::ONNX_TYPE_TENSOR => {
                let (mut tensor, mut rank) = (ptr::null(), 0);
                api.CastTypeInfoToTensorInfo(info, &mut tensor)?;
                api.GetTensorElementType(tensor, &mut element)?;
                api.GetDimensionsCount(tensor, &mut rank)?;
                let (mut sizes, mut labels) = (vec![0; rank], vec![ptr::null(); rank]);
                api.GetDimensions(tensor, sizes.as_mut_ptr(), rank)?;
                api.GetSymbolicDimensions(tensor, labels.as_mut_ptr(), rank)?;
                let dim = |(size, label): (i64, _)| match (size.try_into(), sys::text(label)) {
                    (Ok(size), _) => Dim::Fixed(size),
                    (_, label) if label.is_empty() => Dim::Any,
                    (_, label) => Dim::Named(label),
                };
                let (info, dims) = (
                    TensorInfo::new(name, dtype(element)?),
                    sizes.into_iter().zip(labels),
                );
                Some((
                    Form::Tensor,
                    vec![if rank == 0 {
                        info
                    } else {
                        info.with_shape(dims.map(dim))
                    }],
                ))
            }
            code::ONNX_TYPE_SEQUENCE => {
                let mut sequence = ptr::null();
                api.CastTypeInfoToSequenceTypeInfo(info, &mut sequence)?;
                let item = Owned::make(api, |out| api.GetSequenceElementType(sequence, out))?;
                match describe(api, name, item.raw())? {
                    Some((Form::Tensor, infos)) => {
                        Some((Form::Sequence, vec![infos[0].clone().into_sequence()]))
                    }
                    Some((Form::Map, mut infos)) => {
                        infos[0] = infos[0].clone().with_shape([Dim::Any, Dim::Any]);
                        Some((Form::Maps, infos))
                    }
                    _ => None,
                }
            }
            code::ONNX_TYPE_MAP => {
                let mut map = ptr::null();
                api.CastTypeInfoToMapTypeInfo(info, &mut map)?;
                api.GetMapKeyType(map, &mut element)?;
                let value = Owned::make(api, |out| api.GetMapValueType(map, out))?;
                let keys = TensorInfo::new(format!("{name}.keys"), dtype(element)?);
                let values = describe(api, name, value.raw())?.filter(|it| it.0 == Form::Tensor);
                values.map(|(_, values)| {
                    let both = [values[0].clone(), keys].map(|info| info.with_shape([Dim::Any]));
                    (Form::Map, both.into())
                })
            }
            _ => None,
        })
    }
}
