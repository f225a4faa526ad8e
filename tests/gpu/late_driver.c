// Preloaded, it makes cuInit give 802 in the first REFUSALS processes that call it, and for good.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void* (*real_dlsym)(void*, const char*);
static int (*real_init)(unsigned);
static int (*real_lookup)(const char*, void**, int, unsigned long, void*);

static int late_init(unsigned flags) {
  static long tries;
  if (!tries) {
    FILE* file = fopen(getenv("TRIES"), "a");
    fputc('.', file);
    tries = ftell(file);
    fclose(file);
  }
  return tries <= atoi(getenv("REFUSALS")) ? 802 : real_init(flags);
}

static int lookup(const char* name, void** function, int version, unsigned long flags, void* found) {
  int result = real_lookup(name, function, version, flags, found);
  if (!result && !strcmp(name, "cuInit")) real_init = *function, *function = late_init;
  return result;
}

void* dlsym(void* library, const char* name) {
  if (!real_dlsym) real_dlsym = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  void* function = real_dlsym(library, name);
  if (function && !strcmp(name, "cuInit")) return real_init = function, late_init;
  if (function && !strcmp(name, "cuGetProcAddress_v2")) return real_lookup = function, lookup;
  return function;
}
