/*
 * Preloaded into fio: appends a line to $FLUSH_LOG for each flush and fence, and makes the real call.
 * Those are pmem_flush and pmem_drain for a mapping, and pwrite and fdatasync for an ordinary file.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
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

static void log_flush(uint64_t place, const void *bytes, size_t length)
{
	uint64_t first_word = 0;

	pthread_once(&once, start);
	memcpy(&first_word, bytes, length < sizeof(first_word) ? length : sizeof(first_word));
	dprintf(log_fd, "%d flush %" PRIu64 " %zu %" PRIu64 "\n", gettid(), place, length, first_word);
}

static void log_fence(void)
{
	pthread_once(&once, start);
	if (fence_delay)
		usleep(fence_delay);
	dprintf(log_fd, "%d fence\n", gettid());
}

/* The plugin writes its report_file with pwrite too. */
static int is_report(int file)
{
	char link[32], path[PATH_MAX] = "";

	snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
	return readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, ".json");
}

void pmem_flush(const void *address, size_t length)
{
	log_flush((uintptr_t)address, address, length);
	real_flush(address, length);
}

void pmem_drain(void)
{
	log_fence();
	real_drain();
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset)
{
	ssize_t written = syscall(SYS_pwrite64, file, bytes, length, offset);

	if (written > 0 && !is_report(file))
		log_flush(offset, bytes, written);
	return written;
}

ssize_t pwrite(int file, const void *bytes, size_t length, off_t offset)
{
	return pwrite64(file, bytes, length, offset);
}

int fdatasync(int file)
{
	log_fence();
	return syscall(SYS_fdatasync, file);
}
