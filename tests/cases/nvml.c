/* Stands in for NVIDIA's driver library. Its variables say what it reports. */
#include <stdlib.h>
#include <string.h>

static long setting(const char *name, long usual) {
    return getenv(name) ? atol(getenv(name)) : usual;
}

int nvmlInitWithFlags(unsigned flags) { return setting("INIT_ERROR", 0); }
int nvmlShutdown(void) { return 0; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    strncpy(version, getenv("DRIVER") ? getenv("DRIVER") : "550.54", size);
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = setting("GPUS", 2);
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    *handle = index + 1;
    return index == setting("LOST_GPU", -1) ? 15 : 0;
}

int nvmlDeviceGetName(long handle, char *name, unsigned size) {
    strncpy(name, "Model X", size);
    return 0;
}

int nvmlDeviceGetMemoryInfo(long handle, unsigned long long *total) {
    *total = setting("MEMORY_GIB", 80) << 30;
    return 0;
}

int nvmlDeviceGetTotalEccErrors(long handle, int uncorrected, int counter, unsigned long long *count) {
    *count = uncorrected && handle == 1 ? setting("UNCORRECTED", 0) : 0;
    return 0;
}
