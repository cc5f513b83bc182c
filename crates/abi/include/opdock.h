/* The opdock plugin ABI, for C99 and C++. MIT OR Apache-2.0.
 *
 * Generated from the opdock-abi crate by `cargo xtask codegen`. Do not edit.
 *
 * A struct that starts with `size` may gain fields: set `size` to its sizeof, zero the fields that
 * you do not use, and read no field that lies beyond the `size` that the other side wrote.
 * Whoever allocates frees. No exception may leave a function that the host calls.
 */

#ifndef OPDOCK_H
#define OPDOCK_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Include dlpack.h first, and the tensor types are its own. Otherwise they have the same layout. */
#if defined(DLPACK_MAJOR_VERSION)
typedef DLDevice OpdockDLDevice;
typedef DLDataType OpdockDLDataType;
typedef DLTensor OpdockDLTensor;
typedef DLPackVersion OpdockDLPackVersion;
typedef struct DLManagedTensorVersioned OpdockDLManagedTensorVersioned;
#endif

/**
 * A bit of `OpdockBackend.flags`: `requirements`, `open`, `compile`, `release` and `close` must
 * not overlap each other.
 */
#define OPDOCK_BACKEND_SERIAL_BUILDS 1

/**
 * A bit of `OpdockBackend.flags`: no two calls of `run` may overlap, even on different graphs.
 * With both bits, no two calls of the functions that they name overlap.
 */
#define OPDOCK_BACKEND_SERIAL_RUNS 2

/**
 * A bit of `OpdockBackend.flags`: the host may give files in `OpdockProgram.paths`. Since ABI 1.1.
 */
#define OPDOCK_BACKEND_OPENS_FILES 4

/**
 * A value of `OpdockOutputUse.mode`: the output is returned. A backend takes an unknown mode for this.
 */
#define OPDOCK_OUTPUT_RETURN 0

/**
 * A value of `OpdockOutputUse.mode`: the output is not wanted, and may be left null.
 */
#define OPDOCK_OUTPUT_SKIP 1

/**
 * A value of `OpdockOutputUse.mode`: the output is best returned on the graph's device.
 */
#define OPDOCK_OUTPUT_KEEP 2

/**
 * A value of `OpdockOutputUse.mode`: the backend may write the output into `tensor` and leave it null.
 */
#define OPDOCK_OUTPUT_WRITE 3

/**
 * A bit of `OpdockDriver.flags`: the host may keep freed memory and use it again, ordering its uses
 * with events. It suits a driver whose allocations are slow, or whose frees wait. Since ABI 1.1.
 */
#define OPDOCK_DRIVER_POOLED 1

/**
 * The DLPack major version of these layouts.
 */
#define OPDOCK_DLPACK_MAJOR 1

/**
 * The DLPack minor version that opdock writes.
 */
#define OPDOCK_DLPACK_MINOR 1

/**
 * A managed tensor's flag: its data must not be written.
 */
#define OPDOCK_DL_READ_ONLY 1

/**
 * A managed tensor's flag: each element of less than 8 bits has a byte to itself. opdock refuses it.
 */
#define OPDOCK_DL_PADDED 4

/**
 * The type code of signed integers.
 */
#define OPDOCK_DL_INT 0

/**
 * The type code of unsigned integers.
 */
#define OPDOCK_DL_UINT 1

/**
 * The type code of IEEE floats.
 */
#define OPDOCK_DL_FLOAT 2

/**
 * The type code of `str`, which has 128 bits: each element is an `OpdockStr`.
 */
#define OPDOCK_DL_OPAQUE 3

/**
 * The type code of bfloat16.
 */
#define OPDOCK_DL_BFLOAT 4

/**
 * The type code of complex numbers. The width covers the real and then the imaginary part.
 */
#define OPDOCK_DL_COMPLEX 5

/**
 * The type code of booleans, one to a byte.
 */
#define OPDOCK_DL_BOOL 6

/**
 * The type code of `f8e4m3fn`.
 */
#define OPDOCK_DL_F8E4M3FN 10

/**
 * The type code of `f8e5m2`.
 */
#define OPDOCK_DL_F8E5M2 12

/**
 * The type code of `f8e8m0`.
 */
#define OPDOCK_DL_F8E8M0 14

/**
 * The type code of `f4e2m1`. As with `i4` and `u4`, a byte holds two, the first in its low bits.
 */
#define OPDOCK_DL_F4E2M1 17

/**
 * The device type of the kind `cpu`.
 */
#define OPDOCK_DL_CPU 1

/**
 * The device type of the kind `cuda`.
 */
#define OPDOCK_DL_CUDA 2

/**
 * The device type of the kind `opencl`.
 */
#define OPDOCK_DL_OPENCL 4

/**
 * The device type of the kind `hip`.
 */
#define OPDOCK_DL_ROCM 10

/**
 * The device type of every kind that DLPack has no code for.
 */
#define OPDOCK_DL_EXT_DEV 12

/**
 * A bit of `OpdockFileInfo.flags`: it is a folder, or a prefix that some names share.
 */
#define OPDOCK_FILE_FOLDER 1

/**
 * The ABI's major version. A host loads only plugins with the same one.
 */
#define OPDOCK_ABI_MAJOR 1

/**
 * The ABI's minor version. A host loads plugins whose manifest asks for this one or a lower one.
 */
#define OPDOCK_ABI_MINOR 1

/**
 * A bit of `OpdockInit.flags`: the host lets the plugin read opdock's environment variables.
 */
#define OPDOCK_INIT_USE_ENVIRONMENT 1

/**
 * A bit of `OpdockInit.flags`: the plugin is linked into the host, and shares its language runtime.
 */
#define OPDOCK_INIT_LINKED 2

/**
 * Stands for one registry of ops. It may be passed only to the host table that came with it.
 */
typedef struct OpdockContext OpdockContext;

/**
 * Stands for an op and what `prepare_op` or `hold_op` keeps with it. Many threads may call it at once.
 */
typedef struct OpdockPreparedOp OpdockPreparedOp;

/**
 * The result of a fallible function. A reader treats a code that it does not know as `FAILED`.
 */
typedef int32_t OpdockStatus;
/**
 * Success.
 */
#define OpdockStatus_OK 0
/**
 * A failure that no other code describes.
 */
#define OpdockStatus_FAILED 1
/**
 * The plugin caught a panic or an exception of its own.
 */
#define OpdockStatus_PANICKED 2
/**
 * The caller's input is wrong.
 */
#define OpdockStatus_INVALID_ARGUMENT 3
/**
 * The request is valid, but this implementation cannot serve it.
 */
#define OpdockStatus_UNSUPPORTED 4
/**
 * The named thing does not exist.
 */
#define OpdockStatus_NOT_FOUND 5
/**
 * An allocation failed.
 */
#define OpdockStatus_OUT_OF_MEMORY 6
/**
 * A driver or library that the plugin needs is absent.
 */
#define OpdockStatus_NOT_INSTALLED 7
/**
 * The driver is a stub for linking, and cannot run anything.
 */
#define OpdockStatus_STUB 8
/**
 * The driver or library is older than the plugin needs.
 */
#define OpdockStatus_TOO_OLD 9
/**
 * The driver works and has no devices.
 */
#define OpdockStatus_NO_DEVICES 10
/**
 * An environment variable hides every device.
 */
#define OpdockStatus_HIDDEN 11
/**
 * The state belongs to the process that this one was forked from.
 */
#define OpdockStatus_FORKED 12
/**
 * The thing to create exists.
 */
#define OpdockStatus_ALREADY_EXISTS 13
/**
 * Access was refused.
 */
#define OpdockStatus_PERMISSION_DENIED 14
/**
 * A deadline passed.
 */
#define OpdockStatus_TIMED_OUT 15
/**
 * Stored data is damaged, or is not what it should be.
 */
#define OpdockStatus_INVALID_DATA 16
/**
 * A file was wanted, and the name is a folder's.
 */
#define OpdockStatus_IS_A_FOLDER 17
/**
 * A folder was wanted, and the name is a file's.
 */
#define OpdockStatus_NOT_A_FOLDER 18
/**
 * The version of a file that was being read has been replaced or deleted.
 */
#define OpdockStatus_CHANGED 19
/**
 * No connection to a server could be made.
 */
#define OpdockStatus_UNREACHABLE 20
/**
 * A connection ended before its transfer did.
 */
#define OpdockStatus_DISCONNECTED 21
/**
 * The storage has no room left.
 */
#define OpdockStatus_STORAGE_FULL 22
/**
 * A rename would have to move a file between two stores, such as buckets.
 */
#define OpdockStatus_CROSSES_STORES 23

/**
 * How much a log message matters.
 */
typedef uint32_t OpdockLogLevel;
/**
 * Something failed.
 */
#define OpdockLogLevel_ERROR 1
/**
 * Something may be wrong.
 */
#define OpdockLogLevel_WARN 2
/**
 * A notable event.
 */
#define OpdockLogLevel_INFO 3
/**
 * Detail for finding a fault.
 */
#define OpdockLogLevel_DEBUG 4
/**
 * The finest detail.
 */
#define OpdockLogLevel_TRACE 5

/**
 * Borrowed UTF-8 text, which need not end in NUL.
 */
typedef struct OpdockStr {
  /**
   * The first byte. May be null when `len` is 0.
   */
  const char *ptr;
  /**
   * The length in bytes.
   */
  size_t len;
} OpdockStr;

#if !defined(DLPACK_MAJOR_VERSION)
/**
 * Where a tensor's data is.
 */
typedef struct OpdockDLDevice {
  /**
   * A code such as `OPDOCK_DL_CPU`.
   */
  int32_t device_type;
  /**
   * The ordinal among devices of that type.
   */
  int32_t device_id;
} OpdockDLDevice;
#endif

#if !defined(DLPACK_MAJOR_VERSION)
/**
 * The type of a tensor's elements.
 */
typedef struct OpdockDLDataType {
  /**
   * A code such as `OPDOCK_DL_FLOAT`.
   */
  uint8_t code;
  /**
   * The width of one lane.
   */
  uint8_t bits;
  /**
   * Always 1 in opdock.
   */
  uint16_t lanes;
} OpdockDLDataType;
#endif

#if !defined(DLPACK_MAJOR_VERSION)
/**
 * A borrowed tensor.
 */
typedef struct OpdockDLTensor {
  /**
   * An address, or on some devices an opaque handle.
   */
  void *data;
  /**
   * Where the data is.
   */
  OpdockDLDevice device;
  /**
   * The rank.
   */
  int32_t ndim;
  /**
   * The element type.
   */
  OpdockDLDataType dtype;
  /**
   * `ndim` sizes.
   */
  int64_t *shape;
  /**
   * `ndim` steps counted in elements, or null for row-major order without gaps.
   */
  int64_t *strides;
  /**
   * The distance from `data` to the first element.
   */
  uint64_t byte_offset;
} OpdockDLTensor;
#endif

/**
 * Which member of an `OpdockPayload` holds the value.
 */
typedef uint32_t OpdockValueType;
/**
 * None: the call left out an attribute that is declared with `?`. Since ABI 1.1.
 */
#define OpdockValueType_ABSENT 0
/**
 * `integer`.
 */
#define OpdockValueType_INT 1
/**
 * `real`.
 */
#define OpdockValueType_FLOAT 2
/**
 * `integer`, which is 0 or 1.
 */
#define OpdockValueType_BOOL 3
/**
 * `text`.
 */
#define OpdockValueType_STRING 4
/**
 * `list`, of `int64_t`.
 */
#define OpdockValueType_INTS 5
/**
 * `list`, of `double`.
 */
#define OpdockValueType_FLOATS 6
/**
 * `list`, of `uint8_t` that are 0 or 1.
 */
#define OpdockValueType_BOOLS 7
/**
 * `list`, of `OpdockStr`.
 */
#define OpdockValueType_STRINGS 8
/**
 * `list`, of `uint8_t`. Since ABI 1.1.
 */
#define OpdockValueType_BYTES 9

/**
 * A borrowed array.
 */
typedef struct OpdockList {
  /**
   * The first item. May be null when `count` is 0.
   */
  const void *items;
  /**
   * How many items there are.
   */
  size_t count;
} OpdockList;

/**
 * The content of an `OpdockValue`.
 */
typedef union OpdockPayload {
  /**
   * An `int` or a `bool`.
   */
  int64_t integer;
  /**
   * A `float`.
   */
  double real;
  /**
   * A `string`.
   */
  struct OpdockStr text;
  /**
   * Any list.
   */
  struct OpdockList list;
} OpdockPayload;

/**
 * The value of an attribute.
 */
typedef struct OpdockValue {
  /**
   * Which member of `value` is set.
   */
  OpdockValueType tag;
  /**
   * The content.
   */
  union OpdockPayload value;
} OpdockValue;

/**
 * The arguments of one call, which the host has checked against the op's signature.
 *
 * Every tensor has the declared element type and shape, and is aligned. It is on the call's device,
 * unless it is declared `host` or `host?`. `shape` is never null, even at rank 0. `strides` is null
 * exactly when the tensor is in row-major order without gaps, as all are that are not `strided`.
 * Nothing that the kernel writes overlaps another argument, though strided rows may interleave.
 * On `cpu`, `cuda` and `hip`, `byte_offset` is 0. On `cpu`, `data` is not null, and outputs that
 * are not in `writes_all` are initialised, to values that the kernel must not rely on. There each
 * `bool` is 0 or 1, and a call that writes any other value fails.
 *
 * Only `prepare` may read the elements of a `const` input. Elsewhere its `data` may be null.
 * A list arrives as a tensor of rank 1 on the CPU, whose elements are `const OpdockDLTensor *`.
 */
typedef struct OpdockCall {
  /**
   * `sizeof(OpdockCall)`.
   */
  size_t size;
  /**
   * The inputs and then the outputs, in the signature's order. An optional one that is absent is
   * null. So is an output of `str`, and one with a `?` in its shape that `check` gave no shape:
   * `run` asks the host for those. In `check`, every output that the caller did not supply is null.
   */
  const OpdockDLTensor *const *tensors;
  /**
   * The length of `tensors`.
   */
  size_t tensor_count;
  /**
   * Every attribute in the signature's order, with defaults filled in.
   */
  const struct OpdockValue *attrs;
  /**
   * The length of `attrs`.
   */
  size_t attr_count;
  /**
   * Which device of the kernel's kind to use. A driver without memory need not have opened or
   * even listed it, so check it before using it as an index. Since ABI 1.1, the host has made it
   * the thread's current device, on a kind that has such a thing.
   */
  uint32_t ordinal;
  /**
   * The stream to queue work on, as that kind of device represents it. Since ABI 1.1 it is null
   * only where null is a stream, as on `cuda` and `hip`.
   */
  void *stream;
  /**
   * The kernel's `data`.
   */
  const void *data;
  /**
   * The host that makes this call, which need not be the one that first called `init`.
   */
  const struct OpdockHost *host;
  /**
   * For `host->find_op` and `host->call_op`.
   */
  const struct OpdockContext *context;
  /**
   * For the host's use.
   */
  void *frame;
  /**
   * The value of each letter, in the order in which they first appear in the signature, leaving
   * out those that are attributes. One that no argument gave is negative. Since ABI 1.1.
   */
  const int64_t *sizes;
  /**
   * What `prepare` stored, or null. Since ABI 1.1.
   */
  void *state;
  /**
   * Bit `i` is clear if output `i` is optional and the caller does not want it. Since ABI 1.1.
   */
  uint64_t wanted;
} OpdockCall;

/**
 * Receives text, such as an error message. The caller owns it, and it is valid until the function
 * that received it returns. One thread at a time may write.
 */
typedef struct OpdockSink {
  /**
   * Passed to `write`.
   */
  void *context;
  /**
   * Appends a copy of `text`. When it is null, the caller does not want the text.
   */
  void (*write)(void *context, struct OpdockStr text);
} OpdockSink;

/**
 * An attribute given by name.
 */
typedef struct OpdockAttr {
  /**
   * Its name in the op's signature.
   */
  struct OpdockStr name;
  /**
   * Its value.
   */
  struct OpdockValue value;
} OpdockAttr;

#if !defined(DLPACK_MAJOR_VERSION)
/**
 * The DLPack version that a managed tensor follows.
 */
typedef struct OpdockDLPackVersion {
  /**
   * Changes when the layout does.
   */
  uint32_t major;
  /**
   * Changes when codes are added.
   */
  uint32_t minor;
} OpdockDLPackVersion;
#endif

#if !defined(DLPACK_MAJOR_VERSION)
/**
 * A tensor that its receiver owns, and releases by calling `deleter` once, from any thread.
 */
typedef struct OpdockDLManagedTensorVersioned {
  /**
   * Under another major version, only `deleter` may be used.
   */
  OpdockDLPackVersion version;
  /**
   * For the producer's use.
   */
  void *manager_ctx;
  /**
   * Releases the data and this struct.
   */
  void (*deleter)(struct OpdockDLManagedTensorVersioned *tensor);
  /**
   * Bits such as `OPDOCK_DL_READ_ONLY`.
   */
  uint64_t flags;
  /**
   * The tensor.
   */
  OpdockDLTensor dl_tensor;
} OpdockDLManagedTensorVersioned;
#endif

/**
 * A plugin's request to call an op.
 */
typedef struct OpdockOpRequest {
  /**
   * `sizeof(OpdockOpRequest)`.
   */
  size_t size;
  /**
   * The op's name.
   */
  struct OpdockStr op;
  /**
   * The kind of device that the inputs are on.
   */
  struct OpdockStr device;
  /**
   * Which device of that kind.
   */
  uint32_t ordinal;
  /**
   * The stream to queue work on, or null for the device's default one.
   */
  void *stream;
  /**
   * The inputs in order, null where an optional one is absent. The host only reads them.
   */
  const OpdockDLTensor *const *inputs;
  /**
   * The length of `inputs`.
   */
  size_t input_count;
  /**
   * Attributes, in any order.
   */
  const struct OpdockAttr *attrs;
  /**
   * The length of `attrs`.
   */
  size_t attr_count;
  /**
   * On success, receives the outputs. The plugin calls the deleter of each.
   */
  OpdockDLManagedTensorVersioned **outputs;
  /**
   * The length of `outputs`: the op's required outputs, and as many optional ones as are wanted.
   */
  size_t output_count;
  /**
   * Null, or what `prepare_op` stored for this op. Then `inputs` and `attrs` leave out what is
   * `const`. Since ABI 1.1.
   */
  const struct OpdockPreparedOp *prepared;
} OpdockOpRequest;

/**
 * A kernel's request for an output that its call does not have yet. Since ABI 1.1.
 */
typedef struct OpdockOutput {
  /**
   * `sizeof(OpdockOutput)`.
   */
  size_t size;
  /**
   * Which output, counting outputs only.
   */
  size_t index;
  /**
   * Which tensor of it if it is a list, and otherwise 0.
   */
  size_t item;
  /**
   * Its whole shape.
   */
  const int64_t *shape;
  /**
   * The length of `shape`.
   */
  size_t rank;
  /**
   * For an output of `str`, its elements, which the host copies. Otherwise null.
   */
  const struct OpdockStr *strings;
} OpdockOutput;

/**
 * Sets the `data` of the contiguous `output`, and nothing else, to aligned memory of its size. That
 * need not be initialised, and nothing else may use it until the op returns. `index` counts outputs only.
 */
typedef OpdockStatus (*OpdockLend)(void *data,
                                   size_t index,
                                   OpdockDLTensor *output,
                                   struct OpdockSink error);

/**
 * The host's functions. The table is valid for the life of the process, from any thread.
 */
typedef struct OpdockHost {
  /**
   * `sizeof(OpdockHost)`.
   */
  size_t size;
  /**
   * The major version of the host's ABI.
   */
  uint32_t abi_major;
  /**
   * The minor version of the host's ABI.
   */
  uint32_t abi_minor;
  /**
   * Records a message in the host's log. `target` says where it comes from.
   */
  void (*log)(OpdockLogLevel level, struct OpdockStr target, struct OpdockStr message);
  /**
   * Whether `log` would keep a message of this level: 0 or 1.
   */
  uint32_t (*log_enabled)(OpdockLogLevel level);
  /**
   * Allocates an output that has a `?` in its shape, and stores it in `*output`. A kernel that
   * succeeds has called this exactly once for each such output, from one thread at a time.
   * `index` counts outputs only. The host owns the tensor.
   */
  OpdockStatus (*allocate_output)(const struct OpdockCall *call,
                                  size_t index,
                                  const int64_t *shape,
                                  size_t rank,
                                  const OpdockDLTensor **output,
                                  struct OpdockSink error);
  /**
   * Writes the signature of the op's kernel for a kind of device to `signature`, and loads the
   * plugin that has the kernel. Returns `NOT_FOUND` when there is no such op, and `UNSUPPORTED`
   * when it has no kernel for that kind.
   */
  OpdockStatus (*find_op)(const struct OpdockContext *context,
                          struct OpdockStr op,
                          struct OpdockStr device,
                          struct OpdockSink signature,
                          struct OpdockSink error);
  /**
   * Calls an op of the host's registry, with all of its checks.
   */
  OpdockStatus (*call_op)(const struct OpdockContext *context,
                          const struct OpdockOpRequest *request,
                          struct OpdockSink error);
  /**
   * In `run`, it is `allocate_output` that also serves lists and `str`. In `check`, it only records
   * the shape and stores null, and `run` then finds the output among its tensors. `output` may be
   * null. Since ABI 1.1.
   */
  OpdockStatus (*request_output)(const struct OpdockCall *call,
                                 const struct OpdockOutput *request,
                                 const OpdockDLTensor **output,
                                 struct OpdockSink error);
  /**
   * Calls `task` on ranges `[begin, end)` that cover `[0, count)` once, on the host's threads and
   * on this one, and returns when all have returned. Each range but the last has at least `grain`
   * items. A task may call this again. Since ABI 1.1.
   */
  void (*parallel_for)(const struct OpdockContext *context,
                       size_t count,
                       size_t grain,
                       void (*task)(void *data, size_t begin, size_t end),
                       void *data);
  /**
   * The most tasks that one `parallel_for` runs at once: at least 1. Since ABI 1.1.
   */
  size_t (*thread_count)(const struct OpdockContext *context);
  /**
   * Prepares an op for many calls, and stores the result in `*prepared`. The request has only the
   * op's `const` inputs and attributes, and no outputs. Since ABI 1.1.
   */
  OpdockStatus (*prepare_op)(const struct OpdockContext *context,
                             const struct OpdockOpRequest *request,
                             struct OpdockPreparedOp **prepared,
                             struct OpdockSink error);
  /**
   * Frees what `prepare_op` or `hold_op` stored, once no call uses it. Since ABI 1.1.
   */
  void (*release_op)(struct OpdockPreparedOp *prepared);
  /**
   * Stores in `*held` what many calls have in common, for `run_op`: the request's op or `prepared`,
   * its device, its `output_count` and a copy of its attributes. Since ABI 1.1.
   */
  OpdockStatus (*hold_op)(const struct OpdockContext *context,
                          const struct OpdockOpRequest *request,
                          struct OpdockPreparedOp **held,
                          struct OpdockSink error);
  /**
   * `call_op` for what `hold_op` stored, with the other fields of a request. It looks up no op.
   *
   * Unless `lend` is null, it may be asked for the memory of each output on the CPU that has no `?`
   * and is not of `str`, after the signature's checks. That output's entry in `outputs` is then
   * null. It is not asked if the kernel has a `check` or the call a stream, so test each entry.
   * Since ABI 1.1.
   */
  OpdockStatus (*run_op)(const struct OpdockPreparedOp *held,
                         void *stream,
                         const OpdockDLTensor *const *inputs,
                         size_t input_count,
                         OpdockDLManagedTensorVersioned **outputs,
                         OpdockLend lend,
                         void *data,
                         struct OpdockSink error);
} OpdockHost;

/**
 * A named setting.
 */
typedef struct OpdockOption {
  /**
   * The name.
   */
  struct OpdockStr key;
  /**
   * The value.
   */
  struct OpdockStr value;
} OpdockOption;

/**
 * The arguments of a plugin's `init`.
 */
typedef struct OpdockInit {
  /**
   * `sizeof(OpdockInit)`.
   */
  size_t size;
  /**
   * The host's functions. The plugin may keep this pointer.
   */
  const struct OpdockHost *host;
  /**
   * The settings that the host's user gave for this plugin.
   */
  const struct OpdockOption *options;
  /**
   * The length of `options`.
   */
  size_t option_count;
  /**
   * Bits such as `OPDOCK_INIT_USE_ENVIRONMENT`.
   */
  uint64_t flags;
  /**
   * How many threads the host's user allows for one pool, or 0 for the plugin's own choice.
   * This and the fields after it are from ABI 1.1.
   */
  uint64_t threads;
  /**
   * The program in which the host tries a library before it loads it, or empty if it does not.
   * A plugin that loads libraries with `opdock-dynlib` uses it for their trials too.
   */
  struct OpdockStr trial_program;
  /**
   * The deadline of such a trial, in milliseconds.
   */
  uint64_t trial_timeout;
} OpdockInit;

/**
 * A constant array of tables of one type. In C, `OPDOCK_TABLES(array)` makes one.
 */
typedef struct OpdockTables {
  /**
   * The first table. May be null when `count` is 0.
   */
  const void *first;
  /**
   * How many tables there are.
   */
  size_t count;
  /**
   * The distance between two tables, in bytes.
   */
  size_t stride;
} OpdockTables;

/**
 * Everything that a plugin provides. It and all that it points at last as long as the process.
 */
typedef struct OpdockPlugin {
  /**
   * `sizeof(OpdockPlugin)`.
   */
  size_t size;
  /**
   * `OPDOCK_ABI_MAJOR`.
   */
  uint32_t abi_major;
  /**
   * `OPDOCK_ABI_MINOR`.
   */
  uint32_t abi_minor;
  /**
   * The manifest: the text in the library's `.opdock` section.
   */
  const char *manifest;
  /**
   * Optional. A host calls it before any other function, and may call it again after a failure.
   * Each further host in the process calls it too, possibly at the same time.
   */
  OpdockStatus (*init)(const struct OpdockInit *init, struct OpdockSink error);
  /**
   * An `OpdockKernel` for each op and device in the manifest.
   */
  struct OpdockTables kernels;
  /**
   * A table for each kind of device in the manifest.
   */
  struct OpdockTables devices;
  /**
   * A table for each backend in the manifest.
   */
  struct OpdockTables backends;
  /**
   * A table for each filesystem in the manifest.
   */
  struct OpdockTables filesystems;
} OpdockPlugin;

/**
 * The type of a plugin's one exported function.
 *
 * Its name is `opdock_plugin_` and the plugin's name, with `_` for each `-`, so that several
 * plugins can be linked into one program. It only returns the address of a constant.
 */
typedef const struct OpdockPlugin *(*OpdockEntry)(void);

/**
 * The implementation of one op on one kind of device. The manifest gives its signature.
 */
typedef struct OpdockKernel {
  /**
   * `sizeof(OpdockKernel)`.
   */
  size_t size;
  /**
   * The op's name, such as `demo::scale_rows`.
   */
  const char *op;
  /**
   * The kind of device, such as `cpu`.
   */
  const char *device;
  /**
   * Runs the op. Many threads may call it at once. On a device with streams it may return once
   * the work is queued on `call->stream`.
   */
  OpdockStatus (*run)(const struct OpdockCall *call, struct OpdockSink error);
  /**
   * Passed to each of these functions as `call->data`.
   */
  const void *data;
  /**
   * Bit `i` says that a `run` which succeeds has written every byte of output `i`, and reads
   * none before it writes it. The host then need not zero that output. Since ABI 1.1.
   */
  uint64_t writes_all;
  /**
   * Optional. Runs before each `run`, and before any output is allocated. It makes the checks
   * that the signature cannot, and may give shapes to outputs with a `?`: see
   * `OpdockHost.request_output`. It writes no tensor. Since ABI 1.1.
   */
  OpdockStatus (*check)(const struct OpdockCall *call, struct OpdockSink error);
  /**
   * Makes the state that `check` and `run` get as `call->state`, and stores it in `*state`.
   * `call` has only the `const` inputs and attributes. Any number of calls may then use the state
   * at once. It is required if the signature has a `const` input. Since ABI 1.1.
   */
  OpdockStatus (*prepare)(const struct OpdockCall *call, void **state, struct OpdockSink error);
  /**
   * Optional. Frees what a successful `prepare` stored, on any thread, once no call uses it.
   * Work that a call has queued on a stream may still be running. Since ABI 1.1.
   */
  void (*release)(void *state);
} OpdockKernel;

/**
 * What a driver says about one device. Leave empty or zero what is not known.
 */
typedef struct OpdockDeviceInfo {
  /**
   * `sizeof(OpdockDeviceInfo)`.
   */
  size_t size;
  /**
   * The product's name.
   */
  struct OpdockStr name;
  /**
   * The architecture that kernels are compiled for, such as `sm_90`.
   */
  struct OpdockStr architecture;
  /**
   * The software that drives it, with its version and file.
   */
  struct OpdockStr driver;
  /**
   * The size of its memory in bytes.
   */
  uint64_t memory;
} OpdockDeviceInfo;

/**
 * Receives a driver's devices. It is valid until `start` returns, for one thread at a time.
 */
typedef struct OpdockDeviceList {
  /**
   * Passed to `add`.
   */
  void *context;
  /**
   * Appends a copy of `info`. The host always sets it.
   */
  void (*add)(void *context, const struct OpdockDeviceInfo *info);
} OpdockDeviceList;

/**
 * Receives the facts behind a status that says why a driver or a device is unavailable.
 *
 * `NOT_INSTALLED` and `FAILED` need only the function's `error`. `NO_DEVICES` and `FORKED` need nothing.
 */
typedef struct OpdockReason {
  /**
   * `sizeof(OpdockReason)`.
   */
  size_t size;
  /**
   * With `STUB`: the stub's file.
   */
  struct OpdockSink path;
  /**
   * With `TOO_OLD`: what is there, with its version.
   */
  struct OpdockSink found;
  /**
   * With `TOO_OLD`: the oldest version that works.
   */
  struct OpdockSink needed;
  /**
   * With `HIDDEN`: the environment variable.
   */
  struct OpdockSink variable;
  /**
   * With `HIDDEN`: its value.
   */
  struct OpdockSink value;
} OpdockReason;

/**
 * A position in a device's memory.
 */
typedef struct OpdockPlace {
  /**
   * What `allocate` gave, or a foreign handle of the same device. On `cuda` and `hip`, any
   * address in device memory.
   */
  void *memory;
  /**
   * The distance from `memory`, in bytes.
   */
  size_t offset;
} OpdockPlace;

/**
 * A driver's function of one handle, such as a stream or an event.
 */
typedef OpdockStatus (*OpdockHandleFunction)(void *device, void *handle, struct OpdockSink error);

/**
 * The driver of one kind of device: an entry of `OpdockPlugin.devices`.
 *
 * Only `start` is required. A device with memory has all of `allocate`, `deallocate`, `upload`,
 * `download` and `copy`. One that queues work also has `synchronize`; with that alone, every
 * stream is the default one. `create_stream` needs `destroy_stream`, and `record_event` needs
 * `synchronize_event` and `destroy_event`. The four functions of pinned memory go together. For the
 * kind `cpu`, only `start` is called.
 *
 * Memory, streams and events are handles, which need not be addresses and are never null. The null
 * stream is the device's default one. Several hosts may open one ordinal, and each of those
 * `device`s must accept the memory and streams of the others. So must those of any other driver
 * of this kind in the process, as a tensor names its device by kind and ordinal alone.
 *
 * Any thread may call any function, at the same time as others. The host checks bounds, passes no
 * size of zero, and calls nothing in a forked child whose parent had started the driver. It may
 * call while the process exits, from a thread that is still running.
 */
typedef struct OpdockDriver {
  /**
   * `sizeof(OpdockDriver)`.
   */
  size_t size;
  /**
   * The kind of device, such as `cuda`.
   */
  const char *kind;
  /**
   * Passed to `start` and `open`.
   */
  const void *data;
  /**
   * Starts the driver, and passes each of its devices to `list`, in the order of their ordinals.
   * It may be called again. When it fails, its status and `reason` say why.
   */
  OpdockStatus (*start)(const void *data,
                        struct OpdockDeviceList list,
                        const struct OpdockReason *reason,
                        struct OpdockSink error);
  /**
   * Initialises a listed device, and stores what the other functions get as `device`. Without
   * it, they get null.
   */
  OpdockStatus (*open)(const void *data,
                       uint32_t ordinal,
                       void **device,
                       const struct OpdockReason *reason,
                       struct OpdockSink error);
  /**
   * Ends one `open`, after its memory, streams and events are gone. It may never be called.
   */
  void (*close)(void *device);
  /**
   * Allocates memory that is aligned for any element type, or returns `OUT_OF_MEMORY`.
   */
  OpdockStatus (*allocate)(void *device, size_t size, void **memory, struct OpdockSink error);
  /**
   * Frees memory, but not before all work queued so far, on any stream, has finished with it.
   */
  OpdockStatus (*deallocate)(void *device, void *memory, size_t size, struct OpdockSink error);
  /**
   * Copies from the host after the work on `stream`. Returns, even when it fails, only once it
   * has finished with `from`.
   */
  OpdockStatus (*upload)(void *device,
                         void *stream,
                         struct OpdockPlace to,
                         const void *from,
                         size_t size,
                         struct OpdockSink error);
  /**
   * Copies to initialised host memory after the work on `stream`. Returns, even when it fails,
   * only once it has finished with `to`.
   */
  OpdockStatus (*download)(void *device,
                           void *stream,
                           void *to,
                           struct OpdockPlace from,
                           size_t size,
                           struct OpdockSink error);
  /**
   * Queues a copy between two ranges of the device's memory, which do not overlap.
   */
  OpdockStatus (*copy)(void *device,
                       void *stream,
                       struct OpdockPlace to,
                       struct OpdockPlace from,
                       size_t size,
                       struct OpdockSink error);
  /**
   * Stores how many bytes are free, and how many there are. It may return `UNSUPPORTED`.
   */
  OpdockStatus (*memory_usage)(void *device,
                               uint64_t *free_bytes,
                               uint64_t *total_bytes,
                               struct OpdockSink error);
  /**
   * Waits for all work queued so far, on every stream.
   */
  OpdockStatus (*synchronize)(void *device, struct OpdockSink error);
  /**
   * Makes a stream. It may store null, to share the default one.
   */
  OpdockStatus (*create_stream)(void *device, void **stream, struct OpdockSink error);
  /**
   * Destroys a stream. Its queued work still runs.
   */
  OpdockHandleFunction destroy_stream;
  /**
   * Waits for the work queued so far on a stream.
   */
  OpdockHandleFunction synchronize_stream;
  /**
   * Makes an event that happens when the work queued so far on `stream` has finished. It may
   * store null, to say that this has happened already.
   */
  OpdockStatus (*record_event)(void *device, void *stream, void **event, struct OpdockSink error);
  /**
   * Makes the work that is queued on `stream` from now on wait for `event`.
   */
  OpdockStatus (*wait_event)(void *device, void *stream, void *event, struct OpdockSink error);
  /**
   * Stores 1 if `event` has happened, and 0 if not.
   */
  OpdockStatus (*query_event)(void *device, void *event, uint32_t *done, struct OpdockSink error);
  /**
   * Waits for an event.
   */
  OpdockHandleFunction synchronize_event;
  /**
   * Destroys an event, whether or not it has happened.
   */
  OpdockHandleFunction destroy_event;
  /**
   * The handle that kernels get for the default stream, on a kind whose own functions take no
   * null one. Every function here accepts it, until `close`. Since ABI 1.1.
   */
  void *(*default_stream)(void *device);
  /**
   * Makes the device current on this thread, calls `work(data)` once, and restores what was
   * current. It fails only if it does not call `work`. The host runs every function of a kernel
   * this way, and `work` may call any function here. Since ABI 1.1.
   */
  OpdockStatus (*with_current)(void *device,
                               void (*work)(void *data),
                               void *data,
                               struct OpdockSink error);
  /**
   * `OPDOCK_DRIVER_` bits. Since ABI 1.1.
   */
  uint64_t flags;
  /**
   * Stores 1 if work on `stream` is being recorded into a graph instead of run, and 0 if not.
   * Since ABI 1.1.
   */
  OpdockStatus (*is_capturing)(void *device,
                               void *stream,
                               uint32_t *capturing,
                               struct OpdockSink error);
  /**
   * Allocates host memory that the device can copy to and from while the host goes on, aligned for
   * any element type. It may store null, to say that there is no such memory. Since ABI 1.1.
   */
  OpdockStatus (*allocate_pinned)(void *device, size_t size, void **memory, struct OpdockSink error);
  /**
   * Frees pinned memory, but not before all work queued so far has finished with it. Since ABI 1.1.
   */
  OpdockHandleFunction deallocate_pinned;
  /**
   * Queues a copy from pinned memory. Since ABI 1.1.
   */
  OpdockStatus (*queue_upload)(void *device,
                               void *stream,
                               struct OpdockPlace to,
                               const void *from,
                               size_t size,
                               struct OpdockSink error);
  /**
   * Queues a copy to pinned memory. Since ABI 1.1.
   */
  OpdockStatus (*queue_download)(void *device,
                                 void *stream,
                                 void *to,
                                 struct OpdockPlace from,
                                 size_t size,
                                 struct OpdockSink error);
} OpdockDriver;

/**
 * A tensor that the caller supplies for a name in the program.
 */
typedef struct OpdockWeight {
  /**
   * Its name.
   */
  struct OpdockStr name;
  /**
   * On the CPU, in row-major order without gaps, and perhaps not aligned.
   */
  const OpdockDLTensor *tensor;
} OpdockWeight;

/**
 * The content of a file that a program names.
 */
typedef struct OpdockProgramFile {
  /**
   * Its name, as the program gives it.
   */
  struct OpdockStr name;
  /**
   * All of it, with no particular alignment.
   */
  const uint8_t *bytes;
  /**
   * The length of `bytes`.
   */
  size_t byte_count;
} OpdockProgramFile;

/**
 * Everything that is compiled into a graph.
 */
typedef struct OpdockProgram {
  /**
   * `sizeof(OpdockProgram)`.
   */
  size_t size;
  /**
   * One of the formats in the backend's manifest.
   */
  struct OpdockStr format;
  /**
   * The program, with no particular alignment.
   */
  const uint8_t *bytes;
  /**
   * The length of `bytes`.
   */
  size_t byte_count;
  /**
   * The caller's weights.
   */
  const struct OpdockWeight *weights;
  /**
   * The length of `weights`.
   */
  size_t weight_count;
  /**
   * The files that `requirements` asked for. A backend opens no file by a program's name for it.
   */
  const struct OpdockProgramFile *files;
  /**
   * The length of `files`.
   */
  size_t file_count;
  /**
   * The caller's settings. A backend refuses one that it does not know.
   */
  const struct OpdockOption *options;
  /**
   * The length of `options`.
   */
  size_t option_count;
  /**
   * With `OPDOCK_BACKEND_OPENS_FILES`, the files that are not in `files`. Each key is a name that
   * `requirements` asked for, and its value the absolute path to open. Since ABI 1.1.
   */
  const struct OpdockOption *paths;
  /**
   * The length of `paths`.
   */
  size_t path_count;
  /**
   * The only outputs that runs will want, if there are any. The backend may leave out the others,
   * and ignores a name that it lacks. Since ABI 1.1.
   */
  const struct OpdockStr *outputs;
  /**
   * The length of `outputs`.
   */
  size_t output_count;
} OpdockProgram;

/**
 * Receives what a program refers to. Every function of the host's ABI version is set, and copies
 * its arguments. One thread at a time may call them.
 */
typedef struct OpdockRequirements {
  /**
   * `sizeof(OpdockRequirements)`.
   */
  size_t size;
  /**
   * Passed to each function.
   */
  void *context;
  /**
   * Asks for a file, by its path relative to the program's folder.
   */
  void (*file)(void *context, struct OpdockStr name);
  /**
   * Names an op that the backend may ask the host for.
   */
  void (*op)(void *context, struct OpdockStr name);
  /**
   * Names the kind of device that the program's options call for. Since ABI 1.1.
   */
  void (*device)(void *context, struct OpdockStr kind);
} OpdockRequirements;

/**
 * Where an engine's graph will run, and how it reaches the host's ops.
 */
typedef struct OpdockTarget {
  /**
   * `sizeof(OpdockTarget)`.
   */
  size_t size;
  /**
   * The kind of device, such as `cuda`.
   */
  struct OpdockStr device;
  /**
   * Which device of that kind.
   */
  uint32_t ordinal;
  /**
   * The host that opens the engine. The plugin may keep this pointer.
   */
  const struct OpdockHost *host;
  /**
   * For `host->find_op` and `host->call_op`, from any thread, until `close` returns.
   */
  const struct OpdockContext *context;
  /**
   * The paths that `load_library` has accepted from this host, in order. Since ABI 1.1.
   */
  const struct OpdockStr *libraries;
  /**
   * The length of `libraries`.
   */
  size_t library_count;
} OpdockTarget;

/**
 * A graph's input, output or weight.
 */
typedef struct OpdockTensorInfo {
  /**
   * `sizeof(OpdockTensorInfo)`.
   */
  size_t size;
  /**
   * Its name.
   */
  struct OpdockStr name;
  /**
   * Its element type.
   */
  OpdockDLDataType dtype;
  /**
   * The number of dimensions, or -1 if that may vary.
   */
  int32_t rank;
  /**
   * `rank` sizes, each -1 if it may vary.
   */
  const int64_t *shape;
  /**
   * Null, or `rank` labels for the sizes that may vary, each empty if it has none.
   */
  const struct OpdockStr *labels;
} OpdockTensorInfo;

/**
 * Receives the description of a compiled graph. Every function of the host's ABI version is set,
 * and copies its arguments. One thread at a time may call them.
 */
typedef struct OpdockGraphReport {
  /**
   * `sizeof(OpdockGraphReport)`.
   */
  size_t size;
  /**
   * Passed to each function.
   */
  void *context;
  /**
   * Declares the next input.
   */
  void (*input)(void *context, const struct OpdockTensorInfo *info);
  /**
   * Declares the next output.
   */
  void (*output)(void *context, const struct OpdockTensorInfo *info);
  /**
   * Describes a weight that came with the program's bytes or files.
   */
  void (*weight)(void *context, const struct OpdockTensorInfo *info);
  /**
   * Says about how many bytes the graph keeps. Otherwise the host uses the program's size.
   */
  void (*memory)(void *context, uint64_t bytes);
  /**
   * Declares the next output, which is any number of such tensors. Since ABI 1.1.
   */
  void (*sequence)(void *context, const struct OpdockTensorInfo *info);
  /**
   * Gives one thing that the program says about itself. Since ABI 1.1.
   */
  void (*metadata)(void *context, struct OpdockStr key, struct OpdockStr value);
  /**
   * Says how many nodes a provider runs. Without a call, that is unknown. Since ABI 1.1.
   */
  void (*placement)(void *context, struct OpdockStr provider, uint64_t nodes);
} OpdockGraphReport;

/**
 * What a run's caller wants done with one output. A backend may ignore it and return the output.
 */
typedef struct OpdockOutputUse {
  /**
   * A value such as `OPDOCK_OUTPUT_SKIP`.
   */
  uint64_t mode;
  /**
   * For `OPDOCK_OUTPUT_WRITE`, a tensor that is laid out as an input is, has the output's element
   * type, and shares its memory with nothing else. The backend checks its shape.
   */
  const OpdockDLTensor *tensor;
} OpdockOutputUse;

/**
 * The arguments of one run, which the host has checked against the graph's declared inputs.
 */
typedef struct OpdockRun {
  /**
   * `sizeof(OpdockRun)`.
   */
  size_t size;
  /**
   * The inputs in order, to be read only. Each is in row-major order without gaps, and is on
   * the CPU (aligned, with a `byte_offset` of 0) or on the graph's device. The caller has
   * waited for the work that writes them.
   */
  const OpdockDLTensor *const *inputs;
  /**
   * The length of `inputs`.
   */
  size_t input_count;
  /**
   * Starts as nulls, and receives the outputs in order. The host owns whatever is stored here,
   * even if the run fails. An output is valid until its deleter is called, perhaps after `close`,
   * and shares its memory with nothing else. On a device, the deleter frees nothing before all
   * work queued so far has finished with it.
   */
  OpdockDLManagedTensorVersioned **outputs;
  /**
   * The length of `outputs`.
   */
  size_t output_count;
  /**
   * Null, or the use of each output. This and the fields after it are from ABI 1.1.
   */
  const struct OpdockOutputUse *uses;
  /**
   * Passed to the functions below, which one thread at a time may call during the run.
   */
  void *context;
  /**
   * Gives the host the next item of the sequence at this position among the outputs, on the
   * terms of an output. The sequence's place in `outputs` stays null.
   */
  void (*item)(void *context, size_t output, OpdockDLManagedTensorVersioned *item);
  /**
   * Null if the run cannot be stopped. Otherwise the host calls `notify` exactly once for each
   * call of this, from any thread and perhaps after the run: with 1 if the run is to stop, and
   * with 0 if it has ended without that. A run that stops returns any failure.
   */
  void (*on_stop)(void *context, void (*notify)(void *data, uint32_t stop), void *data);
} OpdockRun;

/**
 * Receives a backend's execution providers. One thread at a time may call its function.
 */
typedef struct OpdockProviderReport {
  /**
   * `sizeof(OpdockProviderReport)`.
   */
  size_t size;
  /**
   * Passed to the function.
   */
  void *context;
  /**
   * Names a provider. A status other than `OK`, with a message, says why it cannot be used.
   */
  void (*provider)(void *context,
                   struct OpdockStr name,
                   OpdockStatus status,
                   struct OpdockStr message);
} OpdockProviderReport;

/**
 * A graph backend. The manifest gives the formats that it reads.
 *
 * The host opens an engine for each graph, and in the end calls `release` and then `close`, once
 * for each success of `compile` and of `open`. Any thread may make any call, and calls overlap
 * unless `flags` says otherwise. A forked child neither runs nor releases its parent's graphs.
 */
typedef struct OpdockBackend {
  /**
   * `sizeof(OpdockBackend)`.
   */
  size_t size;
  /**
   * The backend's name, as in the manifest.
   */
  const char *name;
  /**
   * Bits such as `OPDOCK_BACKEND_SERIAL_RUNS`.
   */
  uint64_t flags;
  /**
   * Passed to `probe`, `requirements` and `open`.
   */
  const void *data;
  /**
   * Optional. Loads what the backend needs, and writes the version of that to `version`. Each
   * host calls it before the other functions, and again after a failure.
   */
  OpdockStatus (*probe)(const void *data, struct OpdockSink version, struct OpdockSink error);
  /**
   * Optional. Reports what `program`, which has no files yet, refers to beyond itself.
   */
  OpdockStatus (*requirements)(const void *data,
                               const struct OpdockProgram *program,
                               const struct OpdockRequirements *report,
                               struct OpdockSink error);
  /**
   * Prepares for exactly the target's device, or returns `UNSUPPORTED`. What it stores in
   * `*engine`, which may be null, is passed to `compile` and `close`.
   */
  OpdockStatus (*open)(const void *data,
                       const struct OpdockTarget *target,
                       void **engine,
                       struct OpdockSink error);
  /**
   * Compiles `program`, copying what it needs, and describes the result to `report`. What it
   * stores in `*graph` is passed to `run` and `release`. Returns `INVALID_DATA` for a damaged
   * program, and `UNSUPPORTED` for a valid one that this backend cannot run exactly.
   */
  OpdockStatus (*compile)(void *engine,
                          const struct OpdockProgram *program,
                          const struct OpdockGraphReport *report,
                          void **graph,
                          struct OpdockSink error);
  /**
   * Runs a graph, and returns when its outputs are complete.
   */
  OpdockStatus (*run)(void *graph, const struct OpdockRun *run, struct OpdockSink error);
  /**
   * Optional. Frees a graph. The host logs a failure and does not try again.
   */
  OpdockStatus (*release)(void *graph, struct OpdockSink error);
  /**
   * Optional. Frees an engine. The host logs a failure and does not try again.
   */
  OpdockStatus (*close)(void *engine, struct OpdockSink error);
  /**
   * Optional, since ABI 1.1. Refuses a file of `file_size` bytes from its first few, which are all
   * that `start` has. It takes turns as `requirements` does.
   */
  OpdockStatus (*check_start)(const void *data,
                              const struct OpdockProgram *start,
                              uint64_t file_size,
                              struct OpdockSink error);
  /**
   * Optional, since ABI 1.1. Reports the engine's execution providers, and the one that the
   * target's device needs even if that is absent. The target lasts only for this call. It takes
   * turns as `requirements` does.
   */
  OpdockStatus (*providers)(const void *data,
                            const struct OpdockTarget *target,
                            const struct OpdockProviderReport *report,
                            struct OpdockSink error);
  /**
   * Optional, since ABI 1.1. Loads a library that extends the engine, which the host's user
   * trusts. After a success, its absolute path is in that host's `OpdockTarget.libraries`. It may
   * overlap any other call.
   */
  OpdockStatus (*load_library)(const void *data, struct OpdockStr path, struct OpdockSink error);
  /**
   * Optional, since ABI 1.1. Gives back the memory that a graph keeps for later runs. It takes
   * turns as `run` does.
   */
  OpdockStatus (*release_memory)(void *graph, struct OpdockSink error);
  /**
   * Optional, since ABI 1.1. Writes to `facts` all that a saved graph depends on besides its program
   * and the processor, as lines of `name: value`. `settings` is the program without its bytes and
   * its files. A failure says that no graph is saved with these settings. A host uses this and the
   * next two only if all are set, and they take turns as `compile` does.
   */
  OpdockStatus (*identity)(void *engine,
                           const struct OpdockProgram *settings,
                           struct OpdockSink facts,
                           struct OpdockSink error);
  /**
   * Optional, since ABI 1.1. As `compile`, and also saves the graph as plain files in the empty
   * `folder`, which may be moved or removed afterwards. If only the saving fails, it succeeds and
   * writes the reason to `unsaved`.
   */
  OpdockStatus (*compile_and_save)(void *engine,
                                   const struct OpdockProgram *program,
                                   struct OpdockStr folder,
                                   const struct OpdockGraphReport *report,
                                   void **graph,
                                   struct OpdockSink unsaved,
                                   struct OpdockSink error);
  /**
   * Optional, since ABI 1.1. As `compile`, from the files that an engine with the same `identity`
   * saved in `folder`. The host has checked them. They may be removed at any time, but do not change.
   */
  OpdockStatus (*restore)(void *engine,
                          const struct OpdockProgram *settings,
                          struct OpdockStr folder,
                          const struct OpdockGraphReport *report,
                          void **graph,
                          struct OpdockSink error);
} OpdockBackend;

/**
 * A file or a folder. Leave empty or zero what is not known, but a file's `length` must be right.
 */
typedef struct OpdockFileInfo {
  /**
   * `sizeof(OpdockFileInfo)`.
   */
  size_t size;
  /**
   * In a listing: its name inside the folder, with no `/` and no percent-encoding.
   */
  struct OpdockStr name;
  /**
   * Bits such as `OPDOCK_FILE_FOLDER`.
   */
  uint64_t flags;
  /**
   * A file's size in bytes.
   */
  uint64_t length;
  /**
   * The time of the last change, in nanoseconds since 1970 began in UTC.
   */
  uint64_t modified;
  /**
   * A tag that changes whenever the content does, such as an ETag.
   */
  struct OpdockStr version;
} OpdockFileInfo;

/**
 * Receives descriptions of files. It is valid until the function that received it returns, for
 * one thread at a time.
 */
typedef struct OpdockFileList {
  /**
   * Passed to `add`.
   */
  void *context;
  /**
   * Appends a copy of `info`. The host always sets it.
   */
  void (*add)(void *context, const struct OpdockFileInfo *info);
} OpdockFileList;

/**
 * The filesystem of one URI scheme: an entry of `OpdockPlugin.filesystems`.
 *
 * Only `open` and `read` are required, and `create` needs `write` and `commit`. The host reports
 * an operation whose function is null as unsupported.
 *
 * A `uri` is whole, with its scheme in lower case, and may hold secrets that must stay out of
 * messages. The host adds the URI and the operation to each message. A missing file or folder is
 * `NOT_FOUND`.
 *
 * Any thread may call any function, at the same time as others, but one thread at a time uses a
 * reader or a writer. A forked child never uses or closes its parent's readers and writers. It
 * may use its parent's `filesystem`, whose functions return `FORKED` if that cannot work.
 */
typedef struct OpdockFileSystem {
  /**
   * `sizeof(OpdockFileSystem)`.
   */
  size_t size;
  /**
   * The scheme, as in the manifest.
   */
  const char *scheme;
  /**
   * Passed to `start`. Without `start`, the other functions get it as `filesystem`.
   */
  const void *data;
  /**
   * Stores what the other functions get as `filesystem`. Each host calls it on the scheme's first
   * use, and again after a failure. `init` is what that host gave to the plugin's `init`, so two
   * hosts in one process can have different credentials.
   */
  OpdockStatus (*start)(const void *data,
                        const struct OpdockInit *init,
                        void **filesystem,
                        struct OpdockSink error);
  /**
   * Ends one `start`, after its readers and writers are closed. It may never be called.
   */
  void (*stop)(void *filesystem);
  /**
   * Opens the present version of a file, and passes that version's description to `found`. What
   * it stores in `*reader` is passed to `read` and `close_reader`.
   */
  OpdockStatus (*open)(void *filesystem,
                       struct OpdockStr uri,
                       struct OpdockFileList found,
                       void **reader,
                       struct OpdockSink error);
  /**
   * Reads from 1 to `size` bytes at `offset` into initialised memory, and stores how many. The
   * range is not empty and is inside the file. Returns `CHANGED` if the version is gone.
   */
  OpdockStatus (*read)(void *reader,
                       uint64_t offset,
                       void *to,
                       size_t size,
                       size_t *count,
                       struct OpdockSink error);
  /**
   * Frees a reader.
   */
  void (*close_reader)(void *reader);
  /**
   * Passes the description of a file or a folder to `found`. Without it, the host uses `open`.
   */
  OpdockStatus (*stat)(void *filesystem,
                       struct OpdockStr uri,
                       struct OpdockFileList found,
                       struct OpdockSink error);
  /**
   * Passes some of what is directly inside a folder to `found`. If more follows, it writes UTF-8
   * text to `next`, which the host passes back as `token`. The first page's token is empty.
   */
  OpdockStatus (*list)(void *filesystem,
                       struct OpdockStr uri,
                       struct OpdockStr token,
                       struct OpdockFileList found,
                       struct OpdockSink next,
                       struct OpdockSink error);
  /**
   * Starts a file that nobody sees yet, creating its folders if need be. What it stores in
   * `*writer` is passed to `write`, `commit` and `close_writer`.
   */
  OpdockStatus (*create)(void *filesystem,
                         struct OpdockStr uri,
                         void **writer,
                         struct OpdockSink error);
  /**
   * Appends all `size` bytes, which is not zero. After a failure the writer is only closed.
   */
  OpdockStatus (*write)(void *writer, const void *from, size_t size, struct OpdockSink error);
  /**
   * Makes the whole file visible at once, in place of any other of its name. Whether or not it
   * succeeds, the writer is then only closed.
   */
  OpdockStatus (*commit)(void *writer, struct OpdockSink error);
  /**
   * Frees a writer, and discards what it has not committed.
   */
  void (*close_writer)(void *writer);
  /**
   * Deletes a file.
   */
  OpdockStatus (*remove)(void *filesystem, struct OpdockStr uri, struct OpdockSink error);
  /**
   * Moves a file within this scheme, replacing any at `to` and creating its folders if need be.
   */
  OpdockStatus (*rename)(void *filesystem,
                         struct OpdockStr from,
                         struct OpdockStr to,
                         struct OpdockSink error);
} OpdockFileSystem;

#endif  /* OPDOCK_H */

#ifndef OPDOCK_HELPERS_H
#define OPDOCK_HELPERS_H

#if defined(_MSC_VER)
#pragma section(".opdock", read)
#define OPDOCK_SECTION __declspec(allocate(".opdock"))
#elif defined(__APPLE__)
#define OPDOCK_SECTION __attribute__((used, section("__TEXT,__opdock")))
#else
#define OPDOCK_SECTION __attribute__((used, section(".opdock")))
#endif

#if defined(_WIN32)
#define OPDOCK_VISIBLE __declspec(dllexport)
#else
#define OPDOCK_VISIBLE __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define OPDOCK_EXPORT extern "C" OPDOCK_VISIBLE
#else
#define OPDOCK_EXPORT OPDOCK_VISIBLE
#endif

/* Declares the manifest: OPDOCK_MANIFEST(manifest) = "name: demo\n" ...; */
#define OPDOCK_MANIFEST(variable) OPDOCK_SECTION static const char variable[]

/* Defines the entry symbol. `name` is the manifest's, with `_` for each `-`. */
#define OPDOCK_ENTRY(name, descriptor)                        \
  OPDOCK_EXPORT const OpdockPlugin *opdock_plugin_##name(void); \
  OPDOCK_EXPORT const OpdockPlugin *opdock_plugin_##name(void) { return &(descriptor); }

/* Initialises an OpdockTables from an array. */
#define OPDOCK_TABLES(array) {(array), sizeof(array) / sizeof((array)[0]), sizeof((array)[0])}

/* Whether the writer of a growable struct knew `field`. */
#define OPDOCK_HAS(type, pointer, field) \
  ((pointer)->size >= offsetof(type, field) + sizeof((pointer)->field))

/* Borrows a NUL-terminated string. */
static inline OpdockStr opdock_str(const char *text) {
  OpdockStr result;
  result.ptr = text;
  result.len = strlen(text);
  return result;
}

/* Appends text to a sink. */
static inline void opdock_write(OpdockSink sink, const char *text) {
  if (sink.write) sink.write(sink.context, opdock_str(text));
}

/* Reports a failure: return opdock_fail(error, OpdockStatus_FAILED, "why"); */
static inline OpdockStatus opdock_fail(OpdockSink error, OpdockStatus status, const char *message) {
  opdock_write(error, message);
  return status;
}

/* The address of a tensor's first element, on a device whose `data` is an address. */
static inline void *opdock_data(const OpdockDLTensor *tensor) {
  return (char *)tensor->data + tensor->byte_offset;
}

/* The number of elements in a tensor. */
static inline size_t opdock_len(const OpdockDLTensor *tensor) {
  size_t len = 1;
  int32_t axis;
  for (axis = 0; axis < tensor->ndim; ++axis) len *= (size_t)tensor->shape[axis];
  return len;
}

#endif /* OPDOCK_HELPERS_H */
