/* Preloaded into fio: appends a line to $FLUSH_LOG for each pmem_flush and pmem_drain, and makes the real call. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static void (*real_flush)(const void *, size_t);
static void (*real_drain)(void);
static int log_fd;
static useconds_t fence_delay;

static void start(void)
{
	/* RTLD_NEXT would miss a libpmem that only the plugin has loaded. */
	void *libpmem = dlopen("libpmem.so.1", RTLD_NOW);
	const char *delay = getenv("FLUSH_LOG_FENCE_DELAY_US");

	log_fd = open(getenv("FLUSH_LOG"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	if (!libpmem || log_fd < 0)
		abort();
	real_flush = dlsym(libpmem, "pmem_flush");
	real_drain = dlsym(libpmem, "pmem_drain");
	fence_delay = delay ? atoi(delay) : 0;
}

void pmem_flush(const void *address, size_t length)
{
	uint64_t first_word = 0;

	pthread_once(&once, start);
	memcpy(&first_word, address, length < sizeof(first_word) ? length : sizeof(first_word));
	dprintf(log_fd, "%d flush %" PRIuPTR " %zu %" PRIu64 "\n", gettid(), (uintptr_t)address, length, first_word);
	real_flush(address, length);
}

void pmem_drain(void)
{
	pthread_once(&once, start);
	if (fence_delay)
		usleep(fence_delay);
	dprintf(log_fd, "%d fence\n", gettid());
	real_drain();
}
