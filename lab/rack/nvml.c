// Stands in for libnvidia-ml.so.1, for commval, NCCL and torch alike. It needs no GPU.
//
// Every answer comes from the file that RACK_NVML names, which is read again for each. A line is
// "GPU.KEY VALUE", and nvml.py writes them. A value is one of:
//   text, or a number
//   "START RATE"   a counter that has grown by RATE a second since the file was written
//   "!CODE"        the call fails with that error
// A missing key is NOT_SUPPORTED. The layouts are those of nvml.h, which no wheel ships.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
  SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6,
  DRIVER_NOT_LOADED = 9, TIMEOUT = 10, GPU_IS_LOST = 15, VERSION_MISMATCH = 25,
};
enum { UNSIGNED_INT = 1, UNSIGNED_LONG_LONG = 3, XID_EVENT = 8, LINE = 256 };

typedef uintptr_t Device;  // the GPU's index plus one
typedef struct { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem; char id[32]; } Pci;
typedef struct { unsigned id, scope; int64_t time, latency; int type, result; uint64_t value; } Field;
typedef struct {
  unsigned version; uint8_t cluster[16]; int status; unsigned clique; uint8_t state; unsigned mask;
  uint8_t summary;  // from version 3
} Fabric;
typedef struct {
  unsigned version; uint8_t guid[16]; char chassis[16]; uint8_t slot, tray, host, peer_type, module;
} Platform;
typedef struct { unsigned version, channel, tpc; } Repairs;
typedef struct { unsigned version, is_set; } Flag;
typedef struct { unsigned version; uint64_t counts[11]; unsigned over_threshold; } Sram;
typedef struct { Device device; uint64_t type, data; unsigned instance, compute_instance; } Event;
typedef struct { Device device; uint64_t delivered; } EventSet;

#define TRY(call) do { int failure = (call); if (failure) return failure; } while (0)

static int look_up(Device device, const char* key, char* value, double* age) {
  const char* path = getenv("RACK_NVML");
  int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0) return DRIVER_NOT_LOADED;
  struct stat status;
  struct timespec now;
  fstat(file, &status);
  clock_gettime(CLOCK_REALTIME, &now);
  *age = (now.tv_sec - status.st_mtim.tv_sec) + (now.tv_nsec - status.st_mtim.tv_nsec) / 1e9;
  char *lines = calloc(1, status.st_size + 2), start[LINE];
  lines[0] = '\n';
  int length = snprintf(start, LINE, "\n%d.%s ", (int)device - 1, key);
  const char* line = read(file, lines + 1, status.st_size) > 0 ? strstr(lines, start) : NULL;
  if (line) snprintf(value, LINE, "%.*s", (int)strcspn(line + length, "\n"), line + length);
  int result = !line ? NOT_SUPPORTED : value[0] == '!' ? atoi(value + 1) : SUCCESS;
  free(lines);
  close(file);
  return result;
}

// The key "reachable" fails every call on a GPU, as when it has fallen off the bus.
static int answer(Device device, const char* key, char* value, double* age) {
  TRY(look_up(device, "reachable", value, age));
  return look_up(device, key, value, age);
}

static int text(Device device, const char* key, char* out, unsigned size) {
  char value[LINE];
  double age;
  TRY(answer(device, key, value, &age));
  snprintf(out, size, "%s", value);
  return SUCCESS;
}

static int number(Device device, uint64_t* out, const char* format, ...) {
  char key[LINE], value[LINE], *rest;
  double age;
  va_list parts;
  va_start(parts, format);
  vsnprintf(key, LINE, format, parts);
  va_end(parts);
  TRY(answer(device, key, value, &age));
  *out = strtoull(value, &rest, 10);
  *out += (uint64_t)(strtod(rest, NULL) * (age > 0 ? age : 0));
  return SUCCESS;
}

#define READ(out, ...) do { uint64_t got; TRY(number(device, &got, __VA_ARGS__)); out = got; } while (0)
#define TEXT(name, key) \
  int name(Device device, char* out, unsigned size) { return text(device, key, out, size); }
#define NUMBER(name, Type, key) \
  int name(Device device, Type* out) { READ(*out, key); return SUCCESS; }
#define INDEXED(name, key) \
  int name(Device device, unsigned index, unsigned* out) { READ(*out, key, index); return SUCCESS; }
#define ALIAS(name, of) extern __typeof__(of) name __attribute__((alias(#of)));

// The library, and finding GPUs

static unsigned count_gpus(void) {
  char value[LINE];
  double age;
  unsigned count = 0;
  while (look_up(count + 1, "uuid", value, &age) == SUCCESS) count++;
  return count;
}

int nvmlInit_v2(void) { return count_gpus() ? SUCCESS : DRIVER_NOT_LOADED; }
ALIAS(nvmlInit, nvmlInit_v2)
ALIAS(nvmlInitWithFlags, nvmlInit_v2)
int nvmlShutdown(void) { return SUCCESS; }

const char* nvmlErrorString(int error) {
  return error == GPU_IS_LOST ? "GPU is lost" : error == NOT_SUPPORTED ? "Not Supported" : "Unknown Error";
}

int nvmlSystemGetDriverVersion(char* out, unsigned size) {
  char value[LINE];
  double age;
  TRY(look_up(1, "driver", value, &age));
  return snprintf(out, size, "%s", value), SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned* out) { return *out = count_gpus(), SUCCESS; }
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2)
int nvmlDeviceGetIndex(Device device, unsigned* out) { return *out = device - 1, SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device* out) {
  uint64_t reachable;
  return index < count_gpus() ? number(*out = index + 1, &reachable, "reachable") : INVALID_ARGUMENT;
}
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2)

int nvmlDeviceGetHandleByUUID(const char* wanted, Device* out) {
  char uuid[LINE];
  for (*out = count_gpus(); *out; --*out) {
    if (!text(*out, "uuid", uuid, LINE) && !strcmp(uuid, wanted)) return SUCCESS;
  }
  return NOT_FOUND;
}

static void parse_address(const char* address, Pci* out) {
  memset(out, 0, sizeof(Pci));
  snprintf(out->id, sizeof out->id, "%s", address);
  sscanf(address, "%x:%x:%x", &out->domain, &out->bus, &out->device);
  snprintf(out->legacy_id, sizeof out->legacy_id, "%04X:%02X:%02X.0", out->domain, out->bus, out->device);
}

static int pci(Device device, const char* key, Pci* out) {
  char address[sizeof out->id];
  TRY(text(device, key, address, sizeof address));
  return parse_address(address, out), SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, Device* out) {
  Pci wanted, own;
  parse_address(address, &wanted);
  for (*out = count_gpus(); *out; --*out) {
    if (pci(*out, "pci_address", &own)) continue;
    if (own.domain == wanted.domain && own.bus == wanted.bus && own.device == wanted.device) return SUCCESS;
  }
  return NOT_FOUND;
}
ALIAS(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2)

// Which part it is

TEXT(nvmlDeviceGetName, "name")
TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetSerial, "serial")
TEXT(nvmlDeviceGetVbiosVersion, "vbios")
NUMBER(nvmlDeviceGetModuleId, unsigned, "module")
int nvmlDeviceGetMigMode(Device device, unsigned* now, unsigned* next) { READ(*now = *next, "mig"); return SUCCESS; }

int nvmlDeviceGetPciInfo_v3(Device device, Pci* out) {
  TRY(pci(device, "pci_address", out));
  READ(out->device_id, "pci_device_id");
  return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Device device, int* major, int* minor) {
  READ(*major, "capability.major");
  READ(*minor, "capability.minor");
  return SUCCESS;
}

int nvmlDeviceGetPlatformInfo(Device device, Platform* out) {
  TRY(text(device, "platform.chassis", out->chassis, sizeof out->chassis));
  READ(out->slot, "platform.slot");
  READ(out->tray, "platform.tray");
  READ(out->module, "module");
  return SUCCESS;
}

int nvmlDeviceGetCpuAffinity(Device device, unsigned words, unsigned long* out) {
  memset(out, 0, words * sizeof *out);
  READ(out[0], "cpus");
  return SUCCESS;
}

// How it is

NUMBER(nvmlDeviceGetCurrentClocksThrottleReasons, uint64_t, "throttle_reasons")
ALIAS(nvmlDeviceGetCurrentClocksEventReasons, nvmlDeviceGetCurrentClocksThrottleReasons)
NUMBER(nvmlDeviceGetPowerUsage, unsigned, "milliwatts")
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, "pcie.generation")
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, "pcie.max_generation")
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, unsigned, "pcie.width")
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, unsigned, "pcie.max_width")
INDEXED(nvmlDeviceGetTemperature, "temperature.%u")
INDEXED(nvmlDeviceGetClockInfo, "clock.%u")
INDEXED(nvmlDeviceGetMaxClockInfo, "max_clock.%u")

int nvmlDeviceGetTotalEccErrors(Device device, int uncorrected, int aggregate, uint64_t* out) {
  const char* kind = uncorrected ? "uncorrected" : "corrected";
  return number(device, out, "ecc.%s.%s", aggregate ? "aggregate" : "volatile", kind);
}

int nvmlDeviceGetRemappedRows(
    Device device, unsigned* correctable, unsigned* uncorrectable, unsigned* pending, unsigned* failed) {
  READ(*correctable, "rows.correctable");
  READ(*uncorrectable, "rows.uncorrectable");
  READ(*pending, "rows.pending");
  READ(*failed, "rows.failed");
  return SUCCESS;
}

int nvmlDeviceGetRepairStatus(Device device, Repairs* out) {
  READ(out->channel, "repair.channel");
  READ(out->tpc, "repair.tpc");
  return SUCCESS;
}

int nvmlDeviceGetUnrepairableMemoryFlag_v1(Device device, Flag* out) {
  READ(out->is_set, "unrepairable_memory");
  return SUCCESS;
}

int nvmlDeviceGetSramEccErrorStatus(Device device, Sram* out) {
  READ(out->over_threshold, "sram.over_threshold");
  return SUCCESS;
}

int nvmlDeviceGetFieldValues(Device device, int count, Field* fields) {
  uint64_t reachable;
  TRY(number(device, &reachable, "reachable"));
  for (Field* field = fields; field < fields + count; field++) {
    field->result = number(device, &field->value, "field.%u.%u", field->id, field->scope);
    if (field->result == NOT_SUPPORTED) field->result = number(device, &field->value, "field.%u", field->id);
    field->type = !field->result && field->value > UINT32_MAX ? UNSIGNED_LONG_LONG : UNSIGNED_INT;
  }
  return SUCCESS;
}

// Its links and its fabric

INDEXED(nvmlDeviceGetNvLinkState, "field.165.%u")
INDEXED(nvmlDeviceGetNvLinkRemoteDeviceType, "remote_type.%u")

int nvmlDeviceGetNvLinkCapability(Device device, unsigned link, int capability, unsigned* out) {
  TRY(nvmlDeviceGetNvLinkState(device, link, out));
  return *out = 1, SUCCESS;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device device, unsigned link, Pci* out) {
  char key[LINE];
  snprintf(key, LINE, "remote_address.%u", link);
  return pci(device, key, out);
}

// NCCL calls this one, whose shorter layout has only the legacy address.
int nvmlDeviceGetNvLinkRemotePciInfo(Device device, unsigned link, void* out) {
  Pci whole;
  TRY(nvmlDeviceGetNvLinkRemotePciInfo_v2(device, link, &whole));
  return memcpy(out, &whole, offsetof(Pci, id)), SUCCESS;
}

int nvmlDeviceGetP2PStatus(Device device, Device peer, int capability, int* out) { return *out = 0, SUCCESS; }

int nvmlDeviceGetGpuFabricInfoV(Device device, Fabric* out) {
  unsigned version = out->version >> 24, size = out->version & 0xFFFFFF, newest;
  READ(newest, "fabric.version");
  if (version < 2 || version > newest || size != (version == 2 ? 36 : 40)) return VERSION_MISMATCH;
  char cluster[LINE];
  TRY(text(device, "fabric.cluster", cluster, LINE));
  for (int place = 0; place < 16; place++) sscanf(cluster + 2 * place, "%2hhx", &out->cluster[place]);
  READ(out->status, "fabric.status");
  READ(out->clique, "fabric.clique");
  READ(out->state, "fabric.state");
  READ(out->mask, "fabric.health_mask");
  if (version > 2) READ(out->summary, "fabric.health_summary");
  return SUCCESS;
}

// Xids. A listener hears the key "xid" once each time that it changes.

int nvmlEventSetCreate(EventSet** out) { return *out = calloc(1, sizeof(EventSet)), SUCCESS; }
int nvmlEventSetFree(EventSet* set) { return free(set), SUCCESS; }

int nvmlDeviceRegisterEvents(Device device, uint64_t types, EventSet* set) {
  if (types & XID_EVENT) set->device = device;
  return SUCCESS;
}

int nvmlEventSetWait_v2(EventSet* set, Event* out, unsigned timeout_ms) {
  char value[LINE];
  double age;
  if (look_up(set->device, "xid", value, &age) || (uint64_t)atoi(value) == set->delivered) {
    return usleep(1000 * timeout_ms), TIMEOUT;
  }
  set->delivered = atoi(value);
  *out = (Event){set->device, XID_EVENT, set->delivered, UINT32_MAX, UINT32_MAX};
  return SUCCESS;
}

// torch insists that these exist. It and NCCL do without their answers.
int nvmlDeviceGetComputeRunningProcesses(void) { return NOT_SUPPORTED; }
ALIAS(nvmlSystemGetCudaDriverVersion_v2, nvmlDeviceGetComputeRunningProcesses)
ALIAS(nvmlSystemGetConfComputeSettings, nvmlDeviceGetComputeRunningProcesses)
