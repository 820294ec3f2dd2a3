// The part of ONNX Runtime's C API that this library uses, as its wheel has no headers.
// The API is a table of functions that only grows. A test checks each position and signature
// here against the real header.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct OrtApi OrtApi;
typedef struct OrtCustomOp OrtCustomOp;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtValue OrtValue;

enum { API_VERSION = 16 };
enum { TYPE_ANY = 0, TYPE_FLOAT32 = 1, TYPE_INT32 = 6, TYPE_FLOAT16 = 10 };
enum { STATUS_INVALID_ARGUMENT = 2 };
enum { PORT_REQUIRED = 0, PORT_OPTIONAL = 1 };
enum { MEMORY_DEFAULT = 0 };

// X(position, result, name, parameters...)
#define API_FUNCTIONS(X)                                                                          \
    X(0, OrtStatus *, CreateStatus, unsigned, const char *)                                       \
    X(26, OrtStatus *, CreateCustomOpDomain, const char *, OrtCustomOpDomain **)                  \
    X(27, OrtStatus *, CustomOpDomain_Add, OrtCustomOpDomain *, const OrtCustomOp *)              \
    X(28, OrtStatus *, AddCustomOpDomain, OrtSessionOptions *, OrtCustomOpDomain *)               \
    X(51, OrtStatus *, GetTensorMutableData, OrtValue *, void **)                                 \
    X(60, OrtStatus *, GetTensorElementType, const OrtTensorTypeAndShapeInfo *, unsigned *)       \
    X(61, OrtStatus *, GetDimensionsCount, const OrtTensorTypeAndShapeInfo *, size_t *)           \
    X(62, OrtStatus *, GetDimensions, const OrtTensorTypeAndShapeInfo *, int64_t *, size_t)       \
    X(65, OrtStatus *, GetTensorTypeAndShape, const OrtValue *, OrtTensorTypeAndShapeInfo **)     \
    X(85, OrtStatus *, KernelInfoGetAttribute_float, const OrtKernelInfo *, const char *,         \
      float *)                                                                                    \
    X(86, OrtStatus *, KernelInfoGetAttribute_int64, const OrtKernelInfo *, const char *,         \
      int64_t *)                                                                                  \
    X(87, OrtStatus *, KernelInfoGetAttribute_string, const OrtKernelInfo *, const char *,        \
      char *, size_t *)                                                                           \
    X(90, OrtStatus *, KernelContext_GetInput, const OrtKernelContext *, size_t,                  \
      const OrtValue **)                                                                          \
    X(91, OrtStatus *, KernelContext_GetOutput, OrtKernelContext *, size_t, const int64_t *,      \
      size_t, OrtValue **)                                                                        \
    X(93, void, ReleaseStatus, OrtStatus *)                                                       \
    X(99, void, ReleaseTensorTypeAndShapeInfo, OrtTensorTypeAndShapeInfo *)                       \
    X(230, OrtStatus *, KernelInfo_GetInputCount, const OrtKernelInfo *, size_t *)                \
    X(232, OrtStatus *, KernelInfo_GetInputName, const OrtKernelInfo *, size_t, char *, size_t *) \
    X(238, OrtStatus *, GetSessionConfigEntry, const OrtSessionOptions *, const char *, char *,   \
      size_t *)                                                                                   \
    X(249, OrtStatus *, KernelInfoGetConstantInput_tensor, const OrtKernelInfo *, size_t, int *,  \
      const OrtValue **)

#define API_FIELD(position, result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
    API_FUNCTIONS(API_FIELD)
} Api;

// OrtApiBase
typedef struct {
    const OrtApi *(*GetApi)(uint32_t version);
} ApiBase;

// OrtCustomOp, as far as API_VERSION defines it.
typedef struct {
    uint32_t version;
    void *CreateKernel;
    const char *(*GetName)(const OrtCustomOp *);
    const char *(*GetExecutionProviderType)(const OrtCustomOp *);
    unsigned (*GetInputType)(const OrtCustomOp *, size_t);
    size_t (*GetInputTypeCount)(const OrtCustomOp *);
    unsigned (*GetOutputType)(const OrtCustomOp *, size_t);
    size_t (*GetOutputTypeCount)(const OrtCustomOp *);
    void *KernelCompute;
    void (*KernelDestroy)(void *);
    unsigned (*GetInputCharacteristic)(const OrtCustomOp *, size_t);
    unsigned (*GetOutputCharacteristic)(const OrtCustomOp *, size_t);
    int (*GetInputMemoryType)(const OrtCustomOp *, size_t);
    void *GetVariadicInputMinArity;
    void *GetVariadicInputHomogeneity;
    void *GetVariadicOutputMinArity;
    void *GetVariadicOutputHomogeneity;
    OrtStatus *(*CreateKernelV2)(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *,
                                 void **);
    OrtStatus *(*KernelComputeV2)(void *, OrtKernelContext *);
} CustomOp;
