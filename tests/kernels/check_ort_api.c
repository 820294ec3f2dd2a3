// Compiles only if ort_api.h agrees with ONNX Runtime's own header.
#include <onnxruntime_c_api.h>

#include "ort_api.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #theirs);
#define TYPE(structure, field) __typeof__(((structure *)0)->field)

#define FUNCTION(position, result, name, ...)                    \
    SAME(position * sizeof(void *), offsetof(OrtApi, name))      \
    SAME(1, __builtin_types_compatible_p(TYPE(Api, name), TYPE(OrtApi, name)))
API_FUNCTIONS(FUNCTION)

#define FIELD(name)                                              \
    SAME(offsetof(CustomOp, name), offsetof(OrtCustomOp, name))  \
    SAME(1, __builtin_types_compatible_p(TYPE(CustomOp, name), TYPE(OrtCustomOp, name)))
FIELD(version)
FIELD(GetName)
FIELD(GetExecutionProviderType)
FIELD(GetInputType)
FIELD(GetInputTypeCount)
FIELD(GetOutputType)
FIELD(GetOutputTypeCount)
FIELD(KernelDestroy)
FIELD(GetInputCharacteristic)
FIELD(GetOutputCharacteristic)
FIELD(GetInputMemoryType)
FIELD(CreateKernelV2)
FIELD(KernelComputeV2)
SAME(sizeof(CustomOp), offsetof(OrtCustomOp, InferOutputShapeFn))  // new in version 17

SAME(offsetof(ApiBase, GetApi), offsetof(OrtApiBase, GetApi))
SAME(TYPE_ANY, ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED)
SAME(TYPE_FLOAT32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
SAME(TYPE_FLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16)
SAME(TYPE_INT32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32)
SAME(STATUS_INVALID_ARGUMENT, ORT_INVALID_ARGUMENT)
SAME(PORT_REQUIRED, INPUT_OUTPUT_REQUIRED)
SAME(PORT_OPTIONAL, INPUT_OUTPUT_OPTIONAL)
SAME(MEMORY_DEFAULT, OrtMemTypeDefault)
