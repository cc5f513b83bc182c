/* A plugin with 100 ops like `bench::first`. Its copies differ in the namespace. */
#include "opdock.h"

#define TEN(each, tens) \
  each(tens "0") each(tens "1") each(tens "2") each(tens "3") each(tens "4") \
  each(tens "5") each(tens "6") each(tens "7") each(tens "8") each(tens "9")
#define HUNDRED(each) \
  TEN(each, "0") TEN(each, "1") TEN(each, "2") TEN(each, "3") TEN(each, "4") \
  TEN(each, "5") TEN(each, "6") TEN(each, "7") TEN(each, "8") TEN(each, "9")
#define LINE(number) "op[cpu]: cdemo::first_" number "(x: f32[n]) -> (y: f32[n])\n"
#define KERNEL(number) \
  {.size = sizeof(OpdockKernel), .op = "cdemo::first_" number, .device = "cpu", .run = first},

OPDOCK_MANIFEST(manifest) = "name: wide\nversion: 1.0.0\nabi: 1.0\n" HUNDRED(LINE);

static OpdockStatus first(const OpdockCall *call, OpdockSink error) {
  const float *x = (const float *)opdock_data(call->tensors[0]);
  float *y = (float *)opdock_data(call->tensors[1]);
  (void)error;
  if (call->tensors[0]->shape[0] != 0) y[0] = x[0] + 1;
  return OpdockStatus_OK;
}

static const OpdockKernel kernels[] = {HUNDRED(KERNEL)};

static const OpdockPlugin plugin = {
    .size = sizeof(OpdockPlugin),
    .abi_major = OPDOCK_ABI_MAJOR,
    .abi_minor = OPDOCK_ABI_MINOR,
    .manifest = manifest,
    .kernels = OPDOCK_TABLES(kernels),
};

OPDOCK_ENTRY(wide, plugin)
