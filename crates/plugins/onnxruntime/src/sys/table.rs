//! The part of ONNX Runtime's C API that the plugin calls, by each function's place in `OrtApi`.
//!
//! `tests/interop_onnxruntime_header.rs` compares every line with the real header.

use super::*;

opaque! {
    Env, Fault, KernelInfo, KernelContext, MapTypeInfo, SequenceTypeInfo, EpDevice, EpAssignedSubgraph,
    EpAssignedNode, CustomHandleType, ShapeInferContext
}

// Objects that the caller owns, and the functions that release them.
owned! {
    94 ReleaseMemoryInfo(MemoryInfo);
    95 ReleaseSession(Session);
    96 ReleaseValue(Value);
    97 ReleaseRunOptions(RunOptions);
    98 ReleaseTypeInfo(TypeInfo);
    99 ReleaseTensorTypeAndShapeInfo(TensorInfo);
    100 ReleaseSessionOptions(SessionOptions);
    101 ReleaseCustomOpDomain(CustomOpDomain);
    118 ReleaseModelMetadata(ModelMetadata);
    122 ReleaseThreadingOptions(ThreadingOptions);
    132 ReleaseAllocator(Allocator);
    135 ReleaseIoBinding(IoBinding);
    157 ReleaseArenaCfg(ArenaCfg);
    174 ReleaseTensorRTProviderOptions(TensorRtOptions);
    208 ReleaseCUDAProviderOptions(CudaOptions);
    243 ReleaseDnnlProviderOptions(DnnlOptions);
    258 ReleaseROCMProviderOptions(RocmOptions);
}

// Functions that return a status, which becomes a `Result`.
fallible! {
    6 DisableTelemetryEvents(*const Env);
    7 CreateSession(*const Env, *const PathChar, *const SessionOptions, *mut *mut Session);
    8 CreateSessionFromArray(*const Env, *const c_void, usize, *const SessionOptions, *mut *mut Session);
    9 Run(*mut Session, *const RunOptions, *const *const c_char, *const *const Value, usize, *const *const c_char, usize, *mut *mut Value);
    10 CreateSessionOptions(*mut *mut SessionOptions);
    11 SetOptimizedModelFilePath(*mut SessionOptions, *const PathChar);
    17 DisableMemPattern(*mut SessionOptions);
    19 DisableCpuMemArena(*mut SessionOptions);
    23 SetSessionGraphOptimizationLevel(*mut SessionOptions, c_int);
    24 SetIntraOpNumThreads(*mut SessionOptions, c_int);
    26 CreateCustomOpDomain(*const c_char, *mut *mut CustomOpDomain);
    27 CustomOpDomain_Add(*mut CustomOpDomain, *const CustomOp);
    28 AddCustomOpDomain(*mut SessionOptions, *mut CustomOpDomain);
    30 SessionGetInputCount(*const Session, *mut usize);
    31 SessionGetOutputCount(*const Session, *mut usize);
    33 SessionGetInputTypeInfo(*const Session, usize, *mut *mut TypeInfo);
    34 SessionGetOutputTypeInfo(*const Session, usize, *mut *mut TypeInfo);
    36 SessionGetInputName(*const Session, usize, *mut Allocator, *mut *mut c_char);
    37 SessionGetOutputName(*const Session, usize, *mut Allocator, *mut *mut c_char);
    39 CreateRunOptions(*mut *mut RunOptions);
    46 RunOptionsSetTerminate(*mut RunOptions);
    48 CreateTensorAsOrtValue(*mut Allocator, *const i64, usize, c_int, *mut *mut Value);
    49 CreateTensorWithDataAsOrtValue(*const MemoryInfo, *mut c_void, usize, *const i64, usize, c_int, *mut *mut Value);
    51 GetTensorMutableData(*mut Value, *mut *mut c_void);
    55 CastTypeInfoToTensorInfo(*const TypeInfo, *mut *const TensorInfo);
    56 GetOnnxTypeFromTypeInfo(*const TypeInfo, *mut c_int);
    57 CreateTensorTypeAndShapeInfo(*mut *mut TensorInfo);
    58 SetTensorElementType(*mut TensorInfo, c_int);
    59 SetDimensions(*mut TensorInfo, *const i64, usize);
    60 GetTensorElementType(*const TensorInfo, *mut c_int);
    61 GetDimensionsCount(*const TensorInfo, *mut usize);
    62 GetDimensions(*const TensorInfo, *mut i64, usize);
    63 GetSymbolicDimensions(*const TensorInfo, *mut *const c_char, usize);
    65 GetTensorTypeAndShape(*const Value, *mut *mut TensorInfo);
    68 CreateMemoryInfo(*const c_char, c_int, c_int, c_int, *mut *mut MemoryInfo);
    75 AllocatorAlloc(*mut Allocator, usize, *mut *mut c_void);
    76 AllocatorFree(*mut Allocator, *mut c_void);
    78 GetAllocatorWithDefaultOptions(*mut *mut Allocator);
    80 GetValue(*const Value, c_int, *mut Allocator, *mut *mut Value);
    81 GetValueCount(*const Value, *mut usize);
    86 KernelInfoGetAttribute_int64(*const KernelInfo, *const c_char, *mut i64);
    90 KernelContext_GetInput(*const KernelContext, usize, *mut *const Value);
    91 KernelContext_GetOutput(*mut KernelContext, usize, *const i64, usize, *mut *mut Value);
    103 CastTypeInfoToMapTypeInfo(*const TypeInfo, *mut *const MapTypeInfo);
    104 CastTypeInfoToSequenceTypeInfo(*const TypeInfo, *mut *const SequenceTypeInfo);
    105 GetMapKeyType(*const MapTypeInfo, *mut c_int);
    106 GetMapValueType(*const MapTypeInfo, *mut *mut TypeInfo);
    107 GetSequenceElementType(*const SequenceTypeInfo, *mut *mut TypeInfo);
    111 SessionGetModelMetadata(*const Session, *mut *mut ModelMetadata);
    112 ModelMetadataGetProducerName(*const ModelMetadata, *mut Allocator, *mut *mut c_char);
    115 ModelMetadataGetDescription(*const ModelMetadata, *mut Allocator, *mut *mut c_char);
    116 ModelMetadataLookupCustomMetadataMap(*const ModelMetadata, *mut Allocator, *const c_char, *mut *mut c_char);
    117 ModelMetadataGetVersion(*const ModelMetadata, *mut i64);
    120 DisablePerSessionThreads(*mut SessionOptions);
    121 CreateThreadingOptions(*mut *mut ThreadingOptions);
    123 ModelMetadataGetCustomMetadataMapKeys(*const ModelMetadata, *mut Allocator, *mut *mut *mut c_char, *mut i64);
    125 GetAvailableProviders(*mut *mut *mut c_char, *mut c_int);
    126 ReleaseAvailableProviders(*mut *mut c_char, c_int);
    127 GetStringTensorElementLength(*const Value, usize, *mut usize);
    128 GetStringTensorElement(*const Value, usize, usize, *mut c_void);
    130 AddSessionConfigEntry(*mut SessionOptions, *const c_char, *const c_char);
    131 CreateAllocator(*const Session, *const MemoryInfo, *mut *mut Allocator);
    133 RunWithBinding(*mut Session, *const RunOptions, *const IoBinding);
    134 CreateIoBinding(*mut Session, *mut *mut IoBinding);
    136 BindInput(*mut IoBinding, *const c_char, *const Value);
    137 BindOutput(*mut IoBinding, *const c_char, *const Value);
    138 BindOutputToDevice(*mut IoBinding, *const c_char, *const MemoryInfo);
    140 GetBoundOutputValues(*const IoBinding, *mut Allocator, *mut *mut *mut Value, *mut usize);
    144 CreateAndRegisterAllocator(*mut Env, *const MemoryInfo, *const ArenaCfg);
    147 SetGlobalIntraOpNumThreads(*mut ThreadingOptions, c_int);
    148 SetGlobalInterOpNumThreads(*mut ThreadingOptions, c_int);
    151 CreateEnvWithCustomLoggerAndGlobalThreadPools(Logger, *mut c_void, c_int, *const c_char, *const ThreadingOptions, *mut *mut Env);
    153 SessionOptionsAppendExecutionProvider_ROCM(*mut SessionOptions, *const RocmOptions);
    156 CreateArenaCfg(usize, c_int, c_int, c_int, *mut *mut ArenaCfg);
    165 AddRunConfigEntry(*mut RunOptions, *const c_char, *const c_char);
    170 SessionOptionsAppendExecutionProvider_TensorRT_V2(*mut SessionOptions, *const TensorRtOptions);
    171 CreateTensorRTProviderOptions(*mut *mut TensorRtOptions);
    172 UpdateTensorRTProviderOptions(*mut TensorRtOptions, *const *const c_char, *const *const c_char, usize);
    177 UnregisterAllocator(*mut Env, *const MemoryInfo);
    199 SetGlobalCustomCreateThreadFn(*mut ThreadingOptions, StartThread);
    201 SetGlobalCustomJoinThreadFn(*mut ThreadingOptions, JoinThread);
    202 SynchronizeBoundInputs(*mut IoBinding);
    203 SynchronizeBoundOutputs(*mut IoBinding);
    204 SessionOptionsAppendExecutionProvider_CUDA_V2(*mut SessionOptions, *const CudaOptions);
    205 CreateCUDAProviderOptions(*mut *mut CudaOptions);
    206 UpdateCUDAProviderOptions(*mut CudaOptions, *const *const c_char, *const *const c_char, usize);
    216 SessionOptionsAppendExecutionProvider(*mut SessionOptions, *const c_char, *const *const c_char, *const *const c_char, usize);
    228 RegisterCustomOpsLibrary_V2(*mut SessionOptions, *const PathChar);
    239 SessionOptionsAppendExecutionProvider_Dnnl(*mut SessionOptions, *const DnnlOptions);
    240 CreateDnnlProviderOptions(*mut *mut DnnlOptions);
    241 UpdateDnnlProviderOptions(*mut DnnlOptions, *const *const c_char, *const *const c_char, usize);
    249 KernelInfoGetConstantInput_tensor(*const KernelInfo, usize, *mut c_int, *mut *const Value);
    252 GetResizedStringTensorElementBuffer(*mut Value, usize, usize, *mut *mut c_char);
    255 CreateROCMProviderOptions(*mut *mut RocmOptions);
    256 UpdateROCMProviderOptions(*mut RocmOptions, *const *const c_char, *const *const c_char, usize);
    268 ShapeInferContext_GetInputTypeShape(*const ShapeInferContext, usize, *mut *mut TensorInfo);
    270 ShapeInferContext_SetOutputTypeShape(*const ShapeInferContext, usize, *const TensorInfo);
    271 SetSymbolicDimensions(*mut TensorInfo, *mut *const c_char, usize);
    275 SessionOptionsAppendExecutionProvider_OpenVINO_V2(*mut SessionOptions, *const *const c_char, *const *const c_char, usize);
    276 SessionOptionsAppendExecutionProvider_VitisAI(*mut SessionOptions, *const *const c_char, *const *const c_char, usize);
    279 AddExternalInitializersFromFilesInMemory(*mut SessionOptions, *const *const PathChar, *const *mut c_char, *const usize, usize);
    301 RegisterExecutionProviderLibrary(*mut Env, *const c_char, *const PathChar);
    303 GetEpDevices(*const Env, *mut *const *const EpDevice, *mut usize);
    304 SessionOptionsAppendExecutionProvider_V2(*mut SessionOptions, *mut Env, *const *const EpDevice, usize, *const *const c_char, *const *const c_char, usize);
    407 Session_GetEpGraphAssignmentInfo(*const Session, *mut *const *const EpAssignedSubgraph, *mut usize);
    408 EpAssignedSubgraph_GetEpName(*const EpAssignedSubgraph, *mut *const c_char);
    409 EpAssignedSubgraph_GetNodes(*const EpAssignedSubgraph, *mut *const *const EpAssignedNode, *mut usize);
    414 GetTensorElementTypeAndShapeDataReference(*const Value, *mut c_int, *mut *const i64, *mut usize);
}

plain! {
    0 CreateStatus(c_int, *const c_char) -> *mut Fault;
    1 GetErrorCode(*const Fault) -> c_int;
    2 GetErrorMessage(*const Fault) -> *const c_char;
    93 ReleaseStatus(*mut Fault) -> ();
    312 EpDevice_EpName(*const EpDevice) -> *const c_char;
    374 EpDevice_MemoryInfo(*const EpDevice, c_int) -> *const MemoryInfo;
}
