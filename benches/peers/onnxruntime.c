/* The ops of `plugin/src/lib.rs` as a library of ONNX Runtime's own custom ops, with the quickest
 * calls that its C API has. ONNX Runtime checks the element types, and each kernel checks the shapes. */
#include <stdlib.h>

#include <onnxruntime_c_api.h>

#define TRY(call)                    \
  do {                               \
    OrtStatus *status = (call);      \
    if (status) return status;       \
  } while (0)

static const OrtApi *api;

typedef struct {
  const int64_t *shape;
  size_t rank;
  float *data;
} Tensor;

static inline OrtStatus *input(OrtKernelContext *context, size_t index, Tensor *tensor) {
  const OrtValue *value;
  ONNXTensorElementDataType type;
  TRY(api->KernelContext_GetInput(context, index, &value));
  TRY(api->GetTensorElementTypeAndShapeDataReference(value, &type, &tensor->shape, &tensor->rank));
  return api->GetTensorMutableData((OrtValue *)value, (void **)&tensor->data);
}

static inline OrtStatus *output(OrtKernelContext *context, const Tensor *like, float **data) {
  OrtValue *value;
  TRY(api->KernelContext_GetOutput(context, 0, like->shape, like->rank, &value));
  return api->GetTensorMutableData(value, (void **)data);
}

static OrtStatus *misfit(void) { return api->CreateStatus(ORT_INVALID_ARGUMENT, "a shape does not fit"); }

static OrtStatus *first(void *kernel, OrtKernelContext *context) {
  Tensor x;
  float *y;
  TRY(input(context, 0, &x));
  if (x.rank != 1) return misfit();
  TRY(output(context, &x, &y));
  if (x.shape[0]) y[0] = x.data[0] + 1;
  return NULL;
}

static OrtStatus *increment(void *kernel, OrtKernelContext *context) {
  Tensor x;
  float *y;
  TRY(input(context, 0, &x));
  if (x.rank != 1) return misfit();
  TRY(output(context, &x, &y));
  for (int64_t at = 0, count = x.shape[0]; at < count; at++) y[at] = x.data[at] + 1;
  return NULL;
}

static OrtStatus *norm(void *eps, OrtKernelContext *context) {
  Tensor x, weight, bias;
  float *y;
  TRY(input(context, 0, &x));
  TRY(input(context, 1, &weight));
  TRY(input(context, 2, &bias));
  if (x.rank == 0 || weight.rank != 1 || bias.rank != 1) return misfit();
  if (weight.shape[0] != x.shape[x.rank - 1] || bias.shape[0] != weight.shape[0]) return misfit();
  TRY(output(context, &x, &y));
  for (size_t axis = 0; axis < x.rank; axis++)
    if (x.shape[axis] == 0) return NULL;
  y[0] = x.data[0] * weight.data[0] + bias.data[0] + *(float *)eps;
  return NULL;
}

typedef struct {
  OrtCustomOp table;
  const char *name;
  size_t inputs;
} Op;

static OrtStatus *create(const OrtCustomOp *op, const OrtApi *_, const OrtKernelInfo *info, void **kernel) {
  *kernel = malloc(sizeof(float));
  return op->KernelComputeV2 == norm ? api->KernelInfoGetAttribute_float(info, "eps", *kernel) : NULL;
}

static const char *name(const OrtCustomOp *op) { return ((const Op *)op)->name; }
static const char *provider(const OrtCustomOp *op) { return NULL; }
static size_t inputs(const OrtCustomOp *op) { return ((const Op *)op)->inputs; }
static size_t outputs(const OrtCustomOp *op) { return 1; }
static ONNXTensorElementDataType type(const OrtCustomOp *op, size_t index) {
  return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}
static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp *op, size_t index) {
  return INPUT_OUTPUT_REQUIRED;
}
static OrtMemType memory(const OrtCustomOp *op, size_t index) { return OrtMemTypeDefault; }

#define OP(function, count)                                                                          \
  {{.version = ORT_API_VERSION, .GetName = name, .GetExecutionProviderType = provider,               \
    .GetInputTypeCount = inputs, .GetInputType = type, .GetInputCharacteristic = required,           \
    .GetInputMemoryType = memory, .GetOutputTypeCount = outputs, .GetOutputType = type,              \
    .GetOutputCharacteristic = required, .CreateKernelV2 = create, .KernelComputeV2 = function,      \
    .KernelDestroy = free}, #function, count}

static const Op ops[] = {OP(first, 1), OP(increment, 1), OP(norm, 3)};

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
  OrtCustomOpDomain *domain;
  api = base->GetApi(ORT_API_VERSION);
  TRY(api->CreateCustomOpDomain("bench", &domain));
  for (size_t index = 0; index < sizeof ops / sizeof *ops; index++)
    TRY(api->CustomOpDomain_Add(domain, &ops[index].table));
  return api->AddCustomOpDomain(options, domain);
}
