// The functions of the CUDA driver and of CUPTI that the collector calls.
#pragma once

#ifdef RECSCOPE_HAS_CUPTI

#include <cupti_activity.h>

namespace recscope::observers::cupti {

struct Library {
  /// Looks up the functions without calling any. Throws GpuUnavailable.
  static Library load();

  decltype(&cuInit) init;
  decltype(&cuDeviceGetCount) countDevices;
  decltype(&cuDeviceGet) getDevice;
  decltype(&cuDevicePrimaryCtxGetState) getContextState;
  decltype(&cuDevicePrimaryCtxRetain) retainContext;
  decltype(&cuDevicePrimaryCtxRelease) releaseContext;
  decltype(&cuCtxPushCurrent) pushContext;
  decltype(&cuCtxPopCurrent) popContext;
  CUresult (*synchronize)();

  CUptiResult (*getVersion)(uint32_t*);
  decltype(&cuptiSubscribe) subscribe;
  decltype(&cuptiUnsubscribe) unsubscribe;
  decltype(&cuptiActivityRegisterCallbacks) registerCallbacks;
  decltype(&cuptiActivityEnable) enable;
  decltype(&cuptiActivityDisable) disable;
  decltype(&cuptiActivityFlushAll) flushAll;
  decltype(&cuptiActivityGetNextRecord) getNextRecord;
  decltype(&cuptiActivityGetNumDroppedRecords) countDropped;
  decltype(&cuptiActivityPushExternalCorrelationId) pushId;
  decltype(&cuptiActivityPopExternalCorrelationId) popId;
  // These may be null, as in early releases of CUDA 12.
  decltype(&cuptiGetCallbackName) getCallName;
  CUptiResult (*enableRuntimeCall)(CUpti_CallbackId, uint8_t);
  CUptiResult (*enableDriverCall)(CUpti_CallbackId, uint8_t);
};

} // namespace recscope::observers::cupti

#endif
